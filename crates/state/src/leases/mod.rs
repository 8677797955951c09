//! Leases: a consumer group takes messages from its queues, and settles each by itself.
//!
//! The group's offset in a queue says how far it has taken. A message before that offset has a record until it is
//! acked or buried. Records that share a key form a list, and only its head has a time at which it can be leased.
//! An orderly consumer may lease the head together with those that follow it. One of those that is settled first stays
//! in the list until the head gets to it.

mod reads;
mod remove;
mod settle;

use std::collections::BTreeMap;

use bytes::Buf;
use ferrymq_model::{QueueId, QueueOffset, Timestamp};

pub use self::reads::Expiry;
use crate::apply::Apply;
use crate::consumption::offsets::offset_key;
use crate::keys::{Key, Table};
use crate::outcome::Applied;
use crate::pb::skip::Cause;
use crate::{Done, Effect, Error, Grant, Queue, TopicId, pb};

pub(crate) const TABLES: [Table; 4] = [Table::Leases, Table::Expiries, Table::Keys, Table::Attempts];
/// The number of different tokens. A token is its entry's index, cut to fit a field of RocketMQ's pop receipt.
const TOKENS: u64 = 1 << 30;
/// A queue whose leases were granted below level 3 has no count of them. It gets one once there are fewer than this.
const UNCOUNTED_MAX: usize = 1024;

pub(crate) fn prefix(table: Table, of: &pb::GroupTopic) -> Key {
    table.key().u64(of.topic).name(&of.consumer_group)
}

fn lease_key(of: &pb::GroupTopic, queue: QueueId, offset: u64) -> Key {
    prefix(Table::Leases, of).u32(queue).u64(offset)
}

fn expiry_key(of: &pb::GroupTopic, millis: u64, queue: QueueId, offset: u64) -> Key {
    prefix(Table::Expiries, of).u64(millis).u32(queue).u64(offset)
}

fn tail_key(of: &pb::GroupTopic, queue: QueueId, key: u64) -> Key {
    prefix(Table::Keys, of).u32(queue).u64(key)
}

fn attempt_key(of: &pb::GroupTopic, attempt: u64) -> Key {
    prefix(Table::Attempts, of).u64(attempt)
}

/// What one command has granted so far.
#[derive(Default)]
struct Granted {
    all: Vec<Grant>,
    /// The offset that was granted last, by queue and key, if the command takes runs.
    last_of_keys: BTreeMap<(QueueId, u64), u64>,
}

impl Apply<'_> {
    /// Grants those of the messages that a node has chosen which nobody else has taken meanwhile.
    pub fn lease(&mut self, command: &pb::Lease) -> Applied {
        let Some(of) = self.existing(&command.of) else { return Ok(Done::Leased(Vec::new())) };
        // The node may have chosen by offsets and leases that a job is about to replace.
        if self.state.has_jobs(&of.consumer_group) {
            return Ok(Done::Leased(Vec::new()));
        }
        self.ensure_consumer_group(&of.consumer_group, command.groups)?;
        let mut granted = Granted::default();
        // The client is still owed the answer to its earlier try.
        if let Some(attempt) = command.attempt
            && self.state.attempt(of, attempt)?.is_some()
        {
            return Ok(Done::Leased(Vec::new()));
        }
        for receipt in &command.due {
            let at = (receipt.queue, receipt.offset);
            let record = self.state.lease(of, at.0, at.1)?.filter(|record| record.token == receipt.token);
            let Some(mut record) = record else { continue };
            if self.has_expired(&record) {
                self.unschedule(of, at.0, at.1, &mut record);
                self.grant(command, of, at, record, true, &mut granted);
            } else if record.follows_until_millis <= self.now.0 && self.continues_run(of, at, &record, &granted)? {
                self.grant(command, of, at, record, false, &mut granted);
            }
        }
        for run in &command.runs {
            self.take_run(command, of, run, &mut granted)?;
        }
        let grants = granted.all;
        if let Some(attempt) = command.attempt.filter(|_| !grants.is_empty()) {
            let receipts = grants.iter().map(|grant| grant.receipt).collect();
            self.store.insert(attempt_key(of, attempt), &pb::AttemptRecord { receipts });
        }
        self.effects.push(Effect::LeasesChanged(of.clone()));
        Ok(Done::Leased(grants))
    }

    fn take_run(
        &self,
        command: &pb::Lease,
        of: &pb::GroupTopic,
        run: &pb::lease::Run,
        granted: &mut Granted,
    ) -> Result<(), Error> {
        let queue = Queue { topic: TopicId(of.topic), id: run.queue };
        let (cursor, bounds) = (self.state.cursor(&of.consumer_group, queue)?, self.state.bounds(queue)?);
        let mut next = cursor.unwrap_or(QueueOffset(run.start).max(bounds.start)).0;
        if !(run.start..=run.end).contains(&next) || run.end > bounds.end.0 {
            return Ok(());
        }
        if cursor.is_none() {
            self.record_skip(&of.consumer_group, queue, bounds.start..QueueOffset(next), Cause::Start)?;
        }
        let mut added = 0;
        for fresh in &run.wanted {
            if !(next..run.end).contains(&fresh.offset) {
                continue;
            }
            (next, added) = (fresh.offset + 1, added + 1);
            let record = pb::LeaseRecord { key: fresh.key, ..Default::default() };
            let is_first = fresh.key.map_or(Ok(true), |key| self.join_key(of, run.queue, key, fresh.offset))?;
            self.store.insert(lease_key(of, run.queue, fresh.offset), &record);
            let at = (run.queue, fresh.offset);
            match (is_first, fresh.is_taken) {
                (true, true) => self.grant(command, of, at, record, true, granted),
                (false, true) if self.continues_run(of, at, &record, granted)? => {
                    self.grant(command, of, at, record, false, granted);
                }
                (true, false) => self.schedule(of, run.queue, fresh.offset, record, self.now),
                (false, _) => {}
            }
        }
        self.advance_cursor(&of.consumer_group, queue, QueueOffset(run.end), added)
    }

    /// Moves the group's offset to `offset`, with `added` more unsettled messages before it. Leases follow the offset
    /// as it is in the log, so they need no fence.
    pub fn advance_cursor(&self, group: &str, queue: Queue, offset: QueueOffset, added: u64) -> Result<(), Error> {
        let old = self.record_or_new(group, queue)?;
        let unsettled = match old.unsettled {
            Some(count) => Some(count + added),
            None if !self.guards_offsets() => None,
            None if !old.leased => Some(added),
            None => {
                Some(self.state.count_unsettled(group, queue, UNCOUNTED_MAX)?).filter(|&it| it < UNCOUNTED_MAX as u64)
            }
        };
        let record =
            pb::OffsetRecord { offset: offset.0, fenced: false, leased: true, is_placeholder: false, unsettled, ..old };
        self.store.put(offset_key(group, queue), &record);
        Ok(())
    }

    /// Whether the command has granted the previous unsettled message of this message's key.
    fn continues_run(
        &self,
        of: &pb::GroupTopic,
        (queue, offset): (QueueId, u64),
        record: &pb::LeaseRecord,
        granted: &Granted,
    ) -> Result<bool, Error> {
        let Some(&last) = record.key.and_then(|key| granted.last_of_keys.get(&(queue, key))) else { return Ok(false) };
        let next = self.state.follower(of, queue, &self.state.listed_lease(of, queue, last)?)?;
        Ok(next.is_some_and(|(next, _)| next.0 == offset))
    }

    /// Puts the message at the end of its key's list, and returns whether it is the only one there.
    fn join_key(&self, of: &pb::GroupTopic, queue: QueueId, key: u64, offset: u64) -> Result<bool, Error> {
        let Some(last) = self.state.last_of_key(of, queue, key)? else {
            self.store.insert(tail_key(of, queue, key), &offset);
            return Ok(true);
        };
        let record = self.state.listed_lease(of, queue, last.0)?;
        self.store.put(lease_key(of, queue, last.0), &pb::LeaseRecord { next: Some(offset), ..record });
        self.store.put(tail_key(of, queue, key), &offset);
        Ok(false)
    }

    fn grant(
        &self,
        command: &pb::Lease,
        of: &pb::GroupTopic,
        (queue, offset): (QueueId, u64),
        old: pb::LeaseRecord,
        is_head: bool,
        granted: &mut Granted,
    ) {
        let (grants, until) = (&mut granted.all, self.now.plus_millis(command.invisible_millis));
        self.forget_attempt(of, &old);
        let record = pb::LeaseRecord {
            attempts: old.attempts.saturating_add((!old.suspended).into()),
            token: (self.index % TOKENS) as u32,
            leased_millis: self.now.0,
            suspended: false,
            failed: false,
            pushed: command.pushed,
            holder: command.holder,
            attempt: command.attempt.filter(|_| grants.is_empty()),
            ..old
        };
        self.hold(of, (queue, offset), record, is_head, until);
        granted.last_of_keys.extend(record.key.filter(|_| command.takes_runs).map(|key| ((queue, key), offset)));
        grants.push(Grant { receipt: pb::Receipt { queue, offset, token: record.token }, attempts: record.attempts });
    }

    /// Stores a lease that keeps the message from other consumers until `time`. `record` must not be scheduled.
    fn hold(&self, of: &pb::GroupTopic, at: (QueueId, u64), record: pb::LeaseRecord, is_head: bool, time: Timestamp) {
        match is_head {
            true => self.schedule(of, at.0, at.1, record, time),
            false => {
                self.store.put(lease_key(of, at.0, at.1), &pb::LeaseRecord { follows_until_millis: time.0, ..record })
            }
        }
    }

    /// Stores the head of a list, which can be leased from `time` on. `record` must not be scheduled.
    fn schedule(&self, of: &pb::GroupTopic, queue: QueueId, offset: u64, record: pb::LeaseRecord, time: Timestamp) {
        self.store.put(
            lease_key(of, queue, offset),
            &pb::LeaseRecord { visible_millis: Some(time.0), follows_until_millis: 0, ..record },
        );
        self.store.insert_bytes(expiry_key(of, time.0, queue, offset), Vec::new());
    }

    /// Replaces the lease under `key`, and has it end at `visible_millis`.
    pub fn move_lease(
        &mut self,
        key: &Key,
        mut record: pb::LeaseRecord,
        visible_millis: Option<u64>,
    ) -> Result<(), Error> {
        let parts = key.u64_at(0).zip(key.name_at(1)).zip(key.tail::<12>());
        let ((topic, group), tail) = parts.ok_or(Error::Damaged("a lease's key is cut short"))?;
        let (of, mut tail) = (pb::GroupTopic { consumer_group: group.to_owned(), topic }, &tail[..]);
        let (queue, offset) = (tail.get_u32(), tail.get_u64());
        self.unschedule(&of, queue, offset, &mut record);
        self.store.put(key.clone(), &pb::LeaseRecord { visible_millis, ..record });
        visible_millis
            .into_iter()
            .for_each(|it| self.store.insert_bytes(expiry_key(&of, it, queue, offset), Vec::new()));
        let changed = Effect::LeasesChanged(of);
        if self.effects.last() != Some(&changed) {
            self.effects.push(changed);
        }
        Ok(())
    }

    fn unschedule(&self, of: &pb::GroupTopic, queue: QueueId, offset: u64, record: &mut pb::LeaseRecord) {
        if let Some(millis) = record.visible_millis.take() {
            self.store.delete(expiry_key(of, millis, queue, offset));
        }
    }

    fn forget_attempt(&self, of: &pb::GroupTopic, record: &pb::LeaseRecord) {
        if let Some(attempt) = record.attempt {
            self.store.delete(attempt_key(of, attempt));
        }
    }

    fn has_expired(&self, record: &pb::LeaseRecord) -> bool {
        record.visible_millis.is_some_and(|millis| millis <= self.now.0)
    }

    /// Returns the group and topic that a command names, unless the topic has been deleted.
    pub fn existing<'c>(&self, of: &'c Option<pb::GroupTopic>) -> Option<&'c pb::GroupTopic> {
        of.as_ref().filter(|of| self.state.catalog().topic_by_id(TopicId(of.topic)).is_some())
    }
}
