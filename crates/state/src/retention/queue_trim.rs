//! Takes expired messages off the front of a queue, and moves its consumer groups past them.
//!
//! One entry can hold messages for any number of groups and leases, so this stops when the allowance is spent. The
//! floor then stays, and the next trim goes on.

use std::collections::BTreeMap;
use std::ops::Range;

use ferrymq_model::QueueOffset;
use ferrymq_model::limits::QUEUES_MAX;

use crate::apply::Apply;
use crate::consumption::consumers::Consumer;
use crate::consumption::offsets::{group_topic, offset_key};
use crate::keys::Table;
use crate::pb::skip::Cause;
use crate::{ENTRY_WORK, Error, Missed, Queue, TopicId, pb};

const QUEUE_WORK: usize = 8;
const GROUP_WORK: usize = 20;
const LEASE_WORK: usize = 16;

/// The messages that one trim has taken from queues.
#[derive(Default)]
pub(crate) struct Losses {
    /// The number of messages that have expired, consumed or not.
    pub expired: u64,
    /// The number of unconsumed ones, by topic and consumer group.
    missed: BTreeMap<(TopicId, String), u64>,
}

impl Apply<'_> {
    /// Goes on with the queue that the last trim has left halfway through its groups, and returns whether that is done.
    pub fn resume_queue_trim(&mut self, losses: &mut Losses) -> Result<bool, Error> {
        let Some(left) = self.store.get::<pb::PartialTrimRecord>(&Table::PartialTrim.key())? else { return Ok(true) };
        self.store.delete(Table::PartialTrim.key());
        let queue = Queue { topic: TopicId(left.topic), id: left.queue };
        self.trim_queue_once(queue, QueueOffset(left.start), &left.next_group, losses)
    }

    /// Drops the messages before `start`, and returns whether the allowance sufficed.
    pub fn trim_queue(&mut self, queue: Queue, start: QueueOffset, losses: &mut Losses) -> Result<bool, Error> {
        loop {
            let bounds = self.state.bounds(queue)?;
            // The queue may start later already, since a kept message leaves its queue as soon as a later one does.
            if start <= bounds.start || start > bounds.end {
                return Ok(true);
            }
            // Each message may have a lease to settle, so one pass takes only as many as the allowance could pay for.
            let part = QueueOffset(bounds.start.0.saturating_add((self.allowance() / LEASE_WORK) as u64)).min(start);
            if part == bounds.start || !self.trim_queue_once(queue, part, "", losses)? {
                return Ok(false);
            }
        }
    }

    /// Moves the groups from `first_group` on to `start`, and then drops the slots before it. It returns false if it
    /// stops halfway.
    fn trim_queue_once(
        &mut self,
        queue: Queue,
        start: QueueOffset,
        first_group: &str,
        losses: &mut Losses,
    ) -> Result<bool, Error> {
        let (state, mut work) = (self.state, QUEUE_WORK);
        let bounds = state.bounds(queue)?;
        if start > bounds.end {
            return Ok(true);
        }
        for consumer in state.consumers_from(queue.topic, first_group) {
            let consumer = consumer?;
            // A group that is reset before the next trim would lose messages unrecorded, so only a queue with very many
            // groups or leases is left halfway.
            if work >= ENTRY_WORK / 2 && self.goes_in_steps() {
                let (topic, next_group) = (queue.topic.0, consumer.group);
                self.store.put(
                    Table::PartialTrim.key(),
                    &pb::PartialTrimRecord { topic, queue: queue.id, start: start.0, next_group },
                );
                self.spend(work);
                return Ok(false);
            }
            let (count, settled) = self.pass_over(&consumer, queue, bounds.start..start)?;
            work += GROUP_WORK + LEASE_WORK * settled as usize;
            // The offsets of a deleted group may have been kept.
            if count > 0 && state.has_group(&consumer.group) {
                *losses.missed.entry((queue.topic, consumer.group)).or_default() += count;
            }
        }
        self.spend(work);
        self.drop_slots_before(queue, start)?;
        losses.expired += if queue.id < QUEUES_MAX { start.0 - bounds.start.0 } else { 0 };
        Ok(true)
    }

    /// Moves the group past `offsets`, which expire, and returns how many of them it had not consumed, and how many it had
    /// leased.
    fn pass_over(
        &mut self,
        consumer: &Consumer,
        queue: Queue,
        offsets: Range<QueueOffset>,
    ) -> Result<(u64, u64), Error> {
        let (group, record) = (&consumer.group, self.state.offset_record(&consumer.group, queue)?);
        let queues = self.state.catalog().topic_by_id(queue.topic).map_or(0, |(_, topic)| topic.queues());
        // Nothing is owed of a queue that had left the topic before the group came.
        if record.is_none() && (queues..QUEUES_MAX).contains(&queue.id) && self.guards_offsets() {
            return Ok((0, 0));
        }
        let (untaken, mut unsettled) = (consumer.untaken(queue.id, record, &offsets), 0);
        let mut first = QueueOffset(offsets.end.0 - untaken);
        if let Some(record) = record {
            if record.offset < offsets.end.0 {
                self.store.put(offset_key(group, queue), &pb::OffsetRecord { offset: offsets.end.0, ..record });
            }
            if record.leased {
                // A scan from the front would step over the tombstone of every lease that earlier trims have settled.
                let of = group_topic(group, queue.topic);
                first = self.state.unsettled(&of, queue.id, offsets.start..first).next().transpose()?.unwrap_or(first);
                unsettled = self.settle_all(&of, queue.id, offsets.clone())?;
            }
        }
        let count = untaken + if consumer.reads(queue.id) { unsettled } else { 0 };
        // The offsets of a deleted group may have been kept.
        if self.state.has_group(group) {
            self.record_counted_skip(group, queue, first..offsets.end, count, Cause::Retention)?;
        }
        Ok((count, unsettled))
    }

    /// Adds the losses to each group's total, and returns them for the trim's outcome.
    pub fn report_missed(&mut self, losses: Losses) -> Result<Vec<Missed>, Error> {
        let mut missed = Vec::new();
        for ((topic, consumer_group), count) in losses.missed {
            self.count_missed(&consumer_group, topic, count)?;
            let name = self.state.catalog().topic_by_id(topic).map(|(name, _)| name.to_string());
            missed.extend(name.map(|topic| Missed { consumer_group, topic, count }));
        }
        Ok(missed)
    }
}
