//! Leases: a consumer group takes messages from its queues, and settles each by itself.
//!
//! The group's offset in a queue says how far it has taken. A message before that offset has a record until it is
//! acked or buried. Records that share a key form a list, and only its head has a time at which it can be leased.

mod reads;
mod settle;

use ferrymq_model::{QueueId, QueueOffset, Timestamp};

pub use self::reads::Expiry;
use crate::apply::Apply;
use crate::keys::{Key, Table};
use crate::outcome::Applied;
use crate::{Done, Effect, Error, Queue, TopicId, pb};

pub(crate) const TABLES: [Table; 4] = [Table::Leases, Table::Expiries, Table::Keys, Table::Attempts];
/// A token is its entry's index, cut to fit a field of RocketMQ's pop receipt.
const TOKENS: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grant {
    pub receipt: pb::Receipt,
    /// This one included.
    pub attempts: u32,
}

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

impl Apply<'_> {
    pub fn lease(&mut self, command: &pb::Lease) -> Applied {
        let Some(of) = self.existing(&command.of) else { return Ok(Done::Leased(Vec::new())) };
        self.ensure_consumer_group(&of.consumer_group, command.groups)?;
        let mut grants = Vec::new();
        // The client is still owed the answer to its earlier try.
        if let Some(attempt) = command.attempt
            && self.state.attempt(of, attempt)?.is_some()
        {
            return Ok(Done::Leased(grants));
        }
        for receipt in &command.due {
            let is_due = |record: &pb::LeaseRecord| record.token == receipt.token && self.has_expired(record);
            if let Some(mut record) = self.state.lease(of, receipt.queue, receipt.offset)?.filter(is_due) {
                self.unschedule(of, receipt.queue, receipt.offset, &mut record);
                self.grant(command, of, (receipt.queue, receipt.offset), record, &mut grants);
            }
        }
        for run in &command.runs {
            self.take_run(command, of, run, &mut grants)?;
        }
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
        grants: &mut Vec<Grant>,
    ) -> Result<(), Error> {
        let queue = Queue { topic: TopicId(of.topic), id: run.queue };
        let (cursor, bounds) = (self.state.cursor(&of.consumer_group, queue)?, self.state.bounds(queue)?);
        let mut next = cursor.unwrap_or(QueueOffset(run.start).max(bounds.start)).0;
        if !(run.start..=run.end).contains(&next) || run.end > bounds.end.0 {
            return Ok(());
        }
        for fresh in &run.wanted {
            if !(next..run.end).contains(&fresh.offset) {
                continue;
            }
            next = fresh.offset + 1;
            let record = pb::LeaseRecord { key: fresh.key, ..Default::default() };
            let is_first = fresh.key.map_or(Ok(true), |key| self.join_key(of, run.queue, key, fresh.offset))?;
            self.store.insert(lease_key(of, run.queue, fresh.offset), &record);
            match (is_first, fresh.is_taken) {
                (true, true) => self.grant(command, of, (run.queue, fresh.offset), record, grants),
                (true, false) => self.schedule(of, run.queue, fresh.offset, record, self.now),
                (false, _) => {}
            }
        }
        self.advance_cursor(&of.consumer_group, queue, QueueOffset(run.end));
        Ok(())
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
        grants: &mut Vec<Grant>,
    ) {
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
        self.schedule(of, queue, offset, record, self.now.plus_millis(command.invisible_millis));
        grants.push(Grant { receipt: pb::Receipt { queue, offset, token: record.token }, attempts: record.attempts });
    }

    /// `record` has no time yet.
    fn schedule(&self, of: &pb::GroupTopic, queue: QueueId, offset: u64, record: pb::LeaseRecord, time: Timestamp) {
        self.store.put(lease_key(of, queue, offset), &pb::LeaseRecord { visible_millis: Some(time.0), ..record });
        self.store.insert_bytes(expiry_key(of, time.0, queue, offset), Vec::new());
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

    /// `None` if the topic has been deleted.
    pub fn existing<'c>(&self, of: &'c Option<pb::GroupTopic>) -> Option<&'c pb::GroupTopic> {
        of.as_ref().filter(|of| self.state.catalog().topic_by_id(TopicId(of.topic)).is_some())
    }

    pub fn drop_leases(&mut self, of: &pb::GroupTopic, queue: QueueId) -> Result<(), Error> {
        if self.state.first_unsettled(&of.consumer_group, Queue { topic: TopicId(of.topic), id: queue })?.is_some() {
            for expiry in self.state.expiries(of, Timestamp(0)) {
                let Expiry { time, queue: id, offset } = expiry?;
                if id == queue {
                    self.forget_attempt(of, &self.state.listed_lease(of, queue, offset.0)?);
                    self.store.delete(expiry_key(of, time.0, queue, offset.0));
                }
            }
            self.store.clear(prefix(Table::Leases, of).u32(queue));
            self.store.clear(prefix(Table::Keys, of).u32(queue));
        }
        self.effects.push(Effect::LeasesChanged(of.clone()));
        Ok(())
    }

    pub fn drop_all_leases(&self, of: &pb::GroupTopic) {
        TABLES.into_iter().for_each(|table| self.store.clear(prefix(table, of)));
    }
}
