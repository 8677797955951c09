//! Messages expire by age and by size. What is parked outlives both, and consumers go on from what is left.

mod room;
mod settings;

use ferrymq_tests::grpc::Sdk;
use ferrymq_tests::reports::missed;
use ferrymq_tests::{Client, Cluster, ClusterBuilder, Consume, Filter, Message, NodeId, Tuning, texts, wait};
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
