//! Bodies that list queues.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{JsonBody, loose};

/// All committed offsets of a stock broker: the answer to `GET_ALL_CONSUMER_OFFSET`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConsumerOffsets {
    /// The offsets are keyed by `topic@consumer group`, and then by queue id.
    pub offset_table: BTreeMap<String, BTreeMap<i32, i64>>,
}

impl JsonBody for ConsumerOffsets {
    const NAME: &'static str = "table of consumer offsets";
    const VALUES_MAX: usize = 2_000_000;
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct MessageQueue {
    #[serde(deserialize_with = "loose::text")]
    pub broker_name: String,
    #[serde(deserialize_with = "loose::integer")]
    pub queue_id: u32,
    #[serde(deserialize_with = "loose::text")]
    pub topic: String,
}

/// The body of `LOCK_BATCH_MQ` and of `UNLOCK_BATCH_MQ`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct LockRequest {
    #[serde(deserialize_with = "loose::text")]
    pub consumer_group: String,
    #[serde(deserialize_with = "loose::text")]
    pub client_id: String,
    #[serde(deserialize_with = "loose::or_default")]
    pub mq_set: Vec<MessageQueue>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct LockedQueues {
    #[serde(rename = "lockOKMQSet", deserialize_with = "loose::or_default")]
    pub queues: Vec<MessageQueue>,
}

/// Writes a map whose keys are objects, as Java does. That is not valid JSON.
pub(super) fn by_queue(entries: &[(MessageQueue, impl Serialize)]) -> String {
    let entries = entries.iter().map(|(queue, it)| format!("{}:{}", serde_json::json!(queue), serde_json::json!(it)));
    format!("{{{}}}", Vec::from_iter(entries).join(","))
}

/// Where a reset has put each queue.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct OffsetTable(pub Vec<(MessageQueue, u64)>);

impl OffsetTable {
    /// Writes the form that Java and Go read.
    pub fn encode(&self) -> Bytes {
        format!(r#"{{"offsetTable":{}}}"#, by_queue(&self.0)).into()
    }

    /// Writes the form that C++ reads.
    pub fn encode_as_list(&self) -> Bytes {
        let entries = self.0.iter().map(|(queue, offset)| {
            let mut entry = serde_json::json!(queue);
            entry["offset"] = (*offset).into();
            entry
        });
        serde_json::json!({ "offsetTable": Vec::from_iter(entries) }).to_string().into()
    }
}
