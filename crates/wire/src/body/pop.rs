//! The bodies of consumers that leave their assignments to the broker, and may pop.

use serde::{Deserialize, Serialize};

use super::{MessageModel, loose};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum ConsumeMode {
    #[default]
    Pull,
    Pop,
}

/// The body of `SET_MESSAGE_REQUEST_MODE`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ModeChange {
    pub topic: String,
    pub consumer_group: String,
    pub mode: ConsumeMode,
}

/// The body of `QUERY_ASSIGNMENT`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AssignmentQuery {
    pub topic: String,
    pub consumer_group: String,
    pub client_id: String,
    #[serde(deserialize_with = "loose::text")]
    pub strategy_name: String,
    pub message_model: MessageModel,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Assignments {
    pub message_queue_assignments: Vec<Assignment>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Assignment {
    pub message_queue: AssignedQueue,
    pub mode: ConsumeMode,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AssignedQueue {
    pub broker_name: String,
    /// The value -1 stands for all queues.
    pub queue_id: i32,
    pub topic: String,
}

/// The body of `BATCH_ACK_MESSAGE`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AckBatch {
    pub acks: Vec<AckRange>,
}

/// Acks of what one pop has brought from one queue.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct AckRange {
    #[serde(rename = "c")]
    pub consumer_group: String,
    #[serde(rename = "t")]
    pub topic: String,
    #[serde(rename = "q")]
    pub queue_id: u32,
    #[serde(rename = "rq")]
    pub revive_queue_id: u32,
    #[serde(rename = "so")]
    pub start_offset: u64,
    /// A little-endian bit set in Base64, whose first bit stands for `start_offset`.
    #[serde(rename = "b")]
    pub bits: String,
}
