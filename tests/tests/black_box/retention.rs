//! Messages expire by age and by size. What is pending outlives both, and consumers go on from what is left.

mod room;
mod settings;

use ferrymq_tests::frames::{HALF, IN_FIVE_HOURS, position, send, view};
use ferrymq_tests::grpc::Sdk;
use ferrymq_tests::reports::{missed, wait_for_logs_below};
use ferrymq_tests::{Client, Cluster, ClusterBuilder, Consume, Filter, Message, NodeId, Raw, Tuning, texts, wait};
use ferrymq_wire::{Frame, request, response};
use serde_json::json;

const KIB: u64 = 1024;

/// Nothing expires until the test steps the clocks.
fn keeping_an_hour() -> ClusterBuilder {
    Cluster::serve().trimming_often().with_own_clocks().set("retention.age", "1h")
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

/// Only real threads let a read overlap with the removal of its file.
#[test]
fn the_log_keeps_to_its_size_and_parked_messages_to_their_quota() {
    let cluster = Cluster::serve().trimming_often().set("retention.interval", "20ms").set("retention.size", "512KiB");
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
