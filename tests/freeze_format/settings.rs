//! What an operator sets.

use ferrymq_tests::frozen::Stage;
use ferrymq_tests::{Caller, Raw, frame};
use ferrymq_wire::{Frame, request};
use serde_json::json;

pub fn topics_and_groups(stage: &Stage) {
    let (cluster, raw) = (&stage.cluster, stage.cluster.raw());
    cluster.create_topic("orders", 2);
    cluster.create_topic("jobs", 1);
    for (topic, queues, message_type) in [("steps", 1, "FIFO"), ("alerts", 3, "PRIORITY"), ("chats", 1, "LITE")] {
        cluster.create_typed_topic(topic, queues, message_type);
    }
    for fields in [
        "topic=archive readQueueNums=3 writeQueueNums=2 perm=4 order=true",
        "topic=once readQueueNums=1 writeQueueNums=1 perm=6 attributes=+dedup.window=1d",
    ] {
        raw.ask(frame(request::UPDATE_AND_CREATE_TOPIC, fields));
    }

    let list = json!({"type": "CUSTOMIZED", "customizedRetryPolicy": {"next": [1000, 2000, 3000]}});
    let growth =
        json!({"type": "EXPONENTIAL", "exponentialRetryPolicy": {"initial": 500, "max": 9000, "multiplier": 3}});
    cluster.configure_group(json!({"groupName": "billing", "groupRetryPolicy": list}));
    cluster.configure_group(json!({
        "groupName": "tuned", "consumeEnable": false, "consumeBroadcastEnable": false, "consumeMessageOrderly": true,
        "notifyConsumerIdsChangedEnable": false, "retryQueueNums": 2, "retryMaxTimes": 5, "groupRetryPolicy": growth,
    }));
    let mode = json!({"topic": "jobs", "consumerGroup": "workers", "mode": "POP"});
    raw.ask(Frame::request(request::SET_MESSAGE_REQUEST_MODE).with_body(mode.to_string()));

    cluster.create_topic("deleted", 1);
    raw.ask(Raw::send_request("deleted", 0, "deleted"));
    raw.ask(frame(request::DELETE_TOPIC_IN_BROKER, "topic=deleted"));
    cluster.configure_group(json!({"groupName": "deleted"}));
    raw.ask(frame(request::DELETE_SUBSCRIPTIONGROUP, "groupName=deleted cleanOffset=true"));
}

pub fn document(stage: &Stage) {
    let name_port = stage.cluster.name_port(1);
    name_port.ask(frame(request::PUT_KV_CONFIG, "namespace=shop key=region value=华东"));
    name_port.ask(frame(request::PUT_KV_CONFIG, "namespace=shop key=deleted value=1"));
    name_port.ask(frame(request::DELETE_KV_CONFIG, "namespace=shop key=deleted"));

    let create = |name, admin, disabled| json!({"name": name, "create": {"secret": Caller::user(name).secret(), "admin": admin, "disabled": disabled}});
    let rule = |rule| json!({"name": "shop", "add_rule": rule});
    let edits = [
        create("boss", true, false),
        create("former", true, true),
        create("shop", false, false),
        rule(json!({"resource": "topic:o*", "actions": ["publish"]})),
        rule(json!({"resource": "topic:once", "actions": ["publish"], "deny": true})),
        rule(json!({"resource": "topic:jobs", "actions": ["publish"], "sources": ["192.0.2.0/24"]})),
        rule(json!({"resource": "group:*", "actions": ["subscribe"], "fallback": true})),
    ];
    stage.admin("EditUsers", json!({"edits": edits}));
    stage.admin("SetQuota", json!({"subject": "topic:clicks", "produce_messages": 1000, "produce_bytes": 2_000_000}));
    stage.admin("SetQuota", json!({"subject": "group:slow-*", "consume_messages": 3000, "consume_bytes": 4_000_000}));
}
