//! Format version 1.
//!
//! Applied time never goes back. So with its clock set to before the last entry, the node stands at the moment of the
//! freeze: nothing expires or falls due until the test moves the clock, however slow the machine or late the year.

use std::fs;
use std::path::Path;

use ferrymq_tests::frozen::{self, Notes, Stage, bodies, decision, locking};
use ferrymq_tests::{BROKER_PORT, Caller, Cluster, HTTP_PORT, Raw, frame, programs, property, wait};
use ferrymq_wire::record::Record;
use ferrymq_wire::{Frame, request, response};
use serde_json::{Value, json};

const ARCHIVE: &str = "tests/tests/black_box/format/version-1.tar.gz";
const HOUR: u64 = 3_600_000;

#[test]
fn it_opens_as_it_was_left() {
    check(|_| ());
}

/// The commands must keep their meaning, and not only the records that they have made.
#[test]
fn its_index_is_rebuilt_from_its_snapshot_and_its_log() {
    check(|data_dir| fs::remove_dir_all(data_dir.join("index")).unwrap());
}

fn check(change: impl FnOnce(&Path)) {
    let archive = programs::repository().join(ARCHIVE);
    let notes = Notes::read(&archive);
    let stage = Stage::start(Cluster::serve(), notes.stopped_millis - 24 * HOUR, |data_dir| {
        frozen::unpack(&archive, data_dir);
        change(data_dir);
    });
    let mut thawed = Thawed { raw: stage.cluster.raw(), stage, notes };
    thawed.messages();
    thawed.lookups();
    thawed.what_has_expired();
    thawed.topics();
    thawed.consumer_groups();
    thawed.document();
    thawed.members_and_locks();
    thawed.offsets();
    thawed.dead_letters();
    thawed.leases();
    thawed.parked();
    thawed.time_goes_on();

    // Its files are now a mixture of what was frozen and what this release writes.
    thawed.stage.cluster.stop(&[1]);
    thawed.stage.cluster.run(1, "inspect node-1");
}

struct Thawed {
    stage: Stage,
    raw: Raw,
    notes: Notes,
}

fn body_of(answer: &Frame) -> Value {
    serde_json::from_slice(&answer.body).unwrap()
}

/// The field of each item.
fn column(items: &Value, field: &str) -> Value {
    items.as_array().into_iter().flatten().map(|item| item[field].clone()).collect()
}

/// A later release may say more.
#[track_caller]
fn assert_includes(found: &Value, expected: &Value) {
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(&found[name], value, "{name} of {found:.2000}");
    }
}

impl Thawed {
    fn messages(&self) {
        assert_eq!(self.notes.messages.values().flatten().count(), 41);
        for (topic, written) in &self.notes.messages {
            let served = self.stage.messages(topic);
            assert_eq!(served.len(), written.len(), "in {topic}");
            served.iter().zip(written).for_each(|(served, written)| assert_includes(&json!(served), &json!(written)));
        }
        let orders = self.raw.pull("orders", 0, 0);
        assert_eq!((orders[0].flag, property(&orders[0], "city")), (42, Some("杭州")));
        assert_eq!(orders[1].body, Vec::from_iter(0..=u8::MAX));
        assert_eq!(orders[3].body, "grpc");
        assert_eq!(bodies(&self.raw, "orders", 1), ["batch-1", "batch-2"]);
        assert_eq!(bodies(&self.raw, "TRANS_CHECK_MAX_TIME_TOPIC", 0), ["abandoned"]);
        assert_eq!(bodies(&self.raw, "DefaultCluster_REPLY_TOPIC", 0), ["reply"]);
        assert_eq!(bodies(&self.raw, "self-created", 3), ["first"]);
    }

    fn lookups(&self) {
        let ids = |answer: Frame| {
            let records = Record::decode_all(answer.body).unwrap();
            Vec::from_iter(records.iter().map(|record| property(record, "UNIQ_KEY").unwrap().to_owned()))
        };
        let query = frame(request::QUERY_MESSAGE, "topic=orders maxNum=8 beginTimestamp=0 endTimestamp=9000000000000");
        // One is in the open run of the key index, and the other in a sealed one.
        assert_eq!(ids(self.raw.ask(query.clone().with("key", "customer-7"))), ["latest", "plain"]);
        assert_eq!(ids(self.raw.ask(query.with("key", "batch-2"))), ["batch-2"]);
        let position = &self.notes.messages["orders"][1]["position"];
        assert_eq!(
            ids(self.raw.ask(frame(request::VIEW_MESSAGE_BY_ID, "topic=orders").with("offset", position))),
            ["binary"]
        );

        let tagged = Raw::pull_request("orders", 0, 0).with("subscription", "blue");
        assert_eq!(ids(self.raw.ask(tagged)), ["binary"]);
        let time = &self.notes.messages["orders"][3]["stored_millis"];
        let search = frame(request::SEARCH_OFFSET_BY_TIMESTAMP, "topic=orders queueId=0").with("timestamp", time);
        assert_eq!(self.raw.ask(search).fields.get("offset"), Some("3"));
    }

    fn what_has_expired(&self) {
        assert_eq!((self.raw.min_offset("history", 0), self.raw.max_offset("history", 0)), (10, 11));
        let cluster = &self.stage.cluster;
        let (_, metrics) = cluster.operator().get((cluster.ip(1), HTTP_PORT), "/metrics").unwrap();
        for sample in ["ferrymq_expired_messages_total 10", "ferrymq_expired_unconsumed_total 3"] {
            assert!(metrics.lines().any(|line| line == sample), "no {sample} in {metrics}");
        }
    }

    fn topics(&self) {
        let send = |id| self.raw.call(Raw::send_request("once", 0, id).with("properties", format!("UNIQ_KEY\x01{id}")));
        assert!(send("new").remark.is_some_and(|remark| remark.contains("read-only")));
        self.stage.admin("SetReadOnly", json!({"read_only": false}));
        assert_eq!((send("once").fields.get("queueOffset"), self.raw.max_offset("once", 0)), (Some("0"), 1));

        let config = |topic| self.raw.call(Frame::request(request::GET_TOPIC_CONFIG).with("topic", topic));
        let archive = json!({"readQueueNums": 3, "writeQueueNums": 2, "perm": 4, "order": true});
        assert_includes(&body_of(&config("archive")), &archive);
        for (topic, message_type) in [("steps", "FIFO"), ("alerts", "PRIORITY"), ("chats", "LITE")] {
            assert_eq!(body_of(&config(topic))["attributes"]["message.type"], message_type);
        }
        assert_eq!(config("deleted").code, response::TOPIC_NOT_EXIST);
        // A new topic must not get the id of an old one.
        self.stage.cluster.create_topic("deleted", 1);
        assert_eq!(self.raw.max_offset("deleted", 0), 0);
    }

    fn consumer_groups(&self) {
        let all = body_of(&self.raw.ask(Frame::request(request::GET_ALL_SUBSCRIPTIONGROUP_CONFIG)));
        let groups = &all["subscriptionGroupTable"];
        let tuned = json!({
            "consumeEnable": false, "consumeBroadcastEnable": false, "consumeMessageOrderly": true,
            "notifyConsumerIdsChangedEnable": false, "retryQueueNums": 2, "retryMaxTimes": 5,
        });
        assert_includes(&groups["tuned"], &tuned);
        let growth = json!({"initial": 500, "max": 9000, "multiplier": 3});
        assert_eq!(groups["tuned"]["groupRetryPolicy"]["exponentialRetryPolicy"], growth);
        assert_eq!(groups["billing"]["groupRetryPolicy"]["customizedRetryPolicy"]["next"], json!([1000, 2000, 3000]));
        assert_eq!(groups.get("deleted"), None);

        let query = json!({"consumerGroup": "workers", "clientId": "c", "topic": "jobs", "strategyName": "AVG"});
        let assigned = body_of(&self.raw.ask(Frame::request(request::QUERY_ASSIGNMENT).with_body(query.to_string())));
        assert_eq!(column(&assigned["messageQueueAssignments"], "mode"), json!(["POP"]));
    }

    fn document(&self) {
        let cluster = &self.stage.cluster;
        let values = cluster.name_port(1).ask(frame(request::GET_KVLIST_BY_NAMESPACE, "namespace=shop"));
        assert_eq!(body_of(&values)["table"], json!({"region": "华东"}));
        let home = cluster.name_port(1).ask(frame(request::GET_KV_CONFIG, "namespace=FERRYMQ key=home"));
        assert_eq!(home.fields.get("value"), Some("broker-a"));

        let may_publish = |caller: &Caller, topic| {
            let raw = Raw::connect_as(caller, (cluster.ip(1), BROKER_PORT));
            raw.call(Raw::send_request(topic, 0, "new")).code != response::NO_PERMISSION
        };
        let [boss, former, shop] =
            ["boss", "former", "shop"].map(|it| Caller::nobody().signing(it, &format!("sesame-of-{it}")));
        assert_eq!(
            [&boss, &former, &boss.with_secret("wrong")].map(|it| may_publish(it, "once")),
            [true, false, false]
        );
        assert_eq!(["other", "once", "jobs"].map(|topic| may_publish(&shop, topic)), [true, false, false]);
        let users = self.stage.admin("ListUsers", json!({}))["users"].take();
        assert_eq!(column(&users, "name"), json!(["boss", "former", "shop"]));
        let rules = json!([
            {"resource": "topic:o*", "actions": ["publish"]},
            {"resource": "topic:once", "actions": ["publish"], "deny": true},
            {"resource": "topic:jobs", "actions": ["publish"], "sources": ["192.0.2.0/24"]},
            {"resource": "group:*", "actions": ["subscribe"], "fallback": true},
        ]);
        assert_eq!(users[2]["rules"], rules);

        let quotas = self.stage.admin("ListQuotas", json!({}))["quotas"].take();
        let slow = json!({"subject": "group:slow-*", "consume_messages": "3000", "consume_bytes": "4000000"});
        assert_includes(&quotas[0], &slow);
        let clicks = json!({"subject": "topic:clicks", "produce_messages": "1000", "produce_bytes": "2000000"});
        assert_includes(&quotas[1], &clicks);
    }

    /// The queues that a newcomer gets, of two.
    fn locked(&self) -> Value {
        let answer = self.raw.ask(locking(request::LOCK_BATCH_MQ, "newcomer", &[0, 1]));
        column(&body_of(&answer)["lockOKMQSet"], "queueId")
    }

    fn members(&self) -> Value {
        self.stage.admin("DescribeConsumerGroup", json!({"name": "billing"}))["members"].take()
    }

    fn members_and_locks(&self) {
        let members = self.members();
        assert_eq!(column(&members, "id"), json!(["stays"]));
        assert_includes(&members[0], &json!({"mode": "push", "subscriptions": {"orders": "blue || red"}}));
        assert_eq!(self.locked(), json!([1]));
    }

    fn offsets(&self) {
        assert_eq!([0, 1].map(|queue| self.raw.committed("billing", "orders", queue)), [Some(2), Some(1)]);
        // Both were reset to 1, and a commit counts only once a consumer has resumed from there.
        for (group, after) in [("rewound", 1), ("resumed", 3)] {
            let _member = self.stage.member(group, group);
            assert_eq!(self.raw.committed(group, "orders", 0), Some(1));
            self.raw.call(Raw::offset_request(group, "orders", 0, 3));
            assert_eq!(self.raw.committed(group, "orders", 0), Some(after), "{group}");
        }
    }

    fn dead_letters(&self) {
        assert_eq!(bodies(&self.raw, "%RETRY%billing", 0), ["plain", "batch-1"]);
        assert_eq!(bodies(&self.raw, "%DLQ%billing", 0), ["batch-1", "plain"]);
        assert_eq!(bodies(&self.raw, "%DLQ%workers", 0), ["buried"]);
        let unredriven = self.stage.admin("ListDeadLetters", json!({"consumer_group": "billing"}));
        assert_eq!(column(&unredriven["messages"], "id"), json!(["plain"]));
    }

    /// The body and the attempt of all that `workers` can have now.
    fn received(&self, topic: &str, attempt_id: Option<&str>) -> Value {
        let received = self.stage.receive("workers", topic, 32, attempt_id).into_iter();
        received.map(|(body, system)| json!([body, system["delivery_attempt"]])).collect()
    }

    fn leases(&self) {
        assert_eq!(self.received("jobs", Some("attempt-1")), json!([["repeated", 1]]));
        assert_eq!(self.received("jobs", None), json!([["fresh", 1]]));
        self.stage.ack("workers", "jobs", &self.notes.handles["held"]);

        self.stage.send("steps", "c1", json!({"message_type": "FIFO", "message_group": "c"}));
        self.stage.send("steps", "a3", json!({"message_type": "FIFO", "message_group": "a"}));
        assert_eq!(self.received("steps", None), json!([["c1", 1]]));
        self.stage.ack("workers", "steps", &self.notes.handles["a1"]);
        assert_eq!(self.received("steps", None), json!([["a2", 1]]));

        assert_eq!(self.received("chats", None), json!([["lobby", 1]]));
        assert_eq!(self.stage.receive("workers", "alerts", 1, None)[0].0, "high");
    }

    fn parked(&self) {
        let timers = self.stage.admin("ListTimers", json!({}));
        let earliest_first = ["by-level", "delayed-half", "plain", "carried-timer", "pending", "recallable"];
        assert_eq!((column(&timers["timers"], "id"), &timers["total"]), (json!(earliest_first), &json!("6")));
        let handle = &self.notes.handles["recallable"];
        self.raw.ask(frame(request::RECALL_MESSAGE, "topic=reminders").with("recallHandle", handle));

        let open = self.stage.admin("ListTransactions", json!({}))["transactions"].take();
        assert_eq!(column(&open, "id"), json!(["carried-half", "checked", "open"]));
        // The first decision stands.
        let decisions = [("rolled-back", true), ("delayed-half", false), ("carried-half", true), ("open", true)];
        for (body, is_commit) in decisions {
            self.raw.call(decision(&self.notes.handles[body], is_commit));
        }
        self.wait_for_bodies("payments", &["committed", "carried-half", "open"]);
    }

    #[track_caller]
    fn wait_for_bodies(&self, topic: &str, expected: &[&str]) {
        wait::for_value(topic, expected.join(" "), || bodies(&self.raw, topic, 0).join(" "));
    }

    fn time_goes_on(&mut self) {
        let producer = json!({"clientID": "till", "producerDataSet": [{"groupName": "till"}]});
        self.raw.ask(Frame::request(request::HEART_BEAT).with_body(producer.to_string()));

        self.stage.set_clock(self.notes.stopped_millis + 3 * HOUR);
        self.wait_for_bodies("reminders", &["released", "by-level"]);
        self.wait_for_bodies("payments", &["committed", "carried-half", "open", "delayed-half"]);
        self.wait_for_bodies("%RETRY%billing", &["plain", "batch-1", "plain"]);
        let asked = wait::for_some("a check", || self.raw.checks().pop());
        assert_eq!((&asked.body[..], property(&asked, "TRANSACTION_CHECK_TIMES")), (&b"checked"[..], Some("2")));
        assert_eq!(self.received("jobs", None), json!([["repeated", 2], ["fresh", 2]]));
        wait::until("the member's grace to end", || self.members().is_null());
        assert_eq!(self.locked(), json!([0, 1]));

        // Any timer that was recalled would come before this one.
        let due = format!("TIMER_DELIVER_MS\x01{}", self.notes.stopped_millis + 24 * HOUR);
        self.raw.ask(Raw::send_request("reminders", 0, "last").with("properties", due));
        self.stage.set_clock(self.notes.stopped_millis + 25 * HOUR);
        self.wait_for_bodies("reminders", &["released", "by-level", "carried-timer", "pending", "last"]);
        assert_eq!(self.received("jobs", None), json!([["repeated", 3], ["fresh", 3], ["extended", 2]]));
    }
}
