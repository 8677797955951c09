//! Counts the pending messages that may still be delivered, for their quota. Recalled ones and those of deleted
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
    /// Only those that have something pending.
    topics: BTreeMap<TopicId, pb::Tally>,
    total: pb::Tally,
    /// Since the state was loaded. It is not stored.
    timers_set: u64,
    timers_loaded: u64,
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
        tallies.timers_loaded = tallies.total.timers;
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
    pub fn count_in(&mut self, waiting: Waiting, message: &pb::Pending) {
        self.tally(Some(waiting), message, true);
    }

    pub fn count_out(&mut self, waiting: Waiting, message: &pb::Pending) {
        self.tally(Some(waiting), message, false);
    }

    /// Only the bytes can change: a carry sets no timer, and ends none.
    pub fn count_carry(&mut self, old: &pb::Pending, new: &pb::Pending) {
        self.tally(None, new, true);
        self.tally(None, old, false);
    }

    fn tally(&mut self, waiting: Option<Waiting>, message: &pb::Pending, is_new: bool) {
        let (topic, len) = (TopicId(message.topic), message.location.unwrap_or_default().len.into());
        if self.state.catalog().topic_by_id(topic).is_some() {
            let (timers, halves) = ((waiting == Some(Waiting::Timer)).into(), (waiting == Some(Waiting::Half)).into());
            let mut tallies = self.state.tallies.write();
            let combine = if is_new { u64::saturating_add } else { u64::saturating_sub };
            tallies.change(topic, pb::Tally { timers, halves, len }, combine);
            tallies.timers_set += if is_new { timers } else { 0 };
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
    pub fn pending(&self) -> pb::Tally {
        self.tallies.read().total
    }

    pub(crate) fn pending_in(&self, topic: TopicId) -> pb::Tally {
        self.tallies.read().topics.get(&topic).copied().unwrap_or_default()
    }

    /// How many timers were set since the state was loaded, and how many have ended.
    pub fn timer_counts(&self) -> [u64; 2] {
        let Tallies { timers_set, timers_loaded, total, .. } = *self.tallies.read();
        [timers_set, (timers_loaded + timers_set).saturating_sub(total.timers)]
    }
}
