//! The JSON that travels in frame bodies.

mod config;
mod heartbeat;
mod loose;
mod pop;
mod queue;
mod registration;
mod route;

use std::borrow::Cow;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

pub use config::{
    ConsumerGroupConfig, ConsumerGroupConfigs, RetryGrowth, RetryKind, RetryList, RetryPolicy, TopicConfig,
};
pub use heartbeat::{
    ConsumeFrom, ConsumeType, ConsumerData, Heartbeat, MessageModel, ProducerData, SubscriptionCheck, SubscriptionData,
};
pub use pop::{AckBatch, AckRange, AssignedQueue, Assignment, AssignmentQuery, Assignments, ConsumeMode, ModeChange};
pub use queue::{LockRequest, LockedQueues, MessageQueue, OffsetTable};
pub use registration::{BrokerTopics, DataVersion, RegistrationError};
pub use route::{BrokerData, ClusterInfo, KeyValues, MASTER_ID, QueueData, TopicList, TopicRoute};

#[derive(Debug, thiserror::Error)]
#[error("the body is not a valid {what}: {cause}")]
pub struct BodyError {
    what: &'static str,
    cause: serde_json::Error,
}

/// A type that is the whole body of some request or response.
pub trait JsonBody: Serialize + DeserializeOwned {
    /// What an error calls it.
    const NAME: &'static str;

    /// Compact, with integer keys quoted: the one form that the Java, Go and C++ clients all read.
    fn encode(&self) -> Bytes {
        serde_json::to_vec(self).expect("bodies have only text and integers as keys").into()
    }

    /// Also reads the bare integer keys that Java writes.
    fn decode(body: &[u8]) -> Result<Self, BodyError> {
        serde_json::from_slice(&quote_integer_keys(body)).map_err(|cause| BodyError { what: Self::NAME, cause })
    }
}

/// The members of a consumer group: the answer to `GET_CONSUMER_LIST_BY_GROUP`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConsumerIdList {
    #[serde(deserialize_with = "loose::or_default")]
    pub consumer_id_list: Vec<String>,
}

impl JsonBody for ConsumerIdList {
    const NAME: &'static str = "consumer list";
}

/// Turns `{0:"a"}` into `{"0":"a"}`.
fn quote_integer_keys(json: &[u8]) -> Cow<'_, [u8]> {
    let mut quoted = Vec::new();
    let (mut copied, mut at, mut in_string) = (0, 0, false);
    while let Some(&byte) = json.get(at) {
        let start = at;
        at += 1;
        match byte {
            b'"' => in_string = !in_string,
            b'\\' if in_string => at += 1,
            b'-' | b'0'..=b'9' if !in_string => {
                at += json[at..].iter().take_while(|byte| byte.is_ascii_digit()).count();
                if json[at..].trim_ascii_start().starts_with(b":") {
                    for part in [&json[copied..start], b"\"", &json[start..at], b"\""] {
                        quoted.extend_from_slice(part);
                    }
                    copied = at;
                }
            }
            _ => {}
        }
    }
    if copied == 0 {
        return Cow::Borrowed(json);
    }
    quoted.extend_from_slice(&json[copied..]);
    Cow::Owned(quoted)
}
