//! What the default keeps, and what one node's odd setting does not change.

use ferrymq_tests::frames::{bodies, send};
use ferrymq_tests::reports::wait_for_logs_below;
use ferrymq_tests::{Client, Cluster, Consume, Raw, texts, wait};
use ferrymq_wire::{Frame, request};
use serde_json::json;

use super::KIB;

#[test]
fn by_default_only_consumed_messages_go_after_three_days() {
    let cluster = Cluster::serve().trimming_often().with_own_clocks().start();
    let (raw, page) = (cluster.raw(), "x".repeat(8 * KIB as usize));
    let kept = ["backlog", "unread", "broadcast", "%DLQ%billing"];
    kept.into_iter().chain(["consumed"]).for_each(|topic| raw.create_topic(topic, 1));
    let subscription = json!({"topic": "broadcast", "subString": "*", "expressionType": "TAG", "subVersion": 1});
    let consumer = json!({
        "groupName": "caches", "consumeType": "CONSUME_PASSIVELY", "messageModel": "BROADCASTING",
        "subscriptionDataSet": [subscription],
    });
    let heartbeat = json!({"clientID": "cache-1", "producerDataSet": [], "consumerDataSet": [consumer]});
    let broadcaster = cluster.raw();
    broadcaster.ask(Frame::request(request::HEART_BEAT).with_body(heartbeat.to_string()));
    for number in 0..4 {
        kept.into_iter().for_each(|topic| drop(raw.ask(send(topic, &number.to_string(), ""))));
        (0..32).for_each(|_| drop(raw.ask(send("consumed", &page, ""))));
    }
    raw.ask(send("consumed", "soon", "TIMER_DELAY_SEC\x011\x02"));
    wait::until("the timer", || raw.max_offset("consumed", 0) == 129);
    drop(broadcaster);
    for (topic, offset) in [("consumed", 129), ("backlog", 1), ("broadcast", 4)] {
        raw.ask(Raw::offset_request("billing", topic, 0, offset));
    }

    cluster.set_clocks(&cluster.nodes(), 4 * 24);
    wait_for_logs_below(&cluster, 400 * KIB);
    cluster.kill_leader();
    cluster.wait_ready();
    let raw = cluster.raw();
    wait::for_value("the first offset", 129, || raw.min_offset("consumed", 0));
    let left = kept.map(|topic| bodies(raw.pull(topic, 0, raw.min_offset(topic, 0))).concat());
    assert_eq!(left, ["123", "0123", "0123", "0123"]);

    // The group comes back after its long weekend.
    let java = cluster.driver(Client::Java5);
    let consumer = java.push_consumer(Consume::group("billing").topic("backlog"));
    wait::until("the backlog", || consumer.deliveries().len() == 3);
    let deliveries = consumer.deliveries();
    let mut received = texts(&deliveries);
    received.sort_unstable();
    assert_eq!(
        (received, cluster.metric(cluster.leader(), "expired_unconsumed_total")),
        (vec!["1", "2", "3"], Some(0))
    );
}
