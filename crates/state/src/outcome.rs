//! What apply answers to the proposer of a command. Every replica reaches the same outcome.

use std::ops::Range;

use ferrymq_model::{Position, QueueId, QueueOffset, Timestamp};
use smallvec::SmallVec;

use crate::{Error, pb};

pub type Outcome = Result<Done, Refusal>;

/// The result of a command that was not refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Done {
    Nothing,
    Sent(Sent),
    /// The queues that the client holds after the command.
    Locked(Vec<pb::TopicQueue>),
    Reset(Vec<(QueueId, QueueOffset)>),
    Leased(Vec<Grant>),
    /// Whether each receipt was good.
    Honoured(Vec<bool>),
    Trimmed(Vec<Missed>),
    /// The command has taken effect in the entry at this index, and a job does the rest of its work.
    Begun(u64),
}

/// One lease that apply has granted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    pub receipt: pb::Receipt,
    /// The number of deliveries of the message, this one included.
    pub attempts: u32,
}

/// Messages that have expired before a consumer group consumed them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Missed {
    pub consumer_group: String,
    pub topic: String,
    pub count: u64,
}

/// Where the messages of a send were stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Sent {
    pub queue: QueueId,
    /// The offset of the first message. A pending message gets its offset only when it is released.
    pub offset: Option<QueueOffset>,
    /// The position of each message.
    pub positions: SmallVec<[Position; 2]>,
    /// The due time, if the messages are timers.
    pub due: Option<Timestamp>,
}

/// Why a command was refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("topic {0} does not exist")]
    NoSuchTopic(String),
    #[error("topic {topic} has no queue {queue}: it has {queues}, counted from 0")]
    NoSuchQueue { topic: String, queue: QueueId, queues: u32 },
    #[error("the permissions of topic {0} do not allow sends")]
    NotWritable(String),
    #[error("this broker group is read-only, and takes no new messages; send to another group")]
    ReadOnly,
    #[error(
        "timers and open transactions would take {len} bytes, and the limit, retention.parked_size, is {limit}; \
         there is room again as they fall due or end"
    )]
    PendingFull { len: u64, limit: u64 },
    #[error("consumer group {0} does not exist")]
    NoSuchConsumerGroup(String),
    #[error("an earlier seek or deletion of consumer group {0} is still being carried out; try again in a moment")]
    Unfinished(String),
    #[error("an earlier creation or deletion of topic {0} is still being carried out; try again in a moment")]
    TopicUnfinished(String),
    #[error("client {0} is not connected")]
    NotConnected(String),
    #[error("the offset was reset to {0}, and commits count again once a consumer has pulled from there")]
    Fenced(QueueOffset),
    #[error(
        "offset {0} may be from before the topic was created again or the broker group was restored, and would pass \
         over new messages; commit what a pull has returned, or reset the offset"
    )]
    Outdated(QueueOffset),
    #[error("offset {offset} is outside queue {queue}, which runs from {} to {}", bounds.start, bounds.end)]
    OutsideQueue { queue: QueueId, offset: QueueOffset, bounds: Range<QueueOffset> },
    #[error("the message was due at {due}, and it is now {now}: too late to recall it")]
    AlreadyDue { due: Timestamp, now: Timestamp },
    #[error("no delayed message matches the recall handle")]
    NoSuchTimer,
    #[error("no transaction is open at position {0}; the first decision stands")]
    NoSuchHalf(Position),
    #[error("the transaction at position {0} belongs to another producer group")]
    OtherProducerGroup(Position),
    #[error("the client would subscribe to {count} lite topics, and the limit is {limit}")]
    TooManyLiteTopics { count: usize, limit: u32 },
    #[error("the cluster's key-value config, users and quotas would take {len} bytes, and the limit is {limit}")]
    DocumentTooLarge { len: usize, limit: usize },
    #[error("the cluster-wide settings are changed in broker group {0}")]
    NotHome(String),
    #[error("the users or the quotas were changed by someone else at the same time")]
    AccessChanged,
    #[error(
        "{what} {name} is not created: there are {limit} already, which is the limit; \
         delete some, or see limits.names and limits.self_created_names"
    )]
    TooManyNames { what: &'static str, name: String, limit: u32 },
}

/// Why an apply returns early.
pub(crate) enum Stop {
    Refused(Refusal),
    Failed(Error),
}

impl From<Refusal> for Stop {
    fn from(refusal: Refusal) -> Self {
        Self::Refused(refusal)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

pub(crate) type Applied = Result<Done, Stop>;
