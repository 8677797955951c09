//! Builds remoting requests, with every field that a stock broker requires. [`Frame::with`] changes or adds a field.

use std::fmt::Display;
use std::time::{Duration, UNIX_EPOCH};

use ferrymq_model::Permissions;
use ferrymq_model::names::TEMPLATE_TOPIC;
use ferrymq_wire::{Frame, request, response};

/// The `sysFlag` of a send that is the half message of a transaction.
pub const HALF: i32 = 4;
/// The codes beside success with which a pull says where to go on.
pub const PULL_CODES: &[i32] =
    &[response::PULL_NOT_FOUND, response::PULL_RETRY_IMMEDIATELY, response::PULL_OFFSET_MOVED];

/// The bits of a pull's `sysFlag`.
const MAY_WAIT: i32 = 2;
const HAS_EXPRESSION: i32 = 4;
/// The values of `commitOrRollback`.
const COMMIT: i32 = 8;
const ROLLBACK: i32 = 12;

/// One queue of a topic, as a producer group or a consumer group addresses it.
#[derive(Clone, Copy)]
pub struct Queue<'a> {
    pub group: &'a str,
    pub topic: &'a str,
    pub id: u32,
}

impl Queue<'_> {
    /// Returns a request that only names the queue, which is all that `GET_MIN_OFFSET` and `GET_MAX_OFFSET` need.
    pub fn request(self, code: i32) -> Frame {
        Frame::request(code).with("consumerGroup", self.group).with("topic", self.topic).with("queueId", self.id)
    }

    /// Returns a send as the Go client writes it, without a body.
    pub fn send(self) -> Frame {
        Frame::request(request::SEND_MESSAGE)
            .with("producerGroup", self.group)
            .with("topic", self.topic)
            .with("defaultTopic", TEMPLATE_TOPIC)
            .with("defaultTopicQueueNums", 4)
            .with("queueId", self.id)
            .with("sysFlag", 0)
            .with("bornTimestamp", UNIX_EPOCH.elapsed().unwrap_or_default().as_millis())
            .with("flag", 0)
            .with("properties", "")
    }

    /// Returns a pull of every tag. At the end of the queue, the broker parks it for at most `wait`.
    pub fn pull(self, offset: u64, messages_max: u32, wait: Duration) -> Frame {
        self.request(request::PULL_MESSAGE)
            .with("queueOffset", offset)
            .with("maxMsgNums", messages_max)
            .with("sysFlag", HAS_EXPRESSION | if wait.is_zero() { 0 } else { MAY_WAIT })
            .with("commitOffset", 0)
            .with("suspendTimeoutMillis", wait.as_millis())
            .with("subscription", "*")
            .with("subVersion", 0)
            .with("expressionType", "TAG")
    }

    pub fn commit_offset(self, offset: u64) -> Frame {
        self.request(request::UPDATE_CONSUMER_OFFSET).with("commitOffset", offset)
    }

    /// Returns a query for the group's committed offset. Its answer is `QUERY_NOT_FOUND` if there is none.
    pub fn query_offset(self) -> Frame {
        self.request(request::QUERY_CONSUMER_OFFSET).with("setZeroIfNotFound", false)
    }
}

/// Returns a request that creates a topic, or sets the number of its queues.
pub fn create_topic(topic: &str, queues: u32) -> Frame {
    Frame::request(request::UPDATE_AND_CREATE_TOPIC)
        .with("topic", topic)
        .with("defaultTopic", TEMPLATE_TOPIC)
        .with("readQueueNums", queues)
        .with("writeQueueNums", queues)
        .with("perm", Permissions::READ_WRITE.0)
        .with("topicFilterType", "SINGLE_TAG")
        .with("topicSysFlag", 0)
        .with("order", false)
}

/// Returns the commit or the rollback of the half message at `position`. A stock broker needs further fields.
pub fn end_transaction(producer_group: &str, position: impl Display, is_commit: bool) -> Frame {
    Frame::request(request::END_TRANSACTION)
        .with("producerGroup", producer_group)
        .with("commitLogOffset", position)
        .with("commitOrRollback", if is_commit { COMMIT } else { ROLLBACK })
}
