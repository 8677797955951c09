//! Only a send creates a topic. A consumer waits for it, and `doctor` says so.

use std::thread;

use ferrymq_tests::grpc::{Driver, Message};
use ferrymq_tests::reports::wait_until_missed;
use ferrymq_tests::{Cluster, Filter, wait};

/// A scenario. A receive that failed would end it.
pub fn consumer_first(cluster: &Cluster, driver: &Driver) {
    let consumer = driver.simple_consumer("early", "early", Filter::All);
    thread::scope(|scope| {
        let waiting = scope.spawn(|| consumer.consume(&["first"]));
        wait_until_missed(cluster, "early");
        driver.producer("early").send(Message::new("early", "first"));
        waiting.join().unwrap();
    });
}

/// A scenario.
pub fn deleted_under_a_push_consumer(cluster: &Cluster, driver: &Driver) {
    cluster.create_topic("deleted", 1);
    let (producer, consumer) = (driver.producer("deleted"), driver.push_consumer("deleted", "deleted", Filter::All));
    producer.send(Message::new("deleted", "before"));
    consumer.wait_for(&["before"]);

    wait::for_ok("the deletion", || cluster.try_run(1, "topic delete deleted --force"));
    wait_until_missed(cluster, "deleted");
    cluster.create_typed_topic("deleted", 1, "NORMAL");
    producer.send(Message::new("deleted", "after"));
    consumer.wait_for(&["after"]);
}
