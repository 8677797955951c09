//! The removal of queues from a topic.
//!
//! A queue that is not drained leaves the producers' routes at once, but stays readable until every reader has finished
//! it.

use std::ops::Range;

use ferrymq_model::{QueueId, Timestamp};

use crate::apply::Apply;
use crate::outcome::Applied;
use crate::{Done, Error, Queue, State, Topic, TopicId, pb};

/// How long a producer may still use an old route. Stock producers ask for it every 30 s, and may fail to get it.
const OLD_ROUTE_MILLIS: u64 = 120_000;
/// The work of seeing whether a queue is empty.
const QUEUE_WORK: usize = 4;
/// The work of seeing whether one group has finished a queue.
const READER_WORK: usize = 8;
/// The most groups whose offsets one command reads. With more readers, a queue stays until its messages have expired.
const READERS_MAX: usize = 2048;

impl Apply<'_> {
    /// Returns the configuration `new`, widened by those queues of `old` that are still needed.
    pub fn keep_undrained(&self, name: &str, old: &Topic, new: pb::TopicConfig) -> Result<pb::TopicConfig, Error> {
        // A tool that changes something else repeats the counts that it has read.
        if (new.read_queues, new.write_queues) == (old.config.read_queues, old.config.write_queues) {
            return Ok(pb::TopicConfig { shrink: old.config.shrink, ..new });
        }
        let needed = self.undrained_end(name, old, new.read_queues..old.queues())?;
        let earlier = old.config.shrink.filter(|shrink| is_recent(shrink, self.now)).map(|shrink| shrink.former_queues);
        let mut is_in_use = earlier.is_some() || needed > new.read_queues;
        let mut ids = new.read_queues..old.queues();
        while !is_in_use && let Some(id) = ids.next() {
            is_in_use = !self.state.bounds(old.queue(id))?.is_empty();
        }
        let (former_queues, time_millis) = (earlier.unwrap_or(0).max(old.queues()), self.now.0);
        let shrink = pb::Shrink { read_queues: new.read_queues, former_queues, time_millis };
        Ok(pb::TopicConfig { read_queues: needed, shrink: is_in_use.then_some(shrink), ..new })
    }

    pub fn retire_queues(&mut self, command: pb::RetireQueues) -> Applied {
        if let Some((name, topic)) = self.state.topic(TopicId(command.topic)) {
            let read_queues = self.undrained_end(&name, &topic, topic.leaving_queues())?;
            self.store_topic(&name, pb::TopicConfig { read_queues, ..topic.config })?;
        }
        Ok(Done::Nothing)
    }

    /// Keeps the queues that the entry's allowance does not reach, which a later `RetireQueues` takes.
    fn undrained_end(&self, name: &str, topic: &Topic, ids: Range<QueueId>) -> Result<QueueId, Error> {
        let (end, work) = self.state.undrained_end(name, topic, ids, self.allowance())?;
        self.spend(work);
        Ok(end)
    }
}

/// Returns the queue that a send to `queue` goes to. A queue can drain and leave while a producer's route still has it.
pub(crate) fn successor(config: &pb::TopicConfig, queue: QueueId, now: Timestamp) -> QueueId {
    let is_gone = |it: &pb::Shrink| (config.read_queues.max(config.write_queues)..it.former_queues).contains(&queue);
    config.shrink.filter(|it| is_gone(it) && is_recent(it, now)).map_or(queue, |_| queue % config.write_queues)
}

fn is_recent(shrink: &pb::Shrink, now: Timestamp) -> bool {
    now < Timestamp(shrink.time_millis).plus_millis(OLD_ROUTE_MILLIS)
}

impl State {
    /// How many of the topic's queues have to be readable.
    pub fn needed_queues(&self, name: &str, topic: &Topic) -> Result<u32, Error> {
        Ok(self.undrained_end(name, topic, topic.leaving_queues(), usize::MAX)?.0)
    }

    /// Returns one past the last of `ids` that may still be read or that `work_max` did not reach, or else the start of
    /// `ids`. It also returns the work that this took.
    fn undrained_end(
        &self,
        name: &str,
        topic: &Topic,
        ids: Range<QueueId>,
        work_max: usize,
    ) -> Result<(QueueId, usize), Error> {
        if ids.is_empty() || work_max == 0 {
            return Ok((ids.start.max(ids.end), 0));
        }
        let is_crowded = self.has_more_readers(name, topic.id, READERS_MAX)?;
        let readers = if is_crowded { Vec::new() } else { self.readers_of(topic.id)? };
        // Nobody knows the offset of a broadcasting consumer, or of a first reader that has yet to come.
        let is_tracked = !readers.is_empty() && !self.is_broadcast(name);
        let mut work = 4 * if is_crowded { READERS_MAX } else { readers.len() };
        for id in ids.clone().rev() {
            let (queue, mut is_needed) = (topic.queue(id), false);
            work += QUEUE_WORK;
            if !self.bounds(queue)?.is_empty() {
                (is_needed, work) = (!is_tracked, work + READER_WORK * readers.len());
                for reader in readers.iter().filter(|reader| reader.reads_whole) {
                    is_needed = is_needed || !self.has_finished(&reader.group, queue)?;
                }
            }
            if is_needed || work >= work_max {
                return Ok((id + u32::from(is_needed), work));
            }
        }
        Ok((ids.start, work))
    }

    fn has_finished(&self, group: &str, queue: Queue) -> Result<bool, Error> {
        let is_current = self.check_offset_is_current(group, queue).is_ok();
        Ok(is_current && self.resume_offset(group, queue)? == Some(self.bounds(queue)?.end))
    }
}
