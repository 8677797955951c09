//! Remembers a topic's recent sends, so that a resend gets the first result.
//!
//! Sends are kept in generations that each last at least a window. Only the last two can hold one that still
//! counts, so an older generation goes in one range deletion.

use std::time::Duration;

use ferrymq_model::{Position, Timestamp};

use crate::apply::Apply;
use crate::keys::{Key, Table};
use crate::{Error, State, Topic, TopicId, pb};

fn topic_key(topic: TopicId) -> Key {
    Table::Dedup.key().u64(topic.0)
}

fn send_key(topic: TopicId, generation: u64, fingerprint: pb::Fingerprint) -> Key {
    topic_key(topic).u64(generation).u64(fingerprint.high).u64(fingerprint.low)
}

impl Apply<'_> {
    pub fn earlier_send(&self, topic: &Topic, message: &pb::Attached) -> Result<Option<pb::SentRecord>, Error> {
        let Some((window, fingerprint)) = topic.config.dedup_window_millis.zip(message.fingerprint) else {
            return Ok(None);
        };
        for key in self.send_keys(topic.id, fingerprint)? {
            if let Some(sent) = self.store.get::<pb::SentRecord>(&key)? {
                return Ok(self.is_within(sent.stored_millis, window).then_some(sent));
            }
        }
        Ok(None)
    }

    pub fn remember_send(&self, topic: &Topic, message: &pb::Attached, sent: &pb::SentRecord) -> Result<(), Error> {
        let Some((window, fingerprint)) = topic.config.dedup_window_millis.zip(message.fingerprint) else {
            return Ok(());
        };
        let mut generation = self.generation(topic.id)?;
        if generation.generation == 0 || !self.is_within(generation.started_millis, window) {
            if let Some(oldest) = generation.generation.checked_sub(1) {
                self.store.clear(topic_key(topic.id).u64(oldest));
            }
            generation = pb::DedupRecord { generation: generation.generation + 1, started_millis: self.now.0 };
            self.store.put(topic_key(topic.id), &generation);
        }
        self.store.put(send_key(topic.id, generation.generation, fingerprint), sent);
        Ok(())
    }

    /// Forgets the send of a pending message that will never be delivered, so that sending it again stores it again.
    pub fn forget_send(&self, position: Position, message: &pb::Pending) -> Result<(), Error> {
        let Some(fingerprint) = message.fingerprint else { return Ok(()) };
        for key in self.send_keys(TopicId(message.topic), fingerprint)? {
            // The message may have outlived its window, and then the record is that of a later send, which still
            // counts.
            if self.store.get::<pb::SentRecord>(&key)?.is_some_and(|sent| sent.position == position.0) {
                self.store.delete(key);
            }
        }
        Ok(())
    }

    pub fn forget_sends(&self, topic: TopicId) {
        self.store.clear(topic_key(topic));
    }

    pub fn forget_stale_sends(&self, topic: TopicId) -> Result<(), Error> {
        if self.state.has_only_stale_sends(topic, self.now)? {
            self.forget_sends(topic);
        }
        Ok(())
    }

    /// The keys that the send may have in the last two generations, newest first.
    fn send_keys(&self, topic: TopicId, fingerprint: pb::Fingerprint) -> Result<impl Iterator<Item = Key>, Error> {
        let newest = self.generation(topic)?.generation;
        Ok((1..=newest).rev().take(2).map(move |generation| send_key(topic, generation, fingerprint)))
    }

    fn generation(&self, topic: TopicId) -> Result<pb::DedupRecord, Error> {
        Ok(self.store.get(&topic_key(topic))?.unwrap_or_default())
    }

    fn is_within(&self, since_millis: u64, window_millis: u64) -> bool {
        self.now.since(Timestamp(since_millis)) < Duration::from_millis(window_millis)
    }
}

impl State {
    /// Whether every remembered send has left the window. A generation takes sends for one window, and the last of
    /// those counts for another.
    pub(crate) fn has_only_stale_sends(&self, topic: TopicId, now: Timestamp) -> Result<bool, Error> {
        let window = self.catalog().topic_by_id(topic).and_then(|(_, topic)| topic.config.dedup_window_millis);
        let newest = self.store.get::<pb::DedupRecord>(&topic_key(topic))?.zip(window);
        Ok(newest.is_some_and(|(it, window)| Timestamp(it.started_millis).plus_millis(window.saturating_mul(2)) <= now))
    }
}
