//! What the clients asked and were told.

use std::collections::BTreeMap;
use std::ops::Range;

use ferrymq_model::QueueId;

/// The events of a run are numbered in the order in which they happen.
pub type Moment = u64;
/// A message's index in the list of sends. Its body starts with that number.
pub type MessageId = usize;
/// A queue, and an offset in it.
pub type Slot = (QueueId, u64);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Outcome {
    #[default]
    Unknown,
    Done(Moment),
    Refused,
}

impl Outcome {
    pub fn done_at(self) -> Option<Moment> {
        if let Self::Done(at) = self { Some(at) } else { None }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Plain,
    /// `due` is a true time. A relative delay counts from the leader's stamp instead.
    Timer {
        due: u64,
        is_relative: bool,
    },
    Half {
        commit: bool,
    },
}

#[derive(Clone, Debug, Default)]
pub struct Send {
    pub kind: Kind,
    pub queue: QueueId,
    /// Tells one instance of a node from all others.
    pub connection: u64,
    pub began: Moment,
    pub outcome: Outcome,
    /// This comes from the receipt, as `due` does.
    pub offset: Option<u64>,
    pub due: Option<u64>,
    /// This is set only for a timer.
    pub recall: Option<Outcome>,
    /// When a producer first gave its decision on a half.
    pub decided: Option<Moment>,
    /// The other decision was accepted too.
    pub is_overruled: bool,
}

/// A message as a consumer got it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sighting {
    /// `None` if nobody has sent such a body.
    pub id: Option<MessageId>,
    pub slot: Slot,
    pub position: u64,
    pub stored: u64,
    pub at: Moment,
    /// The true time at which the consumer got it.
    pub millis: u64,
}

/// An answer that the product gives after a barrier.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bounds {
    pub queue: QueueId,
    pub start: u64,
    pub end: u64,
    pub began: Moment,
    pub ended: Moment,
    /// The true time at which the read ended.
    pub millis: u64,
}

/// A commit or a query of the one consumer offset. Each commit has its own value, and none is zero.
#[derive(Clone, Copy, Debug, Default)]
pub struct OffsetCall {
    pub is_commit: bool,
    pub value: u64,
    pub began: Moment,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, Default)]
pub struct History {
    pub moment: Moment,
    pub sends: Vec<Send>,
    pub sightings: Vec<Sighting>,
    pub bounds: Vec<Bounds>,
    pub offset_calls: Vec<OffsetCall>,
    /// Each lease, with the time at which its receive began.
    pub leases: Vec<(Slot, Moment)>,
    /// When each ack was first confirmed.
    pub acks: BTreeMap<Slot, Moment>,
    pub retention_millis: u64,
    /// Whether only consumed messages expire at that age, as they do by default.
    pub keeps_unconsumed: bool,
    /// Whether room may have been made, from what is old or consumed.
    pub was_short_of_room: bool,
    /// When all nodes were down for long, in true time.
    pub stops: Vec<Range<u64>>,
    /// Whether any node's clock has been wrong.
    pub has_skew: bool,
}

impl History {
    pub fn next_moment(&mut self) -> Moment {
        self.moment += 1;
        self.moment
    }

    pub fn acknowledged(&self) -> usize {
        self.sends.iter().filter(|send| send.outcome.done_at().is_some()).count()
    }
}
