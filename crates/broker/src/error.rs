//! The ways in which a request to the broker fails. Each edge maps them to its own codes, and none may report an
//! unknown outcome as a refusal.

use std::time::Duration;

use ferrymq_access::{AccessError, Denied};
use ferrymq_model::limits::OverLimit;
use ferrymq_model::names::InvalidName;
use ferrymq_model::{InvalidFilter, Position};
use ferrymq_raft::{NoMajority, NodeId, ProposeError};
use ferrymq_state::Refusal;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

/// The wait for the end of work that has already begun.
pub trait Deferred<T>: Future<Output = Result<T>> + Send {}

impl<T, F: Future<Output = Result<T>> + Send> Deferred<T> for F {}

/// Why a request has failed. Only after [`ProposeError::Unknown`] may it have taken effect.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Denied(#[from] Denied),
    /// A limit or a quota stands in the way for now.
    #[error("{0}")]
    Busy(String),
    #[error(transparent)]
    InvalidName(#[from] InvalidName),
    #[error(transparent)]
    InvalidFilter(#[from] InvalidFilter),
    #[error("{0}")]
    IllegalMessage(String),
    #[error("{0}")]
    InvalidArgument(String),
    /// The topic does not take messages of this type.
    #[error("{0}")]
    WrongMessageType(String),
    #[error("topic {0} is reserved for the broker, and takes no sends")]
    Reserved(String),
    #[error("the permissions of topic {0} do not allow reading")]
    NotReadable(String),
    #[error("the settings of consumer group {consumer_group} do not allow {what}")]
    NotAllowed { consumer_group: String, what: &'static str },
    #[error("no heartbeat has brought the subscription of consumer group {consumer_group} to {topic} yet")]
    NoSubscription { consumer_group: String, topic: String },
    #[error("the subscription of consumer group {consumer_group} to {topic} is older than the one in the request")]
    StaleSubscription { consumer_group: String, topic: String },
    #[error("there is no message at position {0}")]
    NoSuchMessage(Position),
    #[error("the invisible time is {time:?}; use from {least:?} to {} h", most.as_secs() / 3600)]
    InvisibleTime { time: Duration, least: Duration, most: Duration },
    #[error("the receipt is void: its message has been delivered again or settled, or the group's offset was reset")]
    StaleReceipt,
    #[error(
        "the disk of node {0} is full, so this broker group takes no new messages; \
         sends resume by themselves once it has room"
    )]
    DiskFull(NodeId),
    #[error("this request needs command level {needed}, and the group is at level {level}; upgrade every member first")]
    Level { needed: u32, level: u32 },
    #[error(transparent)]
    Refused(#[from] Refusal),
    #[error(transparent)]
    NoMajority(#[from] NoMajority),
    #[error(transparent)]
    Propose(#[from] ProposeError),
    /// This node cannot read its disk. Another node may not have that fault.
    #[error("this node cannot read its data: {0}")]
    Storage(String),
    /// This node's index is damaged, and has to be rebuilt.
    #[error("this node cannot read its data: {0}")]
    DamagedIndex(String),
    #[error("what was being read has just expired or been deleted; ask again")]
    Overtaken,
}

impl Error {
    pub(crate) fn illegal_message(cause: impl ToString) -> Self {
        Self::IllegalMessage(cause.to_string())
    }
}

impl From<OverLimit> for Error {
    fn from(cause: OverLimit) -> Self {
        Self::InvalidArgument(cause.to_string())
    }
}

impl From<AccessError> for Error {
    fn from(error: AccessError) -> Self {
        match error {
            AccessError::Denied(cause) => Self::Denied(cause),
            AccessError::InvalidName(cause) => Self::InvalidName(cause),
            AccessError::OverQuota(cause) => Self::Busy(cause),
        }
    }
}

impl From<ferrymq_state::Error> for Error {
    fn from(error: ferrymq_state::Error) -> Self {
        match error {
            ferrymq_state::Error::Overtaken => Self::Overtaken,
            _ if error.is_damage() => Self::DamagedIndex(error.to_string()),
            _ => Self::Storage(error.to_string()),
        }
    }
}
