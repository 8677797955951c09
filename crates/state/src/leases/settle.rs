//! What a consumer does with a receipt: it acks the message, changes its invisible time, or has it made a dead letter.
//!
//! A receipt is good until its message is leased again, even past its time, since the work is done and repeating it
//! helps nobody.

use std::ops::Range;

use ferrymq_model::{QueueId, QueueOffset, Timestamp, names};

use super::{lease_key, tail_key};
use crate::apply::Apply;
use crate::consumption::offsets::offset_key;
use crate::outcome::Applied;
use crate::pb::extend::Reason;
use crate::{Done, Effect, Error, Queue, TopicId, pb};

impl Apply<'_> {
    pub fn ack(&mut self, command: &pb::Ack) -> Applied {
        let Some(of) = self.existing(&command.of) else {
            return Ok(Done::Honoured(vec![false; command.receipts.len()]));
        };
        let mut honoured = Vec::with_capacity(command.receipts.len());
        for receipt in &command.receipts {
            honoured.push(match self.state.held(of, receipt)? {
                Some(record) => self.settle(of, receipt, record).map(|()| true)?,
                None => self.is_settled(of, receipt)?,
            });
        }
        Ok(Done::Honoured(honoured))
    }

    pub fn extend(&mut self, command: &pb::Extend) -> Applied {
        let Some(of) = self.existing(&command.of) else {
            return Ok(Done::Honoured(vec![false; command.receipts.len()]));
        };
        let (reason, mut honoured) = (command.reason(), Vec::with_capacity(command.receipts.len()));
        for receipt in &command.receipts {
            let is_meant = |record: &pb::LeaseRecord| reason != Reason::Renew || record.holder == command.holder;
            let record = self.state.held(of, receipt)?.filter(is_meant);
            honoured.push(record.is_some());
            let Some(mut record) = record else { continue };
            let is_head = record.visible_millis.is_some();
            self.unschedule(of, receipt.queue, receipt.offset, &mut record);
            record.holder = command.holder;
            if let Reason::Change | Reason::Suspend = reason {
                self.forget_attempt(of, &record);
                (record.attempt, record.suspended) = (None, reason == Reason::Suspend);
                record.failed = command.notes_failure && record.pushed && reason == Reason::Change;
            }
            let until = self.now.plus_millis(command.invisible_millis);
            self.hold(of, (receipt.queue, receipt.offset), record, is_head, until);
        }
        self.effects.push(Effect::LeasesChanged(of.clone()));
        Ok(Done::Honoured(honoured))
    }

    pub fn bury(&mut self, command: &pb::Bury) -> Applied {
        let copy = command.message.as_ref().map(|attached| self.locate(attached)).transpose()?;
        let (Some(of), Some(receipt), Some(copy)) = (self.existing(&command.of), &command.receipt, copy) else {
            return Ok(Done::Honoured(vec![false]));
        };
        let record =
            self.state.held(of, receipt)?.filter(|record| !command.only_if_expired || self.has_expired(record));
        if let Some(record) = record {
            self.settle(of, receipt, record)?;
            let dead_letters = self.ensure_topic(&names::dead_letter_topic(&of.consumer_group), 1)?;
            self.publish(dead_letters.queue(0), &copy)?;
        }
        Ok(Done::Honoured(vec![record.is_some()]))
    }

    /// Settles the messages at `offsets`, before which none may be unsettled, and returns how many there were.
    pub fn settle_all(
        &mut self,
        of: &pb::GroupTopic,
        queue: QueueId,
        offsets: Range<QueueOffset>,
    ) -> Result<u64, Error> {
        let (state, mut count) = (self.state, 0);
        for offset in state.unsettled(of, queue, offsets) {
            // The record is read only here, since settling one message schedules the next of its key.
            let at = pb::Receipt { queue, offset: offset?.0, token: 0 };
            self.settle(of, &at, state.listed_lease(of, queue, at.offset)?)?;
            count += 1;
        }
        Ok(count)
    }

    fn settle(&mut self, of: &pb::GroupTopic, at: &pb::Receipt, mut record: pb::LeaseRecord) -> Result<(), Error> {
        let (queue, is_head) = (Queue { topic: TopicId(of.topic), id: at.queue }, record.visible_millis.is_some());
        if let Some(mut cursor) = self.state.offset_record(&of.consumer_group, queue)?
            && let Some(count) = &mut cursor.unsettled
        {
            *count = count.checked_sub(1).ok_or(Error::Damaged("a lease is not counted"))?;
            self.store.put(offset_key(&of.consumer_group, queue), &cursor);
        }
        if !is_head {
            self.store.put(lease_key(of, at.queue, at.offset), &pb::LeaseRecord { is_settled: true, ..record });
            return Ok(());
        }
        self.unschedule(of, at.queue, at.offset, &mut record);
        self.forget_attempt(of, &record);
        self.store.delete(lease_key(of, at.queue, at.offset));
        let Some(key) = record.key else { return Ok(()) };
        self.effects.push(Effect::LeasesChanged(of.clone()));
        while let Some(next) = record.next {
            record = self.state.listed_lease(of, at.queue, next)?;
            if !record.is_settled {
                self.schedule(of, at.queue, next, record, self.now.max(Timestamp(record.follows_until_millis)));
                return Ok(());
            }
            self.store.delete(lease_key(of, at.queue, next));
        }
        self.store.delete(tail_key(of, at.queue, key));
        Ok(())
    }

    /// Whether the message was settled before, so that an ack which is repeated after a lost answer succeeds again.
    fn is_settled(&self, of: &pb::GroupTopic, receipt: &pb::Receipt) -> Result<bool, Error> {
        let cursor = self.state.cursor(&of.consumer_group, Queue { topic: TopicId(of.topic), id: receipt.queue })?;
        let is_taken = cursor.is_some_and(|cursor| QueueOffset(receipt.offset) < cursor);
        let queue = Queue { topic: TopicId(of.topic), id: receipt.queue };
        let is_current = self.state.check_offset_is_current(&of.consumer_group, queue).is_ok();
        Ok(is_taken && is_current && self.state.live_lease(of, receipt.queue, receipt.offset)?.is_none())
    }
}
