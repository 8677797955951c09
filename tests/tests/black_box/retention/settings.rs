//! What the default keeps, and what one node's odd setting does not change.

use ferrymq_tests::{Client, Consume, Raw, texts, wait};
use ferrymq_wire::{Frame, request};
use serde_json::json;

use super::{KIB, finding, findings, wait_for_logs_below};
use crate::holdings::{HALF, bodies, send, trimming_often};

#[test]
fn one_nodes_short_retention_destroys_nothing_and_a_rolling_restart_changes_it() {
    let hasty = |launch: &mut ferrymq_tests::Launch| {
        launch.set("retention.age", "100ms");
        launch.set("retention.size", "16KiB");
        launch.set("transaction.max_age", "1s");
    };
    let cluster = trimming_often().set("retention.age", "30d").set("transaction.first_check", "100ms");
    let cluster = cluster.set("transaction.check_interval", "100ms").set("transaction.max_checks", 100_000);
    let cluster = cluster
        .configure(move |node, launch| {
            if node == 3 {
                hasty(launch)
            }
        })
        .start();
    cluster.make_leader(3);
    let raw = cluster.raw_to(3);
    ["orders", "later"].into_iter().for_each(|topic| raw.create_topic(topic, 1));
    cluster.raw().ask(send("orders", "half", HALF));
    (0..10).for_each(|_| drop(raw.ask(send("orders", &"x".repeat(8 * KIB as usize), ""))));
    finding(&cluster, "differing-settings", "retention.size: unset on nodes 1 and 2");
    finding(&cluster, "differing-settings", "transaction.max_age");

    // The others are two to one, and the one that keeps most is down.
    cluster.stop(&[2]);
    cluster.configure(2, hasty);
    cluster.restart(&[2]);
    cluster.wait_ready();
    cluster.stop(&[1]);
    raw.ask(send("later", "soon", "TIMER_DELAY_SEC\x012\x02"));
    wait::until("the timer", || raw.max_offset("later", 0) == 1);
    assert_eq!((raw.min_offset("orders", 0), cluster.metric(3, "open_transactions")), (0, Some(1)));

    cluster.configure(1, hasty);
    cluster.restart(&[1]);
    wait::for_value("what is left", (10, Some(0)), || {
        (raw.min_offset("orders", 0), cluster.metric(3, "open_transactions"))
    });
    wait::for_value("the findings", Vec::new(), || findings(&cluster));
}

#[test]
fn by_default_only_consumed_messages_go_after_three_days() {
    let cluster = trimming_often().with_own_clocks().start();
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
