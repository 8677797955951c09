//! Consumption by lease: gRPC's receive and remoting's pop.
//!
//! Apply reads no message, and filters need them. So a node reads and chooses, and apply grants what is still free.

mod lite;
mod receive;
mod receive_lock;
mod renew;
mod scan;
mod settle;

use std::sync::Arc;
use std::time::Duration;

use ferrymq_access::{Caller, Guard};
use ferrymq_model::{FilterKind, names};
use ferrymq_state::{Topic, pb};

pub(crate) use self::lite::IDLE_MAX as SUBSCRIBER_IDLE_MAX;
pub use self::receive::{Leased, Unsent};
pub(crate) use self::receive_lock::ReceiveLocks;
use crate::filters::Filters;
use crate::pacing::Pacer;
use crate::session::SessionTable;
use crate::statistics::Counters;
use crate::{ConsumerGroups, Error, Log, Options, Result};

const INVISIBLE_MAX: Duration = Duration::from_hours(12);

#[derive(Clone, Debug)]
pub struct Receive {
    pub consumer_group: String,
    pub topic: Arc<str>,
    /// The client whose lite topics are meant, if the topic has those. With `None` the topic is read as a whole.
    pub client_id: Option<String>,
    pub filter: (FilterKind, String),
    /// The most messages to lease. A limit of zero counts as one.
    pub messages_max: usize,
    /// How long the leases last. With `None` this node renews them for as long as the session is open.
    pub invisible: Option<Duration>,
    /// Whether the consumer changes the invisible time only to report a failure.
    pub pushed: bool,
    /// Whether the messages of a queue that name no message group are leased in order too.
    pub ordered: bool,
    /// Whether a new consumer group starts at the oldest message, even if the topic is not young.
    pub from_oldest: bool,
    /// An id for the receive. A client that repeats it after a lost answer gets the same messages.
    pub attempt_id: Option<String>,
    pub wait: Duration,
}

/// The names of the consumer group and of the topic that a request about leases is for.
type Subject<'a> = (&'a str, &'a str);

/// The part that serves receives and pops, and takes what consumers do with their receipts.
pub struct Leases {
    pub(crate) log: Arc<Log>,
    pub(crate) guard: Arc<Guard>,
    pub(crate) options: Arc<Options>,
    pub(crate) groups: Arc<ConsumerGroups>,
    pub(crate) filters: Arc<Filters>,
    pub(crate) pacer: Arc<Pacer>,
    pub(crate) sessions: Arc<SessionTable>,
    pub(crate) counters: Arc<Counters>,
    pub(crate) receive_locks: ReceiveLocks,
}

impl Leases {
    /// Checks the caller, and returns the key of the leases. They are kept by consumer group and topic, so a receipt is
    /// void with any but its own.
    async fn group_topic(&self, caller: &Caller, subject: Subject<'_>) -> Result<(pb::GroupTopic, Topic)> {
        let (consumer_group, topic) = subject;
        names::check_consumer_group(consumer_group)?;
        names::check_topic(topic)?;
        self.guard.check_consumer(caller, consumer_group, topic)?;
        let topic = self.log.confirmed(|| async { Ok(self.log.catalog().topic(topic)?) }).await?;
        Ok((pb::GroupTopic { consumer_group: consumer_group.to_owned(), topic: topic.id.0 }, topic))
    }
}

/// Whether a push consumer whose leases are renewed gets one message from each receive. The order of leases does not
/// depend on that.
pub fn is_one_at_a_time(is_group_ordered: bool, topic: pb::MessageType) -> bool {
    is_group_ordered || topic == pb::MessageType::Fifo
}

pub(super) fn check_invisible(time: Duration, least: Duration) -> Result<()> {
    match (least..=INVISIBLE_MAX).contains(&time) {
        true => Ok(()),
        false => Err(Error::InvisibleTime { time, least, most: INVISIBLE_MAX }),
    }
}
