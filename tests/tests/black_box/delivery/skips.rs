//! A skip holds, and shows wherever an operator looks.

use ferrymq_tests::reports::{describe, skips};
use ferrymq_tests::{Client, Cluster, Consume, Load, Message, Tuning, for_clients, numbers, wait};

for_clients!(a_skip_holds_while_a_lite_consumer_works_off_its_cache: java4, java5);
fn a_skip_holds_while_a_lite_consumer_works_off_its_cache(client: Client) {
    let cluster = Cluster::serve().nodes(1).start();
    let queue = &cluster.create_topic("orders", 1)[0];
    let driver = cluster.driver_with(client, Tuning::quick());
    let (producer, admin) = (driver.producer(), driver.admin());
    producer.send_all(Load::new(Message::template("orders"), 0..199));
    producer.send(Message::numbered("orders", 199).key("last"));
    let group = || Consume::group("billing").topic("orders").manual_commit();
    let lite = driver.lite_consumer(group());
    let consumed = lite.poll_for(1).len() as u64;
    lite.commit();
    wait::for_value("the offset", Some(consumed), || admin.committed("billing", queue).ok());

    cluster.run(1, "consumer seek billing --to end --force");
    // Once it has fetched this, it has resumed.
    producer.send(Message::numbered("orders", 200));
    wait::until("the consumer to resume", || describe(&cluster, "billing")["lag"]["in_flight"] == 1);
    lite.poll_for(1);
    lite.commit();
    lite.close();

    producer.send(Message::numbered("orders", 201));
    assert!(numbers(&driver.lite_consumer(group()).poll_for(1))[0] >= 200);
    let count = 200 - consumed;
    assert_eq!(skips(&cluster, "billing"), [format!("seek 0 {consumed}..200 {count}")]);
    assert!(cluster.run(1, "consumer describe billing").contains(&format!("{consumed} to 199")));
    assert!(cluster.run(1, "message find --key last").contains("skipped (seek)"));
    let sample = r#"consumer_skipped_messages_total{consumer_group="billing",topic="orders",cause="seek"}"#;
    assert_eq!(cluster.metric(1, sample), Some(count));
    let diagnosis = cluster.run(1, "doctor");
    assert!(diagnosis.contains("NOTICE: skipped-messages") && diagnosis.contains(&format!("by a seek: {count}")));
}

#[test]
fn a_consumer_that_seeks_ahead_by_itself_is_recorded() {
    let cluster = Cluster::serve().nodes(1).start();
    let queue = &cluster.create_topic("orders", 1)[0];
    let driver = cluster.driver(Client::Java5);
    driver.producer().send_all(Load::new(Message::template("orders"), 0..20));
    let consumer = driver.pull_consumer(Consume::group("billing"));
    assert_eq!(consumer.pull(queue, 0, 5).unwrap().next, 5);
    assert_eq!(consumer.pull(queue, 15, 5).unwrap().next, 20);
    consumer.commit(queue, 20);
    wait::for_value("the offset", Some(20), || cluster.raw().committed("billing", "orders", 0));
    assert_eq!(skips(&cluster, "billing"), ["client 0 5..15 10"]);
}
