//! Finds the consumer groups that read a topic, from their offsets and their members' subscriptions.

use std::collections::BTreeSet;
use std::ops::Range;

use ferrymq_model::limits::QUEUES_MAX;
use ferrymq_model::{QueueId, QueueOffset, names};

use crate::consumption::offsets::{group_key, read_offset_key};
use crate::keys::Table;
use crate::{Error, Queue, State, Topic, TopicId, pb};

/// A consumer group that reads a topic.
pub(crate) struct Consumer {
    pub group: String,
    /// Whether it reads the topic's ordinary queues. Otherwise it reads only the lite topics in which it has an offset.
    pub reads_whole: bool,
}

impl Consumer {
    fn subscribing(group: String, topic: &Topic) -> Self {
        Self { group, reads_whole: topic.config.message_type() != pb::MessageType::Lite }
    }

    /// Counts those of `offsets` that the group has yet to take. A message of a lite topic is in two queues, and counts
    /// in only one.
    pub fn untaken(&self, queue: QueueId, record: Option<pb::OffsetRecord>, offsets: &Range<QueueOffset>) -> u64 {
        let next = record.map(|record| record.offset).or(self.reads_whole.then_some(0)).filter(|_| self.reads(queue));
        next.map_or(0, |next| offsets.end.0.saturating_sub(next.max(offsets.start.0)))
    }

    pub fn reads(&self, queue: QueueId) -> bool {
        self.reads_whole == (queue < QUEUES_MAX)
    }
}

impl State {
    /// The consumer groups that have an offset in the topic, or a member that subscribes to it.
    pub fn consumer_groups_of(&self, name: &str, topic: TopicId) -> Result<BTreeSet<String>, Error> {
        let mut groups =
            BTreeSet::from_iter(self.existing_consumers(topic)?.into_iter().map(|consumer| consumer.group));
        groups.extend(self.roster().counts.subscribers(name).map(|(group, _)| group.to_owned()));
        Ok(groups)
    }

    /// The sorted names of the consumer groups that have an offset in the topic, or a member that will commit one.
    pub fn readers(&self, topic: TopicId) -> Result<Vec<String>, Error> {
        Ok(self.readers_of(topic)?.into_iter().map(|consumer| consumer.group).collect())
    }

    pub(crate) fn readers_of(&self, topic: TopicId) -> Result<Vec<Consumer>, Error> {
        let mut consumers = self.consumers(topic)?;
        if let Some((name, topic)) = self.topic(topic) {
            let roster = self.roster();
            let groups = roster.counts.subscribers(&name).filter(|(_, members)| members.committers > 0);
            consumers.extend(groups.map(|(group, _)| Consumer::subscribing(group.to_owned(), &topic)));
        }
        consumers.retain(|consumer| self.has_group(&consumer.group));
        consumers.sort_by(|one, other| one.group.cmp(&other.group));
        consumers.dedup_by(|one, other| one.group == other.group);
        Ok(consumers)
    }

    /// Whether more than `count` groups have an offset in the topic, or more than `count` have a member that subscribes
    /// to it.
    pub(crate) fn has_more_readers(&self, name: &str, topic: TopicId, count: usize) -> Result<bool, Error> {
        Ok(self.roster().counts.subscribers(name).nth(count).is_some()
            || self.consumers_from(topic, "").nth(count).transpose()?.is_some())
    }

    /// Like [`consumers`](Self::consumers), without the deleted groups whose offsets were kept.
    pub(crate) fn existing_consumers(&self, topic: TopicId) -> Result<Vec<Consumer>, Error> {
        let mut consumers = self.consumers(topic)?;
        consumers.retain(|consumer| self.has_group(&consumer.group));
        Ok(consumers)
    }

    /// The groups that have an offset in the topic. It reads one key of each, however many queues there are.
    pub(crate) fn consumers(&self, topic: TopicId) -> Result<Vec<Consumer>, Error> {
        self.consumers_from(topic, "").collect()
    }

    /// The groups that have an offset in the topic, in the order of their names from the group `first` on.
    pub(crate) fn consumers_from(
        &self,
        topic: TopicId,
        first: &str,
    ) -> impl Iterator<Item = Result<Consumer, Error>> + use<'_> {
        let mut keys = self.store.scan(group_key(first, topic), Table::Offsets.key().u64(topic.0).prefix_end());
        std::iter::from_fn(move || {
            Some(keys.next()?.and_then(|(key, _)| {
                let (group, queue) = read_offset_key(&key)?;
                keys.skip_to(group_key(group, topic).prefix_end());
                Ok(Consumer { group: group.to_owned(), reads_whole: queue.id < QUEUES_MAX })
            }))
        })
    }

    /// Every topic and group with an offset, or those of the group `only`. A topic without offsets costs nothing.
    pub(crate) fn all_consumers(&self, only: Option<&str>) -> Result<Vec<(TopicId, Consumer)>, Error> {
        let (mut start, mut consumers) = (Table::Offsets.key(), Vec::new());
        let end = start.prefix_end();
        while let Some((key, _)) = self.store.scan(start, end.clone()).next().transpose()? {
            let (group, Queue { topic, id }) = read_offset_key(&key)?;
            start = match only {
                Some(wanted) if group < wanted => group_key(wanted, topic),
                Some(_) => Table::Offsets.key().u64(topic.0).prefix_end(),
                None => group_key(group, topic).prefix_end(),
            };
            if only.is_none_or(|wanted| group == wanted) {
                consumers.push((topic, Consumer { group: group.to_owned(), reads_whole: id < QUEUES_MAX }));
            }
        }
        Ok(consumers)
    }

    /// The retry topics that hold a message, each with its group, which reads it even before it has an offset there.
    pub(crate) fn retry_readers(&self, only: Option<&str>) -> Result<Vec<(TopicId, Consumer)>, Error> {
        let catalog = self.catalog();
        let groups = catalog.consumer_groups().keys().filter(|&group| only.is_none_or(|only| only == group));
        let topics = groups.filter_map(|group| Some((catalog.find_topic(&names::retry_topic(group))?, group.clone())));
        let (topics, mut retry_readers) = (Vec::from_iter(topics), Vec::new());
        drop(catalog);
        for (topic, group) in topics {
            for id in 0..topic.queues() {
                if !self.bounds(topic.queue(id))?.is_empty() {
                    retry_readers.push((topic.id, Consumer { group, reads_whole: true }));
                    break;
                }
            }
        }
        Ok(retry_readers)
    }

    /// The topics that the groups' members subscribe to, except for members that broadcast.
    pub(crate) fn subscribers(&self, only: Option<&str>) -> Vec<(TopicId, Consumer)> {
        let mut wanted = BTreeSet::new();
        let roster = self.roster();
        for group in roster.consumer_groups().filter(|&group| only.is_none_or(|only| only == group)) {
            let members = roster.members(group).filter(|member| !member.consumer.broadcasting);
            let topics = members.flat_map(|member| member.consumer.subscriptions.keys());
            wanted.extend(topics.map(|topic| (group.to_owned(), topic.clone())));
        }
        drop(roster);
        let found = wanted.into_iter().filter_map(|(group, name)| {
            let topic = self.catalog().find_topic(&name)?;
            Some((topic.id, Consumer::subscribing(group, &topic)))
        });
        found.collect()
    }
}
