//! Scenarios for redelivery and dead letters. Each group has two retries, and so three attempts.

use std::thread;

use ferrymq_tests::grpc::{Driver, Message};
use ferrymq_tests::{Cluster, Delivery, Filter, NAME_PORT, Raw, wait};
use serde_json::json;

use super::{distinct, of};

fn set_up(cluster: &Cluster, name: &str, orderly: bool) {
    cluster.create_topic(name, 1);
    cluster.configure_group(json!({"groupName": name, "retryMaxTimes": 2, "consumeMessageOrderly": orderly}));
}

fn attempts(deliveries: &[Delivery], text: &str) -> Vec<u32> {
    of(deliveries, text).iter().map(|delivery| delivery.attempt).collect()
}

#[track_caller]
fn assert_one_dead_letter(cluster: &Cluster, driver: &Driver, group: &str, text: &str) {
    let (topic, raw) = (format!("%DLQ%{group}"), cluster.raw());
    let name_server = Raw::connect((cluster.address(), NAME_PORT));
    name_server.wait_for_route(&topic, Cluster::GROUP);
    wait::until("a dead letter", || raw.max_offset(&topic, 0) > 0);
    let letters = driver.simple_consumer(&format!("{group}-morgue"), &topic, Filter::All).consume(&[text]);
    assert_eq!((distinct(&letters), letters[0].tag.as_deref()), (vec![text], Some("doomed")));
    assert_eq!(raw.max_offset(&topic, 0), 1);
}

pub fn redelivery(cluster: &Cluster, driver: &Driver) {
    set_up(cluster, "unacked", false);
    let (producer, consumer) = (driver.producer("unacked"), driver.simple_consumer("unacked", "unacked", Filter::All));
    producer.send(Message::new("unacked", "ignored").tag("doomed"));
    let deliveries = [(); 3].map(|()| consumer.receive(1, 1)).concat();
    assert_eq!(attempts(&deliveries, "ignored"), [1, 2, 3]);

    thread::scope(|scope| {
        // It is a receive that finds the attempts used up.
        let next = scope.spawn(|| consumer.consume(&["next"]));
        assert_one_dead_letter(cluster, driver, "unacked", "ignored");
        producer.send(Message::new("unacked", "next"));
        assert_eq!(distinct(&next.join().unwrap()), ["next"]);
    });
}

pub fn change_of_invisible_time(cluster: &Cluster, driver: &Driver) {
    set_up(cluster, "changed", false);
    let (producer, consumer) = (driver.producer("changed"), driver.simple_consumer("changed", "changed", Filter::All));
    producer.send(Message::new("changed", "extended"));
    let extended = consumer.receive(1, 8).remove(0);
    consumer.change_invisible(&extended, 3600);
    producer.send(Message::new("changed", "shortened"));
    let shortened = consumer.receive(1, 3600).remove(0);
    consumer.change_invisible(&shortened, 8);

    // By now the first lease would have ended too.
    let returned = consumer.receive(32, 30);
    assert_eq!((distinct(&returned), returned[0].attempt), (vec!["shortened"], 2));
    consumer.ack(&extended);
}

pub fn push(cluster: &Cluster, driver: &Driver) {
    set_up(cluster, "pushed", false);
    let (producer, consumer) = (driver.producer("pushed"), driver.push_consumer("pushed", "pushed", Filter::All));
    producer.send(Message::new("pushed", "poison").tag("doomed").fail_first(99));
    producer.send(Message::new("pushed", "flaky").fail_first(2));

    assert_one_dead_letter(cluster, driver, "pushed", "poison");
    let deliveries = consumer.wait_for(&["flaky"]);
    assert_eq!([attempts(&deliveries, "poison"), attempts(&deliveries, "flaky")], [[1, 2, 3]; 2]);
    let times = Vec::from_iter(of(&deliveries, "flaky").iter().map(|delivery| delivery.received_ms));
    assert!(times[1] - times[0] >= 900, "the backoff of a second was not kept: {times:?}");
    consumer.close();
}

pub fn fifo_push(cluster: &Cluster, driver: &Driver) {
    set_up(cluster, "orderly", true);
    let (producer, consumer) = (driver.producer("orderly"), driver.push_consumer("orderly", "orderly", Filter::All));
    let step = |text| Message::new("orderly", text).message_group("order-1");
    producer.send(step("flaky").fail_first(1));
    producer.send(step("poison").tag("doomed").fail_first(99));
    producer.send(step("last"));

    let deliveries = consumer.wait_for(&["last"]);
    let calls = Vec::from_iter(deliveries.iter().map(|it| (it.text.as_deref().unwrap(), it.attempt)));
    assert_eq!(calls, [("flaky", 1), ("flaky", 2), ("poison", 1), ("poison", 2), ("poison", 3), ("last", 1)]);
    assert_one_dead_letter(cluster, driver, "orderly", "poison");
}

pub fn fifo_beside_normal(cluster: &Cluster, driver: &Driver) {
    cluster.create_typed_topic("steps", 1, "FIFO");
    cluster.create_typed_topic("news", 1, "NORMAL");
    cluster.configure_group(json!({"groupName": "both", "retryMaxTimes": 2}));
    let (steps, news) = (driver.producer("steps"), driver.producer("news"));
    let step = |text| Message::new("steps", text).message_group("order-1");
    steps.send(step("flaky").fail_first(1));
    steps.send(step("poison").tag("doomed").fail_first(99));
    steps.send(step("last"));
    // They come in one batch.
    news.send(Message::new("news", "stubborn").fail_first(2));
    news.send(Message::new("news", "behind"));

    let deliveries = driver.push_consumer_of("both", &["steps", "news"]).wait_for(&["last", "stubborn", "behind"]);
    let calls = |topic| {
        let own = deliveries.iter().filter(|it| it.topic == topic);
        Vec::from_iter(own.map(|it| (it.text.as_deref().unwrap(), it.attempt)))
    };
    let in_order = [("flaky", 1), ("flaky", 2), ("poison", 1), ("poison", 2), ("poison", 3), ("last", 1)];
    assert_eq!(calls("steps"), in_order);
    assert_eq!(calls("news").last(), Some(&("stubborn", 3)), "a failure has held up another message");
    assert_one_dead_letter(cluster, driver, "both", "poison");
}
