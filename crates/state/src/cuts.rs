//! Takes expired messages off the front of a queue, and moves its consumer groups past them.
//!
//! One entry can hold messages for any number of groups and leases, so this stops when the allowance is spent. The
//! floor then stays, and the next trim goes on.

use std::collections::BTreeMap;

use ferrymq_model::QueueOffset;
use ferrymq_model::limits::QUEUES_MAX;

use crate::apply::Apply;
use crate::keys::Table;
use crate::{ENTRY_WORK, Error, Missed, Queue, TopicId, pb};

const QUEUE_WORK: usize = 8;
const GROUP_WORK: usize = 20;
const LEASE_WORK: usize = 16;

/// What one trim has done.
#[derive(Default)]
pub(crate) struct Cuts {
    pub expired: u64,
    /// By topic and consumer group.
    missed: BTreeMap<(TopicId, String), u64>,
}

impl Apply<'_> {
    /// Finishes the cut that the last trim has left among the groups of a queue. Returns whether none is left.
    pub fn resume_cut(&mut self, cuts: &mut Cuts) -> Result<bool, Error> {
        let Some(left) = self.store.get::<pb::PartialTrimRecord>(&Table::Cut.key())? else { return Ok(true) };
        self.store.delete(Table::Cut.key());
        let queue = Queue { topic: TopicId(left.topic), id: left.queue };
        self.cut_once(queue, QueueOffset(left.start), &left.next_group, cuts)
    }

    /// Returns whether the queue now starts at `start` or later.
    pub fn cut(&mut self, queue: Queue, start: QueueOffset, cuts: &mut Cuts) -> Result<bool, Error> {
        loop {
            let bounds = self.state.bounds(queue)?;
            // A kept message leaves its queue as soon as a later one does.
            if start <= bounds.start || start > bounds.end {
                return Ok(true);
            }
            // Each of these may be leased.
            let part = QueueOffset(bounds.start.0.saturating_add((self.allowance() / LEASE_WORK) as u64)).min(start);
            if part == bounds.start || !self.cut_once(queue, part, "", cuts)? {
                return Ok(false);
            }
        }
    }

    /// Goes through the groups from `first_group` on. Returns whether it has got to the end, and cut the queue.
    fn cut_once(
        &mut self,
        queue: Queue,
        start: QueueOffset,
        first_group: &str,
        cuts: &mut Cuts,
    ) -> Result<bool, Error> {
        let (state, mut work) = (self.state, QUEUE_WORK);
        let bounds = state.bounds(queue)?;
        if start > bounds.end {
            return Ok(true);
        }
        for consumer in state.consumers_from(queue.topic, first_group) {
            let consumer = consumer?;
            // A group that is moved back meanwhile would lose messages unrecorded, so only a large queue is left halfway.
            if work >= ENTRY_WORK / 2 && self.goes_in_steps() {
                let (topic, next_group) = (queue.topic.0, consumer.group);
                self.store.put(
                    Table::Cut.key(),
                    &pb::PartialTrimRecord { topic, queue: queue.id, start: start.0, next_group },
                );
                self.spend(work);
                return Ok(false);
            }
            let (count, settled) = self.pass_over(&consumer, queue, bounds.start..start)?;
            work += GROUP_WORK + LEASE_WORK * settled as usize;
            // The offsets of a deleted group may have been kept.
            if count > 0 && state.catalog().consumer_group(&consumer.group).is_some() {
                *cuts.missed.entry((queue.topic, consumer.group)).or_default() += count;
            }
        }
        self.spend(work);
        self.cut_queue(queue, start)?;
        cuts.expired += if queue.id < QUEUES_MAX { start.0 - bounds.start.0 } else { 0 };
        Ok(true)
    }

    /// Adds them to each group's count.
    pub fn report_missed(&mut self, cuts: Cuts) -> Result<Vec<Missed>, Error> {
        let mut missed = Vec::new();
        for ((topic, consumer_group), count) in cuts.missed {
            self.count_missed(&consumer_group, topic, count)?;
            let name = self.state.catalog().topic_by_id(topic).map(|(name, _)| name.to_string());
            missed.extend(name.map(|topic| Missed { consumer_group, topic, count }));
        }
        Ok(missed)
    }
}
