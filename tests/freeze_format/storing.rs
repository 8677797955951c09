//! What producers leave: messages of each kind, timers and transactions.

use std::io::Write;

use bytes::{Bytes, BytesMut};
use ferrymq_tests::frozen::{Notes, Stage, bodies, decision};
use ferrymq_tests::{Raw, frame, wait};
use ferrymq_wire::record::{BatchEntry, OffsetMessageId};
use ferrymq_wire::{Frame, request};
use flate2::Compression;
use flate2::write::ZlibEncoder;
use serde_json::json;

use crate::{DAY, DAY_0, MINUTE};

const COMPRESSED: i32 = 1;
const HALF: i32 = 4;
/// A run of the key index is sealed at 131,072 keys.
const KEYED_MESSAGES: usize = 9;
const KEYS_EACH: usize = 15_000;

/// Its id is its body. `properties` are as in `TAGS=red,KEYS=a b`.
fn message(topic: &str, queue: u32, body: &str, properties: &str) -> Frame {
    let properties = format!("UNIQ_KEY={body},{properties}").replace('=', "\x01").replace(',', "\x02");
    Raw::send_request(topic, queue, body.to_owned()).with("bornTimestamp", DAY_0).with("properties", properties)
}

/// Returns its recall handle.
fn timer(raw: &Raw, body: &str) -> String {
    let sent = raw.ask(message("reminders", 0, body, &format!("TIMER_DELIVER_MS={}", DAY_0 + 5 * DAY)));
    sent.fields.require("recallHandle").unwrap()
}

/// Returns its position. The connection is a producer from then on, which is asked about halves.
fn half(raw: &Raw, body: &str, properties: &str) -> String {
    let request = message("payments", 0, body, &format!("TRAN_MSG=true,PGROUP=till,{properties}"));
    let sent = raw.ask(request.with("producerGroup", "till").with("sysFlag", HALF));
    sent.fields.require::<OffsetMessageId>("msgId").unwrap().position.to_string()
}

/// A node makes one when retention frees a segment.
pub fn cause_a_snapshot(stage: &mut Stage) {
    for topic in ["history", "reminders", "payments"] {
        stage.cluster.create_topic(topic, 1);
    }
    let raw = stage.cluster.raw();
    for _ in 0..5 {
        raw.ask(Raw::send_request("history", 0, "expired ".repeat(5000)));
    }
    stage.set_clock(DAY_0);
    wait::for_value("the first offset", 5, || raw.min_offset("history", 0));
    wait::until("a snapshot", || stage.cluster.data_dir(1).join("log/floor").exists());
}

/// A timer and a half are carried forward, another half is abandoned, and a consumer group misses three messages.
pub fn outlive_retention(stage: &mut Stage, notes: &mut Notes) {
    let (raw, producer) = (stage.cluster.raw(), stage.cluster.raw());
    timer(&raw, "carried-timer");
    let position = half(&producer, "carried-half", "CHECK_IMMUNITY_TIME_IN_SECONDS=2592000");
    notes.handles.insert("carried-half".to_owned(), position);
    half(&producer, "abandoned", "CHECK_IMMUNITY_TIME_IN_SECONDS=3600");
    for _ in 0..5 {
        raw.ask(Raw::send_request("history", 0, "expired"));
    }
    raw.ask(Raw::offset_request("laggard", "history", 0, 7));
    assert_eq!(raw.committed("laggard", "history", 0), Some(7));
    drop(producer);
    wait::until("the producer to leave", || {
        stage.admin("ListTransactions", json!({}))["transactions"][0].get("producers").is_none()
    });

    stage.set_clock(DAY_0 + 4 * DAY);
    wait::for_value("the first offset", 10, || raw.min_offset("history", 0));
    stage.cluster.name_port(1).wait_for_route("TRANS_CHECK_MAX_TIME_TOPIC", stage.cluster.group());
    raw.ask(message("history", 0, "kept", ""));
}

pub fn messages(stage: &Stage) {
    let raw = stage.cluster.raw();
    raw.ask(message("orders", 0, "plain", "TAGS=red,KEYS=order-1 customer-7,city=杭州").with("flag", 42));
    raw.ask(message("orders", 0, "binary", "TAGS=blue").with_body(Vec::from_iter(0..=u8::MAX)));
    let mut zlib = ZlibEncoder::new(Vec::new(), Compression::default());
    zlib.write_all(b"compressed").unwrap();
    raw.ask(message("orders", 0, "compressed", "").with("sysFlag", COMPRESSED).with_body(zlib.finish().unwrap()));
    let mut batch = BytesMut::new();
    for body in ["batch-1", "batch-2"] {
        let properties = Bytes::from(format!("UNIQ_KEY\x01{body}"));
        BatchEntry { flag: 0, body: body.into(), properties }.encode(&mut batch).unwrap();
    }
    raw.ask(message("orders", 1, "batch", "").with("batch", true).with_body(batch));
    stage.send("orders", "grpc", json!({"message_type": "NORMAL", "tag": "green", "keys": ["order-2"]}));
    raw.ask(message("once", 0, "once", ""));
    raw.ask(message("self-created", 3, "first", ""));

    let requester = json!({"clientID": "requester", "producerDataSet": [{"groupName": "asks"}]});
    raw.ask(Frame::request(request::HEART_BEAT).with_body(requester.to_string()));
    let reply = message("DefaultCluster_REPLY_TOPIC", 0, "reply", "REPLY_TO_CLIENT=requester,CORRELATION_ID=1");
    raw.ask(Frame { code: request::SEND_REPLY_MESSAGE, ..reply });

    for body in ["a1", "a2"] {
        stage.send("steps", body, json!({"message_type": "FIFO", "message_group": "a"}));
    }
    for (body, priority) in [("low", 0), ("high", 2)] {
        stage.send("alerts", body, json!({"message_type": "PRIORITY", "priority": priority}));
    }
    for name in ["hall", "lobby"] {
        stage.send("chats", name, json!({"message_type": "LITE", "lite_topic": name}));
    }
    for body in ["acked", "buried", "held", "repeated", "extended", "fresh"] {
        raw.ask(message("jobs", 0, body, ""));
    }
}

pub fn parked(stage: &mut Stage, notes: &mut Notes) {
    let (raw, producer) = (stage.cluster.raw(), stage.cluster.raw());
    raw.ask(message("reminders", 0, "released", "TIMER_DELAY_SEC=60"));
    half(&producer, "checked", "CHECK_IMMUNITY_TIME_IN_SECONDS=60");
    stage.set_clock(stage.clock() + 2 * MINUTE);
    wait::until("a check to count", || stage.admin("ListTransactions", json!({}))["transactions"][1]["checks"] == 1);

    raw.ask(message("reminders", 0, "by-level", "DELAY=18"));
    timer(&raw, "pending");
    notes.handles.insert("recallable".to_owned(), timer(&raw, "recallable"));
    raw.ask(frame(request::RECALL_MESSAGE, "topic=reminders").with("recallHandle", timer(&raw, "recalled")));

    let unasked = |body, more| half(&producer, body, &format!("CHECK_IMMUNITY_TIME_IN_SECONDS=3600,{more}"));
    raw.ask(decision(&unasked("committed", ""), true));
    for (body, more, is_commit) in [("rolled-back", "", false), ("delayed-half", "TIMER_DELAY_SEC=7200", true)] {
        let position = unasked(body, more);
        raw.ask(decision(&position, is_commit));
        notes.handles.insert(body.to_owned(), position);
    }
    notes.handles.insert("open".to_owned(), unasked("open", ""));
    for (topic, body) in [("reminders", "released"), ("payments", "committed")] {
        wait::for_value(topic, vec![body.to_owned()], || bodies(&raw, topic, 0));
    }
}

/// With one key over and over, which takes next to no room in the archive.
pub fn fill_a_run_of_keys(stage: &Stage) {
    let raw = stage.cluster.raw();
    raw.create_topic("keyed", 1);
    for number in 0..KEYED_MESSAGES {
        raw.ask(message("keyed", 0, &format!("keyed-{number}"), &format!("KEYS={}", "k ".repeat(KEYS_EACH))));
    }
    raw.ask(message("orders", 0, "latest", "KEYS=customer-7"));
}
