//! Only a send creates a topic. A consumer waits for it, and `doctor` says so.

use ferrymq_tests::grpc::requests::{message, messages, receive, tags};
use ferrymq_tests::reports::wait_until_missed;
use serde_json::json;

use crate::harness::{Stubs, in_process};

#[test]
fn no_call_of_a_consumer_creates_a_topic() {
    let cluster = in_process().nodes(1).start();
    let stubs = Stubs::of(&cluster);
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
    let cluster = in_process().nodes(1).set("topic.auto_create", false).start();
    let stubs = Stubs::of(&cluster);
    for (method, request) in [("QueryRoute", json!({"topic": {"name": "typo"}})), ("ReceiveMessage", receive("typo"))] {
        assert_eq!(stubs.call(method, request)["status"]["code"], "TOPIC_NOT_FOUND", "{method}");
    }
}
