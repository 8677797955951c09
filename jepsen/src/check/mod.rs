//! Finds anomalies in a history. The checkers are pure, and assume no more than what is promised to clients.

mod applications;
mod index;
mod leases;
mod locks;
mod log;
mod offsets;
mod pending;
#[cfg(test)]
mod tests;
mod topics;
mod whole;

use std::fmt;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

pub use self::applications::{applications, outstanding};
use self::index::Index;
pub use self::whole::{effort, elections, longest_pause, pauses, replicas};
use crate::fault::Fault;
use crate::history::{Event, Micros, Op};
use crate::names::Id;
use crate::spelling::spell;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    LostWrite,
    Unseen,
    InconsistentOffset,
    Duplicate,
    AbortedRead,
    GarbageRead,
    Skip,
    StepBack,
    SendOrder,
    StaleEnd,
    MinorityWrite,
    EarlyTimer,
    TimerFiredTwice,
    RecalledDelivered,
    TwoOutcomes,
    UndecidedRead,
    OffsetWentBack,
    TwoOwners,
    LockLost,
    DeliveryAfterAck,
    TwoLeases,
    OutOfOrder,
    TooManyAttempts,
    Unsettled,
    DeadLetterMissing,
    DeadLetterDoubled,
    EarlyDeadLetter,
    LostTopic,
    Missed,
    Unwanted,
    ConsumerStopped,
    LagTooLow,
    LagTooHigh,
    ReplicasDiffer,
    NoRecovery,
    Crash,
    LongPause,
    TooManyElections,
    TooFewOperations,
    NoFault,
}

impl Kind {
    /// Whether consumers that go on could still make it go away.
    pub fn may_pass(self) -> bool {
        matches!(self, Self::Unseen | Self::Unsettled | Self::DeadLetterMissing)
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        spell(self, out)
    }
}

#[derive(Clone, Debug)]
pub struct Anomaly {
    pub kind: Kind,
    pub summary: String,
    /// The few operations that cannot all be right.
    pub evidence: Vec<Op>,
}

impl Anomaly {
    pub fn new(kind: Kind, summary: impl ToString) -> Self {
        Self { kind, summary: summary.to_string(), evidence: Vec::new() }
    }
}

/// What a workload is owed beyond the rules that always hold.
#[derive(Clone, Copy, Debug, Default)]
pub struct Guarantees {
    /// A message is stored once, however often it is sent.
    pub deduplicates: bool,
    /// A stock consumer gets every message.
    pub delivers: bool,
    /// Every message is acked, or becomes a dead letter.
    pub leases: bool,
    pub attempts_max: Option<u32>,
    /// Some nodes have wrong clocks. A timer may then be early by what counts as agreement between clocks, and the
    /// group's time may stand still and then leap, which shortens a lease.
    pub has_wrong_clocks: bool,
}

#[derive(Default)]
struct Findings(Vec<Anomaly>);

impl Findings {
    fn add(&mut self, kind: Kind, summary: String, evidence: &[&Op]) {
        self.0.push(Anomaly { kind, summary, evidence: evidence.iter().map(|&op| op.clone()).collect() });
    }

    /// Adds an anomaly about one message, and leaves the other messages out of its evidence.
    fn about(&mut self, id: Id, kind: Kind, summary: impl fmt::Display, evidence: &[&Op]) {
        self.add(kind, format!("message {id} {summary}"), evidence);
        for op in &mut self.0.last_mut().expect("one was added").evidence {
            match &mut op.event {
                Event::Read { messages, .. } if messages.iter().any(|seen| seen.id == Some(id)) => {
                    messages.retain(|seen| seen.id == Some(id));
                }
                Event::Read { messages, .. } => messages.truncate(1),
                Event::Receive { leases, .. } => leases.retain(|leased| leased.id == Some(id)),
                _ => {}
            }
        }
    }
}

/// `ops` are in the order of their starts.
pub fn history(ops: &[Op], faults: &[Fault], guarantees: Guarantees) -> Vec<Anomaly> {
    let mut found = Findings::default();
    let index = Index::of(ops, &mut found);
    log::check(ops, &index, guarantees, &mut found);
    pending::check(&index, guarantees, &mut found);
    leases::check(&index, guarantees, &mut found);
    offsets::check(ops, &mut found);
    locks::check(ops, &mut found);
    [found.0, cluster(ops, faults)].concat()
}

/// The part of [`history`] that holds beside every workload.
pub fn cluster(ops: &[Op], faults: &[Fault]) -> Vec<Anomaly> {
    let mut found = Findings::default();
    topics::check(ops, &mut found);
    whole::check_minorities(ops, faults, &mut found);
    found.0
}

/// Values that each became true at some time. It finds the greatest that was true before a given moment.
struct Highest<'a>(Vec<(Micros, u64, &'a Op)>);

impl<'a> Highest<'a> {
    /// Each value is true from its operation's end.
    fn of(values: impl IntoIterator<Item = (u64, &'a Op)>) -> Self {
        let mut values = Vec::from_iter(values.into_iter().map(|(value, op)| (op.end, value, op)));
        values.sort_by_key(|&(time, ..)| time);
        values.dedup_by(|later, earlier| later.1 <= earlier.1);
        Self(values)
    }

    fn before(&self, time: Micros) -> Option<(u64, &'a Op)> {
        self.0[..self.0.partition_point(|&(end, ..)| end < time)].last().map(|&(_, value, op)| (value, op))
    }
}
