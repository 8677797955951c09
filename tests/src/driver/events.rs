//! What stock clients report.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// An error that a client raised.
#[derive(Clone, Debug, Deserialize)]
pub struct Failure {
    /// The response code, if the client kept it.
    pub code: Option<i32>,
    pub remark: Option<String>,
    pub text: String,
    /// This kind of client has no such feature.
    #[serde(default)]
    pub unsupported: bool,
}

/// The acknowledgement of one message.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct Sent {
    /// The message id, which is empty for the entries of a Go or C++ batch.
    pub msg_id: String,
    /// Absent from a Java transaction, and in C++.
    pub offset_msg_id: Option<String>,
    /// The broker name. C++ tells neither this nor the queue, so they are those that the message named, or else empty
    /// and 0.
    pub broker: String,
    pub queue: u32,
    pub offset: u64,
    pub transaction_id: Option<String>,
    pub recall_handle: Option<String>,
}

/// What became of one message of a load, or of one reply. A one-way send has neither `sent` nor `error`.
#[derive(Clone, Debug, Deserialize)]
pub struct Outcome {
    pub(crate) client: String,
    pub number: Option<u64>,
    pub started_ms: u64,
    pub micros: u64,
    pub sent: Option<Sent>,
    pub error: Option<Failure>,
}

/// The numbers of the messages that were acknowledged.
pub fn acknowledged(outcomes: &[Outcome]) -> Vec<u64> {
    outcomes.iter().filter(|outcome| outcome.sent.is_some()).filter_map(|outcome| outcome.number).collect()
}

/// A message as a client handed it to the application.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Delivery {
    /// The name of the client that received it.
    pub client: String,
    pub topic: String,
    pub broker: String,
    pub queue: u32,
    pub offset: u64,
    pub position: u64,
    pub msg_id: String,
    pub offset_msg_id: String,
    pub tag: Option<String>,
    pub keys: Vec<String>,
    pub properties: BTreeMap<String, String>,
    pub flag: i32,
    /// The number of a numbered message.
    pub number: Option<u64>,
    /// The body is the one that belongs to `number`.
    pub intact: bool,
    /// The body of a message without a number.
    pub text: Option<String>,
    pub size: usize,
    pub reconsume_times: u32,
    pub born_ms: u64,
    pub store_ms: u64,
    pub received_ms: u64,
    /// The listener asked for it to be delivered again.
    pub failed: bool,
    /// The number of the delivery, counted from 1. This field and those below come from the gRPC SDKs only.
    pub attempt: u32,
    pub message_group: Option<String>,
    pub lite_topic: Option<String>,
    pub priority: Option<u32>,
    /// The driver's name for a message that a simple consumer received.
    pub receipt: u64,
}

/// The numbers of numbered messages, in the order given and with any repeats.
pub fn numbers(deliveries: &[Delivery]) -> Vec<u64> {
    deliveries.iter().filter_map(|delivery| delivery.number).collect()
}

/// Works like [`numbers`], for a consumer that keeps no order.
pub fn sorted_numbers(deliveries: &[Delivery]) -> Vec<u64> {
    let mut numbers = numbers(deliveries);
    numbers.sort_unstable();
    numbers
}

/// The bodies of text messages, in the order given and with any repeats.
pub fn texts(deliveries: &[Delivery]) -> Vec<&str> {
    deliveries.iter().filter_map(|delivery| delivery.text.as_deref()).collect()
}

/// What a producer says of a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Commit,
    Rollback,
    Unknown,
}

/// A broker's question about a transaction, and the producer's answer.
#[derive(Clone, Debug, Deserialize)]
pub struct Check {
    pub message: Delivery,
    pub answer: Verdict,
}

/// The answer to a request message. A responder's text is `re:` and then the request's text or number.
#[derive(Clone, Debug, Deserialize)]
pub struct Response {
    pub text: String,
    #[serde(default)]
    pub properties: BTreeMap<String, String>,
}
