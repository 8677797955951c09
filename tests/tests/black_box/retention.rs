//! Messages expire by age and by size. What is parked outlives both, and consumers go on from what is left.

mod clocks;
mod gaps;
mod room;
mod settings;

use std::fs;

use ferrymq_tests::grpc::Sdk;
use ferrymq_tests::{Client, Cluster, ClusterBuilder, Consume, Filter, Message, NodeId, Raw, Tuning, texts, wait};
use ferrymq_wire::record::Record;
use ferrymq_wire::{Frame, request, response};
use serde_json::{Value, json};

use crate::holdings::{HALF, IN_FIVE_HOURS, bodies, commit, position, send, trimming_often};

const KIB: u64 = 1024;
/// A position is its entry's index, shifted by this.
const PLACE_BITS: u32 = 18;

/// Nothing expires until the test steps the clocks.
fn keeping_an_hour() -> ClusterBuilder {
    trimming_often().with_own_clocks().set("retention.age", "1h")
}

fn doctor(cluster: &Cluster) -> Value {
    let (Ok(said) | Err(said)) = cluster.try_run(cluster.leader(), "doctor --json");
    serde_json::Deserializer::from_str(&said)
        .into_iter()
        .next()
        .and_then(Result::ok)
        .unwrap_or_else(|| panic!("{said}"))
}

fn findings(cluster: &Cluster) -> Vec<Value> {
    doctor(cluster)["findings"].as_array().cloned().unwrap_or_default()
}

/// Waits for one of that kind, whose problem has these words.
#[track_caller]
fn finding(cluster: &Cluster, kind: &str, words: &str) -> Value {
    wait::for_ok(&format!("a finding of {kind} with {words:?}"), || {
        let all = findings(cluster);
        all.iter().find(|it| it["kind"] == kind && it["problem"].as_str().unwrap().contains(words)).cloned().ok_or(all)
    })
}

fn view(raw: &Raw, sent: &Frame) -> Option<String> {
    let answer = raw.call(Frame::request(request::VIEW_MESSAGE_BY_ID).with("offset", position(sent)));
    (answer.code == response::SUCCESS).then(|| bodies(Record::decode_all(answer.body).unwrap()).remove(0))
}

/// A file may go while it is being counted.
fn log_len(cluster: &Cluster, node: NodeId) -> u64 {
    let files = fs::read_dir(cluster.data_dir(node).join("log")).unwrap();
    files.filter_map(|file| Some(file.ok()?.metadata().ok()?.len())).sum()
}

#[track_caller]
fn wait_for_logs_below(cluster: &Cluster, len: u64) {
    wait::for_ok("the logs to shrink", || {
        let lens = Vec::from_iter(cluster.nodes().into_iter().map(|node| log_len(cluster, node)));
        if lens.iter().all(|&found| found < len) { Ok(()) } else { Err(lens) }
    });
}

/// Steps the clocks, and waits until that has emptied the first queue of `topic` on each of `nodes`.
#[track_caller]
fn expire(cluster: &Cluster, nodes: &[NodeId], hours: i32, topic: &str) {
    let end = cluster.raw_to(nodes[0]).max_offset(topic, 0);
    cluster.set_clocks(&cluster.nodes(), hours);
    for raw in nodes.iter().map(|&node| cluster.raw_to(node)) {
        wait::for_value("the first offset", end, || raw.min_offset(topic, 0));
    }
}

/// The sum of the counts in the leaders' warnings.
fn missed(cluster: &Cluster, group: &str, topic: &str) -> u64 {
    let logs = String::from_iter(cluster.nodes().into_iter().map(|node| cluster.log(node)));
    let fields = format!("expired before they were consumed consumer_group=\"{group}\" topic=\"{topic}\" count=");
    logs.lines().filter_map(|line| Some(line.split_once(&fields)?.1.parse::<u64>().unwrap())).sum()
}

#[test]
fn old_messages_expire_and_parked_ones_outlive_them_and_the_leader() {
    let cluster = keeping_an_hour().set("transaction.max_age", "1d").set("transaction.max_checks", 1000).start();
    let (raw, page) = (cluster.raw(), "x".repeat(8 * KIB as usize));
    for topic in ["orders", "later", "payments"] {
        raw.create_topic(topic, 1);
    }
    let first = raw.ask(send("orders", "first", ""));
    let [timer, recalled] = ["timer", "recalled"].map(|body| raw.ask(send("later", body, IN_FIVE_HOURS)));
    let half = raw.ask(send("payments", "half", HALF));
    (0..128).for_each(|_| drop(raw.ask(send("orders", &page, ""))));
    raw.ask(Raw::offset_request("billing", "orders", 0, 100));
    let end = raw.max_offset("orders", 0);
    assert_eq!(view(&raw, &first).as_deref(), Some("first"));
    assert!(log_len(&cluster, cluster.leader()) > 1024 * KIB);

    expire(&cluster, &cluster.nodes(), 2, "orders");
    wait_for_logs_below(&cluster, 400 * KIB);
    wait::for_value("the count in the warnings", end - 100, || missed(&cluster, "billing", "orders"));
    for node in cluster.nodes() {
        assert_eq!(cluster.metric(node, "expired_unconsumed_total"), Some(end - 100));
    }
    assert_eq!((view(&raw, &first), raw.committed("billing", "orders", 0)), (None, Some(end)));
    let moved = raw.call(Raw::pull_request("orders", 0, 0));
    assert_eq!((moved.code, moved.fields.require("nextBeginOffset")), (response::PULL_OFFSET_MOVED, Ok(end)));

    // The next leader carries the copies on.
    raw.ask(send("orders", "marker", ""));
    let survivors = cluster.others(cluster.kill_leader());
    cluster.wait_ready();
    expire(&cluster, &survivors, 4, "orders");
    for raw in survivors.iter().map(|&node| cluster.raw_to(node)) {
        assert_eq!([&timer, &half].map(|sent| view(&raw, sent).unwrap()), ["timer", "half"]);
    }
    let handle: String = recalled.fields.require("recallHandle").unwrap();
    raw.ask(Frame::request(request::RECALL_MESSAGE).with("topic", "later").with("recallHandle", handle));
    raw.call(commit(&half));
    wait::for_value("the commit", vec!["half".to_owned()], || bodies(raw.pull("payments", 0, 0)));

    cluster.set_clocks(&cluster.nodes(), 6);
    wait::for_value("the timer", vec!["timer".to_owned()], || bodies(raw.pull("later", 0, 0)));
}

#[test]
fn the_log_keeps_to_its_size_and_parked_messages_to_their_quota() {
    let cluster = trimming_often().set("retention.interval", "20ms").set("retention.size", "512KiB");
    let cluster = cluster.set("retention.parked_size", "20KiB").start();
    let (raw, page) = (cluster.raw(), "x".repeat(8 * KIB as usize));
    raw.create_topic("orders", 1);
    let timers = [(); 2].map(|()| raw.ask(send("orders", &page, IN_FIVE_HOURS)));
    for properties in [IN_FIVE_HOURS, HALF] {
        let refused = raw.call(send("orders", &page, properties));
        assert_eq!(refused.code, response::SERVICE_NOT_AVAILABLE);
        assert!(refused.remark.as_ref().unwrap().contains("retention.parked_size"), "{refused:?}");
    }
    let failed = raw.ask(send("orders", &page, ""));
    let send_back = Frame::request(request::CONSUMER_SEND_MSG_BACK).with("group", "billing").with("delayLevel", 1);
    raw.ask(send_back.with("offset", position(&failed)));
    wait::until("the retry", || raw.max_offset("%RETRY%billing", 0) > 0);

    // A reader at the start of the queue races with each trim.
    let reader = cluster.raw_to(cluster.others(cluster.leader())[0]);
    for _ in 0..160 {
        raw.ask(send("orders", &page, ""));
        let pulled = reader.call(Raw::pull_request("orders", 0, reader.min_offset("orders", 0)).with("maxMsgNums", 2));
        assert!([response::SUCCESS, response::PULL_OFFSET_MOVED].contains(&pulled.code), "{:?}", pulled.remark);
    }
    wait_for_logs_below(&cluster, 1024 * KIB);
    let raws = Vec::from_iter(cluster.nodes().into_iter().map(|node| cluster.raw_to(node)));
    let start = wait::for_ok("the replicas to agree on the first offset", || {
        let starts = Vec::from_iter(raws.iter().map(|raw| raw.min_offset("orders", 0)));
        if starts.iter().all(|&start| start == starts[0]) { Ok(starts[0]) } else { Err(starts) }
    });
    let kept = raw.max_offset("orders", 0) - start;
    assert!((32..128).contains(&kept), "{kept} messages of 8 KiB are left");
    assert!(raws.iter().all(|raw| timers.iter().all(|timer| view(raw, timer).as_ref() == Some(&page))));
}

#[test]
fn an_idle_group_does_not_keep_rewriting_its_timers() {
    let cluster = trimming_often().nodes(1).set("retention.interval", "20ms").set("retention.age", "100ms").start();
    let raw = cluster.raw();
    raw.create_topic("orders", 1);
    let timer = raw.ask(send("orders", "timer", IN_FIVE_HOURS));
    raw.ask(send("orders", "twenty ages later", "TIMER_DELAY_SEC\x012\x02"));
    wait::until("its release to expire", || raw.min_offset("orders", 0) > 0);
    let entries = (position(&raw.ask(send("orders", "last", ""))) >> PLACE_BITS) - (position(&timer) >> PLACE_BITS);
    assert!(entries <= 12, "{entries} entries were written");
    assert_eq!(view(&raw, &timer).as_deref(), Some("timer"));
}

#[test]
fn consumers_that_fall_behind_go_on_from_the_first_offset() {
    let cluster = keeping_an_hour().nodes(1).start();
    cluster.create_topic("orders", 1);
    let (raw, java, sdk) = (cluster.raw(), cluster.driver_with(Client::Java5, Tuning::quick()), cluster.sdk(Sdk::Go));
    let (producer, pusher) = (java.producer(), java.push_consumer(Consume::group("pulls").topic("orders")));
    let receiver = sdk.simple_consumer("leases", "orders", Filter::All);
    producer.send(Message::text("orders", "taken"));
    assert_eq!(texts(&receiver.receive(1, 10 * 3600)), ["taken"]);
    wait::for_value("the offset", Some(raw.max_offset("orders", 0)), || raw.committed("pulls", "orders", 0));

    cluster.configure_group(json!({"groupName": "pulls", "consumeEnable": false}));
    producer.send(Message::text("orders", "missed"));
    let end = raw.max_offset("orders", 0);
    expire(&cluster, &[1], 2, "orders");
    wait::for_value("the count in the warnings", end, || missed(&cluster, "leases", "orders"));
    producer.send(Message::text("orders", "kept"));
    cluster.configure_group(json!({"groupName": "pulls", "consumeEnable": true}));

    assert_eq!(texts(&receiver.receive(1, 30)), ["kept"]);
    wait::until("the pulls to go on", || texts(&pusher.deliveries()).contains(&"kept"));
    assert!(!texts(&pusher.deliveries()).contains(&"missed"));
}

#[test]
fn the_first_decision_stands_after_the_entry_of_its_half_has_gone() {
    let cluster = keeping_an_hour().nodes(1).set("transaction.max_age", "1d").start();
    let (raw, stubs) = (cluster.raw(), cluster.stubs());
    raw.create_topic("payments", 1);
    // Over gRPC, a topic is its own producer group.
    let half = raw.ask(send("payments", "half", &HALF.replace("raw", "payments")));
    raw.ask(send("payments", "marker", ""));
    expire(&cluster, &[1], 2, "payments");

    let end = |resolution| {
        let (topic, id) = (json!({"name": "payments"}), position(&half).to_string());
        let request = json!({"topic": topic, "message_id": "01", "transaction_id": id, "resolution": resolution});
        stubs.call("EndTransaction", request)["status"]["code"].clone()
    };
    assert_eq!(end("COMMIT"), "OK");
    wait::for_value("the commit", vec!["half".to_owned()], || bodies(raw.pull("payments", 0, 1)));
    assert_eq!(["COMMIT", "ROLLBACK"].map(end), ["OK", "INVALID_TRANSACTION_ID"]);
}

#[test]
fn a_timer_whose_body_is_damaged_holds_the_floor_by_name_and_is_dropped_once_recover_has_blanked_it() {
    let cluster = keeping_an_hour().nodes(1).start();
    let raw = cluster.raw();
    raw.create_topic("orders", 1);
    let doomed = raw.ask(send("orders", "the doomed timer", IN_FIVE_HOURS));
    raw.ask(send("orders", "the sound timer", IN_FIVE_HOURS));
    (0..32).for_each(|_| drop(raw.ask(send("orders", &"x".repeat(8 * KIB as usize), ""))));
    cluster.stop(&[1]);
    for path in fs::read_dir(cluster.data_dir(1).join("log")).unwrap().map(|file| file.unwrap().path()) {
        let mut bytes = fs::read(&path).unwrap();
        if let Some(place) = bytes.windows(6).position(|window| window == b"doomed") {
            bytes[place] ^= 1;
            fs::write(&path, bytes).unwrap();
        }
    }
    cluster.set_clocks(&[1], 2);
    cluster.restart(&[1]);
    cluster.wait_ready();
    finding(&cluster, "held-floor", &format!("entry {} holds a message", position(&doomed) >> PLACE_BITS));

    cluster.stop(&[1]);
    cluster.run(1, "recover --data-dir node-1 --force");
    cluster.restart(&[1]);
    cluster.wait_ready();
    finding(&cluster, "lost-messages", "1 in all");
    let raw = cluster.raw();
    wait::for_value("the first offset", 32, || raw.min_offset("orders", 0));
    assert_eq!(cluster.metric(1, "timers"), Some(1));
    cluster.set_clocks(&[1], 6);
    wait::for_value("the timer", vec!["the sound timer".to_owned()], || bodies(raw.pull("orders", 0, 32)));
}
