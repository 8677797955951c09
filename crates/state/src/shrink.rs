//! Taking queues from a topic. One that is not drained takes no more sends by route, but stays readable until it is.

use ferrymq_model::{QueueId, Timestamp};

use crate::apply::Apply;
use crate::outcome::Applied;
use crate::{Done, Error, Queue, State, Topic, TopicId, pb};

/// Stock producers ask for their route every 30 s, and may fail to.
const OLD_ROUTE_MILLIS: u64 = 120_000;

impl Apply<'_> {
    /// `new`, with those queues of `old` that are still needed.
    pub fn keep_undrained(&self, name: &str, old: &Topic, new: pb::TopicConfig) -> Result<pb::TopicConfig, Error> {
        // A tool that changes something else repeats the counts that it has read.
        if (new.read_queues, new.write_queues) == (old.config.read_queues, old.config.write_queues) {
            return Ok(pb::TopicConfig { shrink: old.config.shrink, ..new });
        }
        let needed = self.state.undrained_end(name, old, new.read_queues..old.queues())?;
        let earlier = old.config.shrink.filter(|shrink| is_recent(shrink, self.now)).map(|shrink| shrink.former_queues);
        let mut is_in_use = earlier.is_some();
        for id in new.read_queues..old.queues() {
            is_in_use = is_in_use || !self.state.bounds(old.queue(id))?.is_empty();
        }
        let (former_queues, time_millis) = (earlier.unwrap_or(0).max(old.queues()), self.now.0);
        let shrink = pb::Shrink { read_queues: new.read_queues, former_queues, time_millis };
        Ok(pb::TopicConfig { read_queues: needed, shrink: is_in_use.then_some(shrink), ..new })
    }

    pub fn retire_queues(&mut self, command: pb::RetireQueues) -> Applied {
        let found = self.state.catalog().topic_by_id(TopicId(command.topic)).map(|(name, it)| (name.clone(), it));
        if let Some((name, topic)) = found {
            let read_queues = self.state.needed_queues(&name, &topic)?;
            self.store_topic(&name, pb::TopicConfig { read_queues, ..topic.config })?;
        }
        Ok(Done::Nothing)
    }
}

/// Where a send to `queue` goes. A queue can drain and leave while a producer's route still has it.
pub(crate) fn successor(config: &pb::TopicConfig, queue: QueueId, now: Timestamp) -> QueueId {
    let is_gone = |it: &pb::Shrink| (config.read_queues.max(config.write_queues)..it.former_queues).contains(&queue);
    config.shrink.filter(|it| is_gone(it) && is_recent(it, now)).map_or(queue, |_| queue % config.write_queues)
}

fn is_recent(shrink: &pb::Shrink, now: Timestamp) -> bool {
    now < Timestamp(shrink.time_millis).plus_millis(OLD_ROUTE_MILLIS)
}

impl Topic {
    /// Whether it has queues that go once they are drained.
    pub fn is_shrinking(&self) -> bool {
        self.config.shrink.is_some_and(|shrink| shrink.read_queues < self.config.read_queues)
    }
}

impl State {
    /// How many of the topic's queues have to be readable.
    pub fn needed_queues(&self, name: &str, topic: &Topic) -> Result<u32, Error> {
        let wanted = topic.config.shrink.map_or(topic.config.read_queues, |shrink| shrink.read_queues);
        self.undrained_end(name, topic, wanted..topic.config.read_queues)
    }

    /// One past the last of `ids` that somebody may still want to read, or else their start.
    fn undrained_end(&self, name: &str, topic: &Topic, ids: std::ops::Range<QueueId>) -> Result<QueueId, Error> {
        if ids.is_empty() {
            return Ok(ids.start);
        }
        let readers = self.readers_of(topic.id)?;
        let roster = self.roster();
        let mut members = roster.consumer_groups().flat_map(|group| roster.members(group));
        let is_broadcast = members.any(|it| it.consumer.broadcasting && it.consumer.subscriptions.contains_key(name));
        drop(members);
        drop(roster);
        // Nobody knows how far a broadcasting consumer is, or one that has yet to come.
        let is_tracked = !readers.is_empty() && !is_broadcast;
        for id in ids.clone().rev() {
            let (queue, mut is_needed) = (topic.queue(id), !is_tracked);
            for reader in readers.iter().filter(|reader| reader.reads_whole) {
                is_needed = is_needed || !self.has_finished(&reader.group, queue)?;
            }
            if is_needed && !self.bounds(queue)?.is_empty() {
                return Ok(id + 1);
            }
        }
        Ok(ids.start)
    }

    fn has_finished(&self, group: &str, queue: Queue) -> Result<bool, Error> {
        Ok(self.resumption(group, queue)? == Some(self.bounds(queue)?.end))
    }
}
