//! A bad request gets its own status code and a message that names the field, and stores nothing.

use ferrymq_tests::grpc::requests::{merged, message, queue, receive};
use serde_json::{Value, json};

use crate::harness::{Stubs, in_process};

/// The method, the request, the code, and the field that the message must name.
type Case = (&'static str, Value, &'static str, &'static str);

fn bad_sends() -> Vec<Case> {
    let send = |changes| json!({"messages": [merged(message("orders", "tag"), changes)]});
    let system = |changes| send(json!({"system_properties": changes}));
    let user = |properties| send(json!({"user_properties": properties}));
    let fifo = |key: &str| json!({"message_type": "FIFO", "message_group": key});
    let far = json!({"message_type": "DELAY", "delivery_timestamp": "2999-01-01T00:00:00Z"});
    let good_then = |bad| json!({"messages": [message("orders", "good"), bad]});
    let conflict = "MESSAGE_PROPERTY_CONFLICT_WITH_TYPE";
    [
        (json!({}), "MESSAGE_CORRUPTED", "messages"),
        (send(json!({"topic": {"name": "no spaces"}})), "ILLEGAL_TOPIC", "topic"),
        (send(json!({"topic": null})), "ILLEGAL_TOPIC", "topic"),
        (send(json!({"body": ""})), "MESSAGE_BODY_EMPTY", "body"),
        // Base64 of a little more than 4 MiB.
        (send(json!({"body": "AAAA".repeat((4 << 20) / 3 + 1)})), "MESSAGE_BODY_TOO_LARGE", "body"),
        (system(json!({"tag": "a|b"})), "ILLEGAL_MESSAGE_TAG", "tag"),
        (system(json!({"keys": ["a\u{1}b"]})), "ILLEGAL_MESSAGE_KEY", "key"),
        (system(json!({"message_id": ""})), "ILLEGAL_MESSAGE_ID", "message_id"),
        (system(fifo("a\u{2}b")), "ILLEGAL_MESSAGE_GROUP", "message_group"),
        (system(far), "ILLEGAL_DELIVERY_TIME", "delivery_timestamp"),
        (user(json!({"UNIQ_KEY": "mine"})), "ILLEGAL_MESSAGE_PROPERTY_KEY", "UNIQ_KEY"),
        (user(json!({"big": "x".repeat(40_000)})), "MESSAGE_PROPERTIES_TOO_LARGE", "properties"),
        (send(json!({"topic": {"name": "typed"}, "system_properties": fifo("key")})), conflict, "type"),
        (good_then(message("orders", "a|b")), "ILLEGAL_MESSAGE_TAG", "tag"),
        (good_then(message("typed", "tag")), "MESSAGE_CORRUPTED", "topic"),
    ]
    .map(|(request, code, field)| ("SendMessage", request, code, field))
    .into()
}

fn bad_receives() -> Vec<Case> {
    [
        (json!({"group": {"name": "no spaces"}}), "ILLEGAL_CONSUMER_GROUP", "group"),
        (json!({"message_queue": queue("SCHEDULE_TOPIC_XXXX")}), "TOPIC_NOT_FOUND", "topic"),
        (json!({"batch_size": -1}), "BAD_REQUEST", "batch_size"),
        (json!({"invisible_duration": "0.001s"}), "ILLEGAL_INVISIBLE_TIME", "invisible_duration"),
        (json!({"invisible_duration": "43201s"}), "ILLEGAL_INVISIBLE_TIME", "invisible_duration"),
        (json!({"long_polling_timeout": "-1s"}), "ILLEGAL_POLLING_TIME", "long_polling_timeout"),
        (json!({"filter_expression": {"type": "SQL", "expression": "a >"}}), "ILLEGAL_FILTER_EXPRESSION", "filter"),
    ]
    .map(|(changes, code, field)| ("ReceiveMessage", merged(receive("orders"), changes), code, field))
    .into()
}

fn other_bad_calls() -> Vec<Case> {
    let orders = json!({"name": "orders"});
    let group = |fields| merged(json!({"group": orders, "topic": orders}), fields);
    let ack = group(json!({"entries": [{"message_id": "01", "receipt_handle": "nonsense"}]}));
    let change = group(json!({"receipt_handle": "nonsense", "invisible_duration": "10s"}));
    let lite = group(json!({"topic": {"name": "chats"}, "lite_topic_set": ["a\u{1}b"]}));
    let end = json!({"topic": orders, "message_id": "01", "resolution": "COMMIT"});
    let update = json!({"group": orders, "message_queue": queue("orders"), "offset": -1});
    vec![
        ("QueryRoute", json!({"topic": {"name": "no spaces"}}), "ILLEGAL_TOPIC", "topic"),
        ("QueryAssignment", group(json!({"group": {"name": ""}})), "ILLEGAL_CONSUMER_GROUP", "group"),
        ("AckMessage", ack, "INVALID_RECEIPT_HANDLE", "receipt_handle"),
        ("ChangeInvisibleDuration", change, "INVALID_RECEIPT_HANDLE", "receipt_handle"),
        ("EndTransaction", end, "INVALID_TRANSACTION_ID", "transaction_id"),
        ("RecallMessage", json!({"topic": orders, "recall_handle": "nonsense"}), "BAD_REQUEST", "recall_handle"),
        ("UpdateOffset", update, "ILLEGAL_OFFSET", "offset"),
        ("SyncLiteSubscription", lite, "ILLEGAL_LITE_TOPIC", "lite_topic"),
    ]
}

#[test]
fn bad_requests_are_refused_by_name_and_store_nothing() {
    let cluster = in_process().without_group_address().start();
    cluster.create_topic("orders", 1);
    cluster.create_typed_topic("typed", 1, "NORMAL");
    cluster.create_typed_topic("chats", 1, "LITE");
    let stubs = Stubs::of(&cluster);

    let mut wrong = Vec::new();
    for (method, request, code, field) in [bad_sends(), bad_receives(), other_bad_calls()].concat() {
        let status = &stubs.call(method, request)["status"];
        if status["code"] != code || !status["message"].as_str().is_some_and(|text| text.contains(field)) {
            wrong.push(format!("{method} should give {code} and name {field}, but gave {:.300}", status.to_string()));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert_eq!(stubs.named("").call("ReceiveMessage", receive("orders"))["status"]["code"], "CLIENT_ID_REQUIRED");

    let urgent = merged(message("new", "t"), json!({"system_properties": {"priority": 1}}));
    let half = merged(message("%RETRY%orders", "t"), json!({"system_properties": {"message_type": "TRANSACTION"}}));
    for (message, code) in [(urgent, "MESSAGE_PROPERTY_CONFLICT_WITH_TYPE"), (half, "BAD_REQUEST")] {
        assert_eq!(stubs.call("SendMessage", json!({"messages": [message]}))["status"]["code"], code);
    }
    assert!(cluster.name_port(1).route("new").is_none());

    for topic in ["orders", "typed"] {
        stubs.ok("SendMessage", json!({"messages": [message(topic, "good")]}));
        assert_eq!(cluster.assert_replicas_agree(topic).0.len(), 1, "in {topic}");
    }
}
