//! Only a send creates a topic. A consumer waits for it, and `doctor` says so.

use std::thread;

use ferrymq_tests::grpc::{Driver, Message};
use ferrymq_tests::{Cluster, Filter, wait};
use serde_json::json;

use super::requests::{message, messages, receive, tags};

#[track_caller]
fn wait_until_missed(cluster: &Cluster, topic: &str) {
    let words = format!("consumer group {topic} waits for topic {topic:?}");
    wait::for_ok(&words, || match cluster.try_run(1, "doctor --no-probe") {
        Err(said) if said.contains(&words) => Ok(()),
        other => Err(other),
    });
    assert!(cluster.name_port(1).route(topic).is_none());
}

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

#[test]
fn no_call_of_a_consumer_creates_a_topic() {
    let cluster = Cluster::serve().nodes(1).start();
    let stubs = cluster.stubs();
    let named = json!({"topic": {"name": "typo"}, "group": {"name": "typo"}});
    let route = stubs.ok("QueryRoute", json!({"topic": named["topic"]}));
    assert_eq!(route["message_queues"].as_array().map(Vec::len), Some(8));
    stubs.ok("QueryAssignment", named.clone());
    assert_eq!(stubs.call("ReceiveMessage", receive("typo"))["status"]["code"], "MESSAGE_NOT_FOUND");
    wait_until_missed(&cluster, "typo");

    stubs.ok("SendMessage", json!({"messages": [message("typo", "first")]}));
    assert_eq!(tags(&messages(&stubs.stream("ReceiveMessage", receive("typo")))), ["first"]);
    cluster.run(1, "doctor");
}

#[test]
fn a_topic_that_would_not_create_itself_is_not_found() {
    let cluster = Cluster::serve().nodes(1).set("topic.auto_create", false).start();
    let stubs = cluster.stubs();
    for (method, request) in [("QueryRoute", json!({"topic": {"name": "typo"}})), ("ReceiveMessage", receive("typo"))] {
        assert_eq!(stubs.call(method, request)["status"]["code"], "TOPIC_NOT_FOUND", "{method}");
    }
}
