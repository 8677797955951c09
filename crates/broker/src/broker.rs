//! What an edge holds of the broker: the parts that serve clients.
//!
//! Each public method of a part that shows or changes anything of a topic, a consumer group or the cluster takes a
//! caller, and asks the guard first. One that takes only a session touches nothing but that connection's own state.

use std::sync::Arc;

use ferrymq_model::Timestamp;
use tokio::sync::watch;

use crate::{
    Clients, ConsumerGroups, Latencies, Leases, Locks, Log, Lookup, Offsets, Producers, Pulls, Relay, Result, Retries,
    Statistics, Topics, Transactions,
};

pub struct Broker {
    pub producers: Arc<Producers>,
    pub transactions: Arc<Transactions>,
    pub pulls: Arc<Pulls>,
    pub leases: Arc<Leases>,
    pub retries: Arc<Retries>,
    pub offsets: Arc<Offsets>,
    pub locks: Locks,
    pub clients: Arc<Clients>,
    pub relay: Relay,
    pub topics: Arc<Topics>,
    pub consumer_groups: Arc<ConsumerGroups>,
    pub lookup: Arc<Lookup>,
    pub statistics: Statistics,
    /// The edges record here how long their answers take.
    pub latencies: Latencies,
    pub(crate) log: Arc<Log>,
}

impl Broker {
    pub fn cluster(&self) -> &str {
        self.log.cluster()
    }

    /// The broker group's name.
    pub fn name(&self) -> &str {
        self.log.name()
    }

    /// The time that the next entry will have.
    pub fn now(&self) -> Timestamp {
        self.log.now()
    }

    /// Whether the node is in touch with a majority, is up to date, and has its built-in topics and consumer groups.
    pub fn is_ready(&self) -> bool {
        self.log.is_ready()
    }

    pub fn readiness(&self) -> watch::Receiver<bool> {
        self.log.readiness()
    }

    /// Returns once this node is ready and has applied everything that was committed before the call.
    pub async fn catch_up(&self) -> Result<()> {
        self.log.catch_up().await
    }
}
