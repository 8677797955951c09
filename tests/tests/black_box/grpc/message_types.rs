//! Scenarios for each type of message and filter.

use std::collections::BTreeMap;

use ferrymq_tests::grpc::{Driver, Message, Sdk};
use ferrymq_tests::{Cluster, Delivery, Filter, Verdict, now_ms, wait};

use super::{distinct, of, sorted};

pub fn normal(_: &Cluster, driver: &Driver) {
    let (producer, consumer) = (driver.producer("normal"), driver.simple_consumer("normal", "normal", Filter::All));
    let text = "Grüße, 世界";
    let sent = producer.send(Message::new("normal", text).tag("new").key("k1").key("k2").property("city", "杭州"));

    let mut delivery = consumer.consume(&[text]).remove(0);
    delivery.keys.sort();
    assert_eq!((delivery.topic.as_str(), delivery.tag.as_deref(), delivery.attempt), ("normal", Some("new"), 1));
    assert_eq!(delivery.keys, ["k1", "k2"]);
    assert_eq!(delivery.properties, BTreeMap::from([("city".into(), "杭州".into())]));
    assert_eq!(delivery.msg_id, sent.msg_id);
    consumer.close();
    producer.close();
}

const FILTERS: [(&str, Filter, [&str; 2]); 2] = [
    ("tags", Filter::Tags("red || green"), ["green 9", "red 1"]),
    ("sql", Filter::Sql("size > 4 AND TAGS <> 'blue'"), ["green 9", "grey 5"]),
];

/// One queue, and every filter wants the last message, so whatever else passes one has come before that.
fn send_colours(cluster: &Cluster, driver: &Driver, topic: &str) {
    cluster.create_typed_topic(topic, 1, "NORMAL");
    let producer = driver.producer(topic);
    for (tag, size) in [("blue", 7), ("red", 1), ("grey", 5), ("green", 9)] {
        producer.send(Message::new(topic, format!("{tag} {size}")).tag(tag).property("size", size));
    }
}

pub fn filters(cluster: &Cluster, driver: &Driver) {
    send_colours(cluster, driver, "colours");
    for (group, filter, expected) in FILTERS {
        assert_eq!(sorted(&driver.simple_consumer(group, "colours", filter).consume(&expected)), expected);
    }
}

pub fn push_filters(cluster: &Cluster, driver: &Driver) {
    send_colours(cluster, driver, "pushed-colours");
    for (group, filter, expected) in FILTERS {
        let consumer = driver.push_consumer(&format!("pushed-{group}"), "pushed-colours", filter);
        assert_eq!(sorted(&consumer.wait_for(&expected)), expected);
    }
}

/// With one queue, so that the keys have to pass each other within it.
pub fn fifo(cluster: &Cluster, driver: &Driver) {
    cluster.create_typed_topic("fifo", 1, "FIFO");
    let (producer, consumer) = (driver.producer("fifo"), driver.simple_consumer("fifo", "fifo", Filter::All));
    for text in ["a1", "a2", "b1", "a3", "b2", "b3"] {
        producer.send(Message::new("fifo", text).message_group(&text[..1]));
    }

    let stuck = consumer.receive(1, 600).remove(0);
    assert_eq!((stuck.text.as_deref(), stuck.message_group.as_deref()), (Some("a1"), Some("a")));
    assert_eq!(distinct(&consumer.consume(&["b3"])), ["b1", "b2", "b3"]);
    consumer.ack(&stuck);
    let rest = [vec![stuck], consumer.consume(&["a3"])].concat();
    assert!(distinct(&rest).into_iter().filter(|text| text.starts_with('a')).eq(["a1", "a2", "a3"]), "{rest:?}");
}

pub fn delay(cluster: &Cluster, driver: &Driver) {
    cluster.create_typed_topic("delay", 4, "DELAY");
    let (producer, consumer) = (driver.producer("delay"), driver.simple_consumer("delay", "delay", Filter::All));
    let due = now_ms() / 1000 + 3;
    producer.send(Message::new("delay", "in an hour").deliver_at(due + 3600));
    producer.send(Message::new("delay", "soon").deliver_at(due));

    let deliveries = consumer.consume(&["soon"]);
    assert_eq!(distinct(&deliveries), ["soon"]);
    assert!(deliveries[0].received_ms >= due * 1000, "due at second {due}: {deliveries:?}");
}

pub fn recall(cluster: &Cluster, driver: &Driver) {
    cluster.create_topic("recall", 1);
    let (producer, consumer) = (driver.producer("recall"), driver.simple_consumer("recall", "recall", Filter::All));
    // Long enough for two calls that each use all their attempts.
    let due = now_ms() / 1000 + 12;
    let sent = producer.send(Message::new("recall", "recalled").deliver_at(due));
    assert_eq!(producer.recall("recall", &sent), sent.msg_id);
    producer.send(Message::new("recall", "kept").deliver_at(due + 1));
    assert_eq!(distinct(&consumer.consume(&["kept"])), ["kept"]);
}

pub fn transactions(cluster: &Cluster, driver: &Driver) {
    cluster.create_typed_topic("payments", 1, "TRANSACTION");
    let producer = driver.producer("payments");
    let payment = |text, verdict| Message::new("payments", text).transaction(verdict);
    producer.send(payment("rolled back", Verdict::Rollback));
    producer.send(payment("committed", Verdict::Commit));
    producer.send(payment("undecided", Verdict::Unknown));
    producer.send(payment("rolled back when checked", Verdict::Unknown).check(Verdict::Rollback));
    producer.send(payment("committed when checked", Verdict::Unknown).check(Verdict::Commit));

    let checks = |text| producer.checks().iter().filter(|check| check.message.text.as_deref() == Some(text)).count();
    wait::until("a check of the orphan", || checks("rolled back when checked") > 0);
    wait::until("\"unknown\" to be asked again", || checks("undecided") > 1);
    producer.send(payment("last", Verdict::Commit));
    let expected = ["committed", "committed when checked", "last"];
    assert_eq!(sorted(&driver.simple_consumer("payments", "payments", Filter::All).consume(&expected)), expected);
}

pub fn priority(cluster: &Cluster, driver: &Driver) {
    cluster.create_typed_topic("urgent", 4, "PRIORITY");
    let (producer, consumer) = (driver.producer("urgent"), driver.simple_consumer("urgent", "urgent", Filter::All));
    for priority in [1, 9, 2] {
        producer.send(Message::new("urgent", priority).priority(priority));
    }

    let mut deliveries = Vec::new();
    while distinct(&deliveries).len() < 3 {
        deliveries.extend(consumer.receive(1, 600));
    }
    assert_eq!(distinct(&deliveries), ["9", "2", "1"]);
    // The Go SDK does not show a message's priority.
    assert_eq!(deliveries[0].priority, (driver.sdk != Sdk::Go).then_some(9));
}

fn send_chats(driver: &Driver, topic: &str) {
    let producer = driver.producer(topic);
    for text in ["eve 1", "ann 1", "bob 1", "eve 2", "ann 2", "ann 3"] {
        producer.send(Message::new(topic, text).lite_topic(&text[..3]));
    }
}

#[track_caller]
fn assert_chats_of_ann_and_bob(deliveries: &[Delivery]) {
    let others = Vec::from_iter(distinct(deliveries).into_iter().filter(|text| *text != "bob 1"));
    assert_eq!(others, ["ann 1", "ann 2", "ann 3"]);
    assert_eq!(of(deliveries, "bob 1")[0].lite_topic.as_deref(), Some("bob"));
}

pub fn lite_push(cluster: &Cluster, driver: &Driver) {
    cluster.create_typed_topic("pushed-chats", 1, "LITE");
    let consumer = driver.lite_push_consumer("pushed-chats", "pushed-chats", &["ann", "bob"]);
    send_chats(driver, "pushed-chats");
    assert_chats_of_ann_and_bob(&consumer.wait_for(&["ann 1", "ann 2", "ann 3", "bob 1"]));
}

pub fn lite_simple(cluster: &Cluster, driver: &Driver) {
    cluster.create_typed_topic("chats", 1, "LITE");
    let consumer = driver.lite_simple_consumer("chats", "chats", &["ann", "bob"]);
    send_chats(driver, "chats");
    assert_chats_of_ann_and_bob(&consumer.consume(&["ann 3", "bob 1"]));
}
