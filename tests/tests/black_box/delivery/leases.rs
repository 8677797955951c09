//! Leases beside pulls, runs of one message group, and a long wait behind one.

use bytes::{Bytes, BytesMut};
use ferrymq_tests::frames::fill;
use ferrymq_tests::grpc::{Message, Sdk};
use ferrymq_tests::reports::{lag, skips};
use ferrymq_tests::{Client, Cluster, Consume, Filter, Raw, frame, texts, wait};
use ferrymq_wire::record::{BatchEntry, Record};
use ferrymq_wire::{request, response};
use serde_json::json;

fn pop(raw: &Raw, count: usize) -> Vec<u64> {
    let fields = "consumerGroup=billing topic=orders queueId=-1 invisibleTime=3600000 pollTime=0 initMode=0 order=true";
    let answer = raw.call(frame(request::POP_MESSAGE, fields).with("maxMsgNums", count));
    assert!([response::SUCCESS, response::POLLING_TIMEOUT].contains(&answer.code), "{answer:?}");
    Record::decode_all(answer.body).unwrap().iter().map(|record| record.queue_offset as u64).collect()
}

#[test]
fn the_commits_of_a_pulling_member_bring_back_nothing_that_was_acked() {
    let cluster = Cluster::serve().nodes(1).start();
    let queue = &cluster.create_topic("orders", 1)[0];
    let (raw, driver, sdk) = (cluster.raw(), cluster.driver(Client::Java5), cluster.sdk(Sdk::Go));
    fill(&raw, "orders", 0, 20);
    let leasing = sdk.simple_consumer("billing", "orders", Filter::All);
    let received = wait::for_some("the messages", || Some(leasing.receive(32, 3600)).filter(|it| !it.is_empty()));
    assert_eq!(received.len(), 20);
    received.iter().for_each(|delivery| leasing.ack(delivery));

    let pulling = driver.pull_consumer(Consume::group("billing"));
    assert_eq!(pulling.pull(queue, 0, 5).unwrap().next, 5);
    pulling.commit(queue, 5);
    // Its query comes after its commit.
    assert_eq!(pulling.committed(queue), 20);
    raw.ask(Raw::send_request("orders", 0, "next"));
    assert_eq!(texts(&leasing.receive(32, 3600)), ["next"]);
}

#[test]
fn the_retries_of_the_last_pulling_member_reach_those_that_lease() {
    let cluster = Cluster::serve().nodes(1).set("timer.levels", "1s").start();
    cluster.create_topic("orders", 1);
    let (raw, sdk) = (cluster.raw(), cluster.sdk(Sdk::Go));
    ["failed", "handled"].into_iter().for_each(|text| drop(raw.ask(Raw::send_request("orders", 0, text))));
    let send_back =
        |position| frame(request::CONSUMER_SEND_MSG_BACK, "group=billing delayLevel=1").with("offset", position);
    let position = raw.pull("orders", 0, 0)[0].position;
    raw.ask(send_back(position));
    raw.ask(Raw::offset_request("billing", "orders", 0, 2));

    let leasing = sdk.simple_consumer("billing", "orders", Filter::All);
    leasing.consume(&["failed"]);
    wait::for_value("the lag", 0, || lag(&cluster, "billing"));
    // Those that nobody subscribes to stay, and hold up no other, even if they fill more than one read.
    let stray = Raw::send_request("%RETRY%billing", 0, "stray").with("properties", "RETRY_TOPIC\u{1}refunds\u{2}");
    (0..1100).for_each(|_| drop(raw.ask(stray.clone())));
    raw.ask(send_back(position));
    leasing.consume(&["failed"]);
    assert_eq!((raw.committed("billing", "%RETRY%billing", 0), raw.max_offset("orders", 0)), (Some(1), 4));
    assert_eq!(skips(&cluster, "billing"), [""; 0]);
    raw.ask(Raw::send_request("orders", 0, "last"));
    sdk.simple_consumer("audit", "orders", Filter::All).consume(&["failed", "handled", "last"]);

    cluster.create_topic("refunds", 1);
    let late = sdk.simple_consumer("billing", "refunds", Filter::All);
    assert_eq!(
        texts(&wait::for_some("a stray", || Some(late.receive(1, 3600)).filter(|it| !it.is_empty()))),
        ["stray"]
    );
    wait::for_value("the retries' offset", Some(1102), || raw.committed("billing", "%RETRY%billing", 0));
}

#[test]
fn a_consumer_of_an_orderly_group_gets_a_run_of_one_message_group() {
    let cluster = Cluster::serve().nodes(1).start();
    cluster.create_typed_topic("steps", 1, "FIFO");
    cluster.configure_group(json!({"groupName": "ordered", "consumeMessageOrderly": true}));
    let driver = cluster.sdk(Sdk::Go);
    let producer = driver.producer("steps");
    (0..40).for_each(|step| drop(producer.send(Message::new("steps", step).message_group("k"))));
    let [one, other] = [(); 2].map(|()| driver.simple_consumer("ordered", "steps", Filter::All));
    let steps = |steps: std::ops::Range<u32>| Vec::from_iter(steps.map(|step| step.to_string()));

    let run = one.receive(32, 3600);
    assert_eq!(texts(&run), steps(0..32));
    run.iter().rev().filter(|it| it.text.as_deref() != Some("7")).for_each(|delivery| one.ack(delivery));
    assert_eq!(lag(&cluster, "ordered"), 9);
    producer.send(Message::new("steps", "free").message_group("other"));
    assert_eq!(texts(&other.receive(32, 3600)), ["free"]);
    one.ack(&run[7]);
    assert_eq!(texts(&other.receive(32, 3600)), steps(32..40));
}

#[test]
fn an_orderly_pop_gets_a_run_and_the_lag_behind_it_is_exact() {
    const BATCHES: u64 = 270;
    const BATCH_LEN: usize = 1000;
    let cluster = Cluster::serve().nodes(1).start();
    cluster.create_topic("orders", 1);
    let raw = cluster.raw();
    let (mut body, entry) = (BytesMut::new(), BatchEntry { flag: 0, body: "m".into(), properties: Bytes::new() });
    (0..BATCH_LEN).for_each(|_| entry.encode(&mut body).unwrap());
    for _ in 0..BATCHES {
        raw.ask(Raw::send_request("orders", 0, body.clone()).with("batch", true));
    }

    assert_eq!(pop(&raw, 32), Vec::from_iter(0..32));
    // Each of these finds more that has to wait, until it has looked at the whole queue.
    for _ in 0..BATCHES / 4 {
        assert_eq!(pop(&raw, 32), [0; 0]);
    }
    assert_eq!(lag(&cluster, "billing"), BATCHES * BATCH_LEN as u64);
}
