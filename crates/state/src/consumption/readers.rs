//! Consumer groups that read a topic before they have an offset in it, because they read it in another broker group or
//! it holds their retries.
//!
//! Each gets a placeholder for an offset, so that its lag shows and no message passes it unrecorded.

use ferrymq_model::{QueueId, QueueOffset, Timestamp, names};
use ferrymq_proto::siblings::readings::Reading;

use crate::apply::Apply;
use crate::consumption::offsets::{group_topic, offset_key};
use crate::keys::{Key, Table};
use crate::outcome::Applied;
use crate::pb::job_record::{Introduction, Work};
use crate::pb::skip::Cause;
use crate::{Done, Error, Queue, State, Topic, TopicId, pb};

/// How long a deleted topic's readers are remembered, and how long a topic is assumed to have unknown readers.
pub(crate) const MEMORY_MILLIS: u64 = 7 * 24 * 3_600_000;
/// The work of reading the bounds of a queue.
const BOUNDS_WORK: usize = 2;
/// The work of also reading a queue's first message, or of recording its loss.
const QUEUE_WORK: usize = 16;

fn unknown_key(topic: TopicId) -> Key {
    Table::UnknownReaders.key().u64(topic.0)
}

impl Apply<'_> {
    /// Makes a retry topic's group its reader. A trim calls this first, so that retries which were never pulled count
    /// as missed.
    pub fn ensure_retry_reader(&self, name: &str, topic: TopicId) -> Result<(), Error> {
        let group = names::retried_group(name).filter(|_| self.guards_offsets());
        group.map_or(Ok(()), |group| self.ensure_placeholder(group, topic))
    }

    /// Makes an existing consumer group a reader of the topic, unless it has an offset there already.
    pub fn ensure_placeholder(&self, group: &str, topic: TopicId) -> Result<(), Error> {
        if self.state.has_group(group) && self.state.reading_since(group, topic)?.is_none() {
            let record = pb::OffsetRecord { is_placeholder: true, ..Default::default() };
            self.store.put(offset_key(group, Queue { topic, id: 0 }), &record);
        }
        Ok(())
    }

    pub fn introduce(&mut self, command: &pb::Introduce) -> Applied {
        let Some((name, topic)) = self.state.topic(TopicId(command.topic)) else { return Ok(Done::Nothing) };
        match command.has_unknown {
            Some(true) => self.store.put(unknown_key(topic.id), &self.now.0),
            Some(false) => self.store.delete(unknown_key(topic.id)),
            None => {}
        }
        for pb::introduce::Reader { consumer_group: group, since_millis } in &command.readers {
            if !self.add_reader(group, &name, &topic, Timestamp(*since_millis), command.groups)? {
                continue;
            }
            let mut job = Introduction::default();
            if !self.record_expired(group, &topic, &mut job)? {
                self.begin_job(group_topic(group, topic.id), Work::Introduction(job));
            }
        }
        Ok(Done::Nothing)
    }

    /// Records all that has expired so far as missed by a group that is introduced, and returns whether all queues are
    /// done.
    pub fn record_expired(&self, group: &str, topic: &Topic, job: &mut Introduction) -> Result<bool, Error> {
        while job.next_queue < topic.queues() && !self.is_spent() {
            let queue = topic.queue(job.next_queue);
            let expired = QueueOffset(0)..self.state.bounds(queue)?.start;
            self.spend(if expired.is_empty() { BOUNDS_WORK } else { QUEUE_WORK });
            self.count_missed(group, topic.id, expired.end.0)?;
            self.record_skip(group, queue, expired, Cause::Retention)?;
            job.next_queue += 1;
        }
        Ok(job.next_queue >= topic.queues())
    }

    /// Introduces the readers that `command` names to the topic that it has just created.
    pub fn introduce_to_new(&mut self, command: &pb::PutTopic, topic: &Topic) -> Result<(), Error> {
        for reader in &command.readers {
            // The other broker group's clock may be ahead.
            let since = Timestamp(reader.since_millis).min(self.now);
            self.add_reader(&reader.consumer_group, &command.name, topic, since, command.groups)?;
        }
        Ok(())
    }

    /// Returns whether the topic has gained a reader. The placeholder of a group that does not exist counts once it does.
    fn add_reader(
        &mut self,
        group: &str,
        name: &str,
        topic: &Topic,
        since: Timestamp,
        groups: Option<pb::Creation>,
    ) -> Result<bool, Error> {
        // A group with a job is introduced when the other broker group next tells of it.
        if self.state.has_jobs(group) {
            return Ok(false);
        }
        // The proposer has looked at all queues, so apply need not look beyond its allowance.
        let queues = topic.queues().min((self.allowance() / QUEUE_WORK).try_into().unwrap_or(u32::MAX));
        if !self.state.is_owed(group, name, topic, since, (0..queues).inspect(|_| self.spend(QUEUE_WORK)))? {
            return Ok(false);
        }
        let exists = self.ensure_consumer_group(group, groups).is_ok();
        let offset = self.state.bounds(topic.queue(0))?.start.0;
        let record = pb::OffsetRecord { offset, since_millis: since.0, is_placeholder: true, ..Default::default() };
        self.store.put(offset_key(group, topic.queue(0)), &record);
        Ok(exists)
    }
}

impl State {
    /// Lists the readers of one topic, or of all, for the other broker groups.
    pub fn readings(&self, only: Option<&str>) -> Result<Vec<Reading>, Error> {
        let consumers = match only.map(|name| self.catalog().find_topic(name)) {
            Some(Some(topic)) => self.consumers(topic.id)?.into_iter().map(|it| (topic.id, it)).collect(),
            Some(None) => Vec::new(),
            None => self.all_consumers(None)?,
        };
        let mut readings = Vec::new();
        for (id, consumer) in consumers.into_iter().filter(|(_, it)| it.reads_whole) {
            let exists = self.has_group(&consumer.group);
            let topic = self.catalog().topic_by_id(id).map(|(name, _)| name.to_string()).filter(|_| exists);
            if let Some((topic, since)) = topic.zip(self.reading_since(&consumer.group, id)?) {
                readings.push(Reading { topic, consumer_group: consumer.group, since_millis: since.0 });
            }
        }
        Ok(readings)
    }

    /// Whether a group that has read the topic elsewhere since `since` is unknown here, and is owed every message here.
    /// Otherwise its consumers choose where they start.
    pub fn needs_introduction(&self, group: &str, name: &str, topic: &Topic, since: Timestamp) -> Result<bool, Error> {
        self.is_owed(group, name, topic, since, 0..topic.queues())
    }

    fn is_owed(
        &self,
        group: &str,
        name: &str,
        topic: &Topic,
        since: Timestamp,
        queues: impl Iterator<Item = QueueId>,
    ) -> Result<bool, Error> {
        let is_special = names::retried_group(name).is_some() || topic.config.message_type() == pb::MessageType::Lite;
        if is_special || self.reading_since(group, topic.id)?.is_some() {
            return Ok(false);
        }
        if topic.creation.is_some_and(|creation| creation.millis >= since.0) {
            return Ok(true);
        }
        for queue in queues.map(|id| topic.queue(id)) {
            let bounds = self.bounds(queue)?;
            if bounds.start.0 > 0 || !self.is_newer(queue, &bounds, since)? {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// When a broker that has the topic, but does not report its readers, was last seen.
    pub fn unknown_readers_at(&self, topic: TopicId) -> Result<Option<Timestamp>, Error> {
        Ok(self.store.get(&unknown_key(topic))?.map(Timestamp))
    }

    /// Whether such a broker was seen lately, so that any group may be a reader of the topic.
    pub(crate) fn has_unknown_readers(&self, topic: TopicId) -> Result<bool, Error> {
        Ok(self.unknown_readers_at(topic)?.is_some_and(|time| self.time() < time.plus_millis(MEMORY_MILLIS)))
    }
}
