//! Well-formed requests for the stubs.

use std::sync::atomic::{AtomicU64, Ordering};

use serde_json::{Value, json};

use crate::Cluster;

pub fn queue(topic: &str) -> Value {
    json!({"topic": {"name": topic}, "id": 0, "broker": {"name": Cluster::GROUP}})
}

/// Tests tell these messages apart by their tags.
pub fn message(topic: &str, tag: &str) -> Value {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    let id = format!("01{:032X}", COUNT.fetch_add(1, Ordering::Relaxed));
    let system = json!({"message_id": id, "tag": tag, "message_type": "NORMAL", "body_encoding": "IDENTITY"});
    json!({"topic": {"name": topic}, "system_properties": system, "body": "Ym9keQ=="})
}

pub fn fifo_message(topic: &str, tag: &str, key: &str) -> Value {
    merged(message(topic, tag), json!({"system_properties": {"message_type": "FIFO", "message_group": key}}))
}

/// The group is named after the topic, here and below.
pub fn receive(topic: &str) -> Value {
    json!({
        "group": {"name": topic},
        "message_queue": queue(topic),
        "filter_expression": {"type": "TAG", "expression": "*"},
        "batch_size": 32,
        "invisible_duration": "3600s",
        "long_polling_timeout": "1s",
    })
}

pub fn ack(message: &Value) -> Value {
    let system = &message["system_properties"];
    let entry = json!({"message_id": system["message_id"], "receipt_handle": system["receipt_handle"]});
    json!({"group": message["topic"], "topic": message["topic"], "entries": [entry]})
}

/// `base` with the fields of `changes` laid over it, at any depth.
pub fn merged(mut base: Value, changes: Value) -> Value {
    let (Value::Object(fields), true) = (&changes, base.is_object()) else { return changes };
    for (name, change) in fields {
        base[name] = merged(base[name].take(), change.clone());
    }
    base
}

pub fn messages(responses: &[Value]) -> Vec<Value> {
    responses.iter().filter_map(|response| response.get("message").cloned()).collect()
}

pub fn tags(messages: &[Value]) -> Vec<&str> {
    messages.iter().map(|message| message["system_properties"]["tag"].as_str().unwrap()).collect()
}

#[track_caller]
pub fn assert_status(response: &Value, code: &str, words: &str) {
    let status = &response["status"];
    let has_words = status["message"].as_str().is_some_and(|text| text.contains(words));
    assert!(status["code"] == code && has_words, "no {code} with {words:?} in {status}");
}
