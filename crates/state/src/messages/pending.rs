//! Counts the pending messages that may still be delivered, for their quota. Recalled messages and those of deleted
//! topics do not count.

use crate::apply::Apply;
use crate::keys::Table;
use crate::memory::tallies::Tallies;
use crate::{State, TopicId, pb};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PendingKind {
    Timer,
    Half,
}

impl Apply<'_> {
    pub fn count_in(&mut self, kind: PendingKind, message: &pb::Pending) {
        self.tally(Some(kind), message, true);
    }

    pub fn count_out(&mut self, kind: PendingKind, message: &pb::Pending) {
        self.tally(Some(kind), message, false);
    }

    /// Accounts for a body that was copied forward. Only the bytes can change, since a carry neither sets nor ends a
    /// timer.
    pub fn count_carry(&mut self, old: &pb::Pending, new: &pb::Pending) {
        self.tally(None, new, true);
        self.tally(None, old, false);
    }

    fn tally(&mut self, kind: Option<PendingKind>, message: &pb::Pending, is_new: bool) {
        let (topic, len) = (TopicId(message.topic), message.location.unwrap_or_default().len.into());
        if self.state.catalog().topic_by_id(topic).is_some() {
            let (timers, halves) =
                ((kind == Some(PendingKind::Timer)).into(), (kind == Some(PendingKind::Half)).into());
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
            let (key, tally) =
                (Table::Tallies.key().u64(topic.0), self.state.tallies.read().topics.get(&topic).copied());
            match tally {
                Some(tally) => self.store.put(key, &tally),
                None => self.store.delete(key),
            }
        }
    }
}

impl State {
    /// The counts and the size of all pending messages.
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
