//! Asks the other brokers who reads a topic before it is created here. Such a consumer group is owed all messages here
//! from the first on, even while it is down.

use ferrymq_model::{Timestamp, names};
use ferrymq_state::{GUARDED_LEVEL, pb};
use futures::future::BoxFuture;

use super::Topics;

/// The most readers in the command that creates a topic. Any others are introduced afterwards.
const FIRST_READERS_MAX: usize = 1024;

/// The cluster's other broker groups and stock brokers.
pub trait OtherBrokers: Send + Sync {
    /// Returns each consumer group that reads the topic on a broker that answers in time, and since when.
    fn readers<'a>(&'a self, topic: &'a str) -> BoxFuture<'a, Vec<(String, Timestamp)>>;
}

impl Topics {
    /// Returns the readers for the command that creates the topic, so that none of them can miss its first messages.
    pub(crate) async fn first_readers(&self, topic: &str) -> Vec<pb::introduce::Reader> {
        let is_new = self.log.catalog().find_topic(topic).is_none() && self.log.replica.level() >= GUARDED_LEVEL;
        let Some(others) = self.other_brokers.get().filter(|_| is_new) else { return Vec::new() };
        others.readers(topic).await.iter().filter_map(valid_reader).take(FIRST_READERS_MAX).collect()
    }
}

/// Leaves out a name that a stock broker has told of, but that no consumer group can have here.
pub(crate) fn valid_reader((group, since): &(String, Timestamp)) -> Option<pb::introduce::Reader> {
    names::check_consumer_group(group).ok()?;
    Some(pb::introduce::Reader { consumer_group: group.clone(), since_millis: since.0 })
}
