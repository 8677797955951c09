//! Counts the parked messages that may still be delivered, for their quota. Recalled ones and those of deleted
//! topics do not count.

use std::collections::BTreeMap;

use crate::apply::Apply;
use crate::keys::{Key, Table};
use crate::store::Store;
use crate::{Error, State, TopicId, pb};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Waiting {
    Timer,
    Half,
}

#[derive(Default)]
pub(crate) struct Tallies {
    /// Only those that have something parked.
    topics: BTreeMap<TopicId, pb::Tally>,
    total: pb::Tally,
}

fn tally_key(topic: TopicId) -> Key {
    Table::Tallies.key().u64(topic.0)
}

impl Tallies {
    pub fn load(store: &Store) -> Result<Self, Error> {
        let mut tallies = Self::default();
        for item in store.records(Table::Tallies.key()) {
            let (key, tally) = item?;
            let topic = TopicId(key.u64_at(0).ok_or(Error::Damaged("a topic's id is cut short"))?);
            tallies.change(topic, tally, u64::saturating_add);
        }
        Ok(tallies)
    }

    fn change(&mut self, topic: TopicId, by: pb::Tally, combine: fn(u64, u64) -> u64) {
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

impl Apply<'_> {
    pub fn count_in(&mut self, waiting: Waiting, message: &pb::Parked) {
        self.tally(waiting, message, u64::saturating_add);
    }

    pub fn count_out(&mut self, waiting: Waiting, message: &pb::Parked) {
        self.tally(waiting, message, u64::saturating_sub);
    }

    fn tally(&mut self, waiting: Waiting, message: &pb::Parked, combine: fn(u64, u64) -> u64) {
        let (topic, len) = (TopicId(message.topic), message.location.unwrap_or_default().len.into());
        if self.state.catalog().topic_by_id(topic).is_some() {
            let (timers, halves) = ((waiting == Waiting::Timer).into(), (waiting == Waiting::Half).into());
            self.state.tallies.write().change(topic, pb::Tally { timers, halves, len }, combine);
            self.tallied.insert(topic);
        }
    }

    pub fn drop_tally(&mut self, topic: TopicId) {
        let mut tallies = self.state.tallies.write();
        if let Some(&all) = tallies.topics.get(&topic) {
            tallies.change(topic, all, u64::saturating_sub);
            self.tallied.insert(topic);
        }
    }

    pub fn store_tallies(&self) {
        for &topic in &self.tallied {
            let tally = self.state.tallies.read().topics.get(&topic).copied();
            match tally {
                Some(tally) => self.store.put(tally_key(topic), &tally),
                None => self.store.delete(tally_key(topic)),
            }
        }
    }
}

impl State {
    pub fn parked(&self) -> pb::Tally {
        self.tallies.read().total
    }
}
