//! What consumers leave: offsets, retries, dead letters and leases.

use ferrymq_tests::frozen::{Notes, Stage, bodies};
use ferrymq_tests::{Raw, frame, wait};
use ferrymq_wire::request;
use serde_json::json;

pub fn offsets(stage: &Stage) {
    let raw = stage.cluster.raw();
    for (group, queue, offset) in [("billing", 0, 2), ("billing", 1, 1), ("rewound", 0, 3), ("resumed", 0, 3)] {
        raw.ask(Raw::offset_request(group, "orders", queue, offset));
        assert_eq!(raw.committed(group, "orders", queue), Some(offset));
    }
    // A reset fences only a group that has members.
    let _members = ["rewound", "resumed"].map(|group| stage.member(group, group));
    for group in ["rewound", "resumed"] {
        let reset = frame(request::INVOKE_BROKER_TO_RESET_OFFSET, "topic=orders queueId=0 offset=1 timestamp=-1");
        raw.ask(reset.with("group", group));
    }
    raw.ask(Raw::pull_request("orders", 0, 1).with("consumerGroup", "resumed"));
}

pub fn failures(stage: &Stage) {
    const DEAD: i32 = -1;
    let raw = stage.cluster.raw();
    let send_back = |queue, level| {
        let request = frame(request::CONSUMER_SEND_MSG_BACK, "group=billing originTopic=orders");
        raw.ask(request.with("offset", raw.pull("orders", queue, 0)[0].position).with("delayLevel", level));
    };
    send_back(0, 1);
    wait::for_value("the retries", vec!["plain".to_owned()], || bodies(&raw, "%RETRY%billing", 0));
    send_back(0, 18);
    send_back(1, DEAD);
    send_back(0, DEAD);
    stage.admin("Redrive", json!({"consumer_group": "billing", "limit": 1}));
}

pub fn leases(stage: &Stage, notes: &mut Notes) {
    let stubs = stage.stubs();
    let take = |topic, expected: &str, attempt_id| {
        let (body, system) = stage.receive("workers", topic, 1, attempt_id).remove(0);
        assert_eq!(body, expected);
        system["receipt_handle"].as_str().unwrap().to_owned()
    };
    let of = |receipt| json!({"group": {"name": "workers"}, "topic": {"name": "jobs"}, "receipt_handle": receipt});
    stage.ack("workers", "jobs", &take("jobs", "acked", None));
    stubs.ok("ForwardMessageToDeadLetterQueue", of(take("jobs", "buried", None)));
    notes.handles.insert("held".to_owned(), take("jobs", "held", None));
    take("jobs", "repeated", Some("attempt-1"));
    let mut extension = of(take("jobs", "extended", None));
    extension["invisible_duration"] = json!("36000s");
    stubs.ok("ChangeInvisibleDuration", extension);

    notes.handles.insert("a1".to_owned(), take("steps", "a1", None));
    // Looking past the second message of the key leaves it waiting.
    stage.send("steps", "b1", json!({"message_type": "FIFO", "message_group": "b"}));
    stage.ack("workers", "steps", &take("steps", "b1", None));

    let lite = json!({"topic": {"name": "chats"}, "group": {"name": "workers"}, "lite_topic_set": ["lobby"]});
    stubs.ok("SyncLiteSubscription", lite);
}
