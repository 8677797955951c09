//! How an operator names an offset in each queue, for a seek or to start browsing.

use std::fmt;

use ferrymq_broker::Error;
use ferrymq_model::{QueueOffset, Timestamp};
use ferrymq_proto::admin as pb;
use ferrymq_state::{Queue, State};
use tonic::Status;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetSpec {
    Offset(QueueOffset),
    BeforeEnd(u64),
    Time(Timestamp),
}

impl OffsetSpec {
    const START: Self = Self::Time(Timestamp(0));
    pub const END: Self = Self::BeforeEnd(0);

    pub fn read(given: Option<pb::OffsetSpec>) -> Result<Self, Status> {
        let pb::OffsetSpec { offset, before_end, time_millis } = given.unwrap_or_default();
        match (offset, before_end, time_millis) {
            (None, None, None) => Ok(Self::START),
            (Some(offset), None, None) => Ok(Self::Offset(QueueOffset(offset))),
            (None, Some(count), None) => Ok(Self::BeforeEnd(count)),
            (None, None, Some(time)) => Ok(Self::Time(Timestamp(time))),
            _ => Err(Status::invalid_argument("a place has at most one of offset, before_end and time_millis")),
        }
    }

    /// An offset outside the queue resolves to the queue's nearer end.
    pub fn resolve(self, state: &State, queue: Queue) -> Result<QueueOffset, Error> {
        let bounds = state.bounds(queue)?;
        let offset = match self {
            Self::Offset(offset) => offset,
            Self::BeforeEnd(count) => QueueOffset(bounds.end.0.saturating_sub(count)),
            Self::START => bounds.start,
            Self::Time(time) => return Ok(state.search(queue, time)?),
        };
        Ok(offset.clamp(bounds.start, bounds.end))
    }
}

impl fmt::Display for OffsetSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Offset(QueueOffset(offset)) => write!(f, "offset {offset}"),
            Self::END => f.write_str("the end"),
            Self::BeforeEnd(count) => write!(f, "{count} before the end"),
            Self::Time(Timestamp(millis)) => write!(f, "the time {millis} ms"),
        }
    }
}
