//! The counts and sizes of the pending messages, by topic and in total.

use std::collections::BTreeMap;

use crate::keys::Table;
use crate::store::Store;
use crate::{Error, TopicId, pb};

#[derive(Default)]
pub(crate) struct Tallies {
    /// The tallies of the topics that have a pending message, and of no others.
    pub topics: BTreeMap<TopicId, pb::Tally>,
    /// The sum of `topics`.
    pub total: pb::Tally,
    /// The number of timers that were set since the state was loaded. It is not stored, and only serves the metrics.
    pub timers_set: u64,
    /// The number of timers that there were when the state was loaded.
    pub timers_loaded: u64,
}

impl Tallies {
    pub fn load(store: &Store) -> Result<Self, Error> {
        let mut tallies = Self::default();
        for item in store.records(Table::Tallies.key()) {
            let (key, tally) = item?;
            let topic = TopicId(key.u64_at(0).ok_or(Error::Damaged("a topic's id is cut short"))?);
            tallies.change(topic, tally, u64::saturating_add);
        }
        tallies.timers_loaded = tallies.total.timers;
        Ok(tallies)
    }

    pub fn change(&mut self, topic: TopicId, by: pb::Tally, combine: fn(u64, u64) -> u64) {
        for tally in [self.topics.entry(topic).or_default(), &mut self.total] {
            tally.timers = combine(tally.timers, by.timers);
            tally.halves = combine(tally.halves, by.halves);
            tally.len = combine(tally.len, by.len);
        }
        if self.topics[&topic] == pb::Tally::default() {
            self.topics.remove(&topic);
        }
    }
}
