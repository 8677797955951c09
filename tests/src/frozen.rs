//! Data directories that are kept for ever: what the program that writes one and the tests that open them share.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ferrymq_client::requests;
use ferrymq_wire::record::Record;
use ferrymq_wire::{Frame, request};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::grpc::Stubs;
use crate::{Cluster, ClusterBuilder, Raw, now_ms, wait};

const DATA: &str = "node-1";
const NOTES: &str = "notes.json";

/// What only the run that wrote a directory could know. It is archived beside it.
#[derive(Default, Deserialize, Serialize)]
pub struct Notes {
    /// A time that is no earlier than any entry's.
    pub stopped_millis: u64,
    /// What clients were holding, by the body of its message: receipts, recall handles and the positions of halves.
    pub handles: BTreeMap<String, String>,
    /// The messages of each topic, as [`Stage::messages`] gave them.
    pub messages: BTreeMap<String, Vec<BTreeMap<String, Value>>>,
}

/// A group of one whose clock is set to a date in the past, and its clients.
pub struct Stage {
    pub cluster: Cluster,
    stubs: Stubs,
    behind: Duration,
}

impl Stage {
    /// `prepare` gets the path of the data directory, which does not exist yet.
    #[track_caller]
    pub fn start(builder: ClusterBuilder, millis: u64, prepare: impl FnOnce(&Path)) -> Self {
        let builder = builder.nodes(1).without_group_address().with_own_clocks().with_administrator();
        // Spelled out, so that a new default changes nothing here.
        let builder = builder.set("retention.age", "3d").set("transaction.max_age", "3d");
        let cluster = builder.set("transaction.check_interval", "1h").set("segment_size", "64KiB").start();
        let mut stage = Self { stubs: cluster.stubs().calling_as(cluster.operator()), cluster, behind: Duration::ZERO };
        // The first start had the true time.
        stage.cluster.wipe(1);
        stage.set_clock(millis);
        prepare(&stage.cluster.data_dir(1));
        stage.cluster.restart(&[1]);
        stage.cluster.wait_ready();
        stage
    }

    /// Sets the node's clock, which runs on from there.
    pub fn set_clock(&mut self, millis: u64) {
        let behind = now_ms().checked_sub(millis).expect("this machine's clock is wrong by years") / 1000;
        self.cluster.set_clocks_in_seconds(&[1], -behind.cast_signed());
        self.behind = Duration::from_secs(behind);
    }

    pub fn clock(&self) -> u64 {
        now_ms() - 1000 * self.behind.as_secs()
    }

    /// They sign with the node's time, until that is set again.
    pub fn stubs(&self) -> Stubs {
        self.stubs.signed_at(&humantime::format_rfc3339_seconds(std::time::SystemTime::now() - self.behind).to_string())
    }

    /// Makes a call of the admin API.
    #[track_caller]
    pub fn admin(&self, method: &str, request: Value) -> Value {
        self.stubs().admin().stream(method, request).remove(0)
    }

    /// Every field and property of a topic's messages, queue by queue.
    #[track_caller]
    pub fn messages(&self, topic: &str) -> Vec<BTreeMap<String, Value>> {
        self.cluster.assert_replicas_agree(topic).0.values().map(fields).collect()
    }

    /// A push consumer of `orders`, for as long as the connection lives.
    #[track_caller]
    pub fn member(&self, group: &str, client_id: &str) -> Raw {
        let subscription =
            json!({"topic": "orders", "subString": "red || blue", "expressionType": "TAG", "subVersion": 1});
        let consumer = json!({
            "groupName": group, "consumeType": "CONSUME_PASSIVELY", "messageModel": "CLUSTERING",
            "subscriptionDataSet": [subscription],
        });
        let heartbeat = json!({"clientID": client_id, "consumerDataSet": [consumer]});
        let raw = self.cluster.raw();
        raw.ask(Frame::request(request::HEART_BEAT).with_body(heartbeat.to_string()));
        raw
    }

    /// Sends a message through gRPC. `system` adds to its system properties.
    #[track_caller]
    pub fn send(&self, topic: &str, body: &str, mut system: Value) {
        system["message_id"] = json!(format!("{topic}-{body}"));
        system["body_encoding"] = json!("IDENTITY");
        let body = BASE64_STANDARD.encode(body);
        let message = json!({"topic": {"name": topic}, "system_properties": system, "body": body});
        self.stubs().ok("SendMessage", json!({"messages": [message]}));
    }

    /// Waits for a receive that gives messages, and returns the body and the system properties of each.
    #[track_caller]
    pub fn receive(&self, group: &str, topic: &str, count_max: u32, attempt_id: Option<&str>) -> Vec<(String, Value)> {
        let request = json!({
            "group": {"name": group},
            "message_queue": {"topic": {"name": topic}, "id": 0, "broker": {"name": Cluster::GROUP}},
            "filter_expression": {"type": "TAG", "expression": "*"},
            "batch_size": count_max,
            "invisible_duration": "3600s",
            "long_polling_timeout": "1s",
            "attempt_id": attempt_id,
        });
        wait::for_ok(&format!("a message of {topic}"), || {
            let responses = self.stubs().stream("ReceiveMessage", request.clone());
            let received = Vec::from_iter(responses.iter().filter_map(|it| it.get("message")).map(|message| {
                let body = BASE64_STANDARD.decode(message["body"].as_str().expect("a body")).expect("base64");
                (String::from_utf8_lossy(&body).into_owned(), message["system_properties"].clone())
            }));
            if received.is_empty() { Err(responses) } else { Ok(received) }
        })
    }

    #[track_caller]
    pub fn ack(&self, group: &str, topic: &str, receipt: &str) {
        let entries = [json!({"receipt_handle": receipt})];
        self.stubs().ok("AckMessage", json!({"group": {"name": group}, "topic": {"name": topic}, "entries": entries}));
    }

    /// Stops the node, and packs its data without RocksDB's log files or anything else that tells of this machine.
    #[track_caller]
    pub fn freeze(self, mut notes: Notes, archive: &Path) {
        self.cluster.stop(&[1]);
        notes.stopped_millis = self.clock();
        let data_dir = self.cluster.data_dir(1);
        let folder = data_dir.parent().expect("it is in the cluster's folder");
        fs::write(folder.join(NOTES), format!("{:#}\n", json!(notes))).expect("cannot write the notes");
        let flags = "--create --sort=name --owner=0 --group=0 --numeric-owner --mtime=@0 --exclude=LOG --exclude=LOG.*";
        tar(flags.split(' ').chain(["--use-compress-program=gzip -9", NOTES, DATA]), folder, archive);
    }
}

impl Notes {
    pub fn read(archive: &Path) -> Self {
        let json = tar(["--extract", "--gzip", "--to-stdout", NOTES], Path::new("."), archive);
        serde_json::from_slice(&json).expect("the notes are malformed")
    }
}

/// Unpacks an archive into the data directory for [`Stage::start`].
pub fn unpack(archive: &Path, data_dir: &Path) {
    fs::create_dir(data_dir).expect("cannot create a data directory");
    tar(["--extract", "--gzip", "--no-same-owner", "--strip-components=1", DATA], data_dir, archive);
}

/// The body of each message in a queue that starts at 0.
#[track_caller]
pub fn bodies(raw: &Raw, topic: &str, queue: u32) -> Vec<String> {
    raw.pull(topic, queue, 0).iter().map(|record| String::from_utf8_lossy(&record.body).into_owned()).collect()
}

/// Decides a half of the producer group `till`.
pub fn decision(position: &str, is_commit: bool) -> Frame {
    requests::end_transaction("till", position, is_commit)
}

/// A lock or an unlock of queues of `orders`, in the consumer group `billing`.
pub fn locking(code: i32, client_id: &str, queues: &[u32]) -> Frame {
    let queues = queues.iter().map(|id| json!({"topic": "orders", "brokerName": Cluster::GROUP, "queueId": id}));
    let body = json!({"consumerGroup": "billing", "clientId": client_id, "mqSet": Vec::from_iter(queues)});
    Frame::request(code).with_body(body.to_string())
}

fn fields(record: &Record) -> BTreeMap<String, Value> {
    let own = [
        ("queue", json!(record.queue_id)),
        ("offset", json!(record.queue_offset)),
        ("position", json!(record.position)),
        ("flag", json!(record.flag)),
        ("sys_flag", json!(record.sys_flag)),
        ("born_millis", json!(record.born_timestamp)),
        ("born_host", json!(record.born_host)),
        ("stored_millis", json!(record.store_timestamp)),
        ("retries", json!(record.reconsume_times)),
        ("half", json!(record.prepared_position)),
        ("body_crc", json!(record.body_crc)),
        ("body", json!(BASE64_STANDARD.encode(&record.body))),
    ];
    let properties = String::from_utf8_lossy(&record.properties);
    let properties = properties.split('\x02').filter_map(|pair| pair.split_once('\x01'));
    let properties = properties.map(|(name, value)| (format!("property {name}"), json!(value)));
    own.into_iter().map(|(name, value)| (name.to_owned(), value)).chain(properties).collect()
}

fn tar(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>, folder: &Path, archive: &Path) -> Vec<u8> {
    let output = Command::new("tar").arg("--file").arg(archive).arg("--directory").arg(folder).args(arguments).output();
    let output = output.expect("cannot run tar");
    assert!(output.status.success(), "tar has failed: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}
