//! Lite topics: channels within one topic, which clients subscribe to one by one.
//!
//! Each is a further queue of its topic, with an id above those of the ordinary ones. A message is in both. A lite
//! topic lasts while it has a message or a subscriber.

use std::collections::BTreeMap;

use ferrymq_model::limits::QUEUES_MAX;
use ferrymq_model::{QueueId, QueueOffset, Timestamp, digest};

use crate::apply::{Apply, Located};
use crate::consumption::consumers::Consumer;
use crate::consumption::offsets::offset_key;
use crate::keys::{Key, Table};
use crate::leases::prefix;
use crate::messages::placements::Role;
use crate::outcome::Applied;
use crate::pb::subscribe::{Action, Start};
use crate::{Done, Effect, Error, Queue, Refusal, State, TopicId, pb};

/// The most other subscribers of its group that a new subscriber checks for being idle.
const IDLE_LOOKS_MAX: usize = 8;

fn subscriber_key(of: &pb::GroupTopic, client: u64) -> Key {
    prefix(Table::Subscribers, of).u64(client)
}

fn lite_key(topic: TopicId, name: &str) -> Key {
    Table::LiteTopics.key().u64(topic.0).name(name)
}

/// Whether the client has not subscribed for too long. A client that crashes never unsubscribes.
pub(crate) fn is_idle(subscriber: &pb::SubscriberRecord, idle_max_millis: u64, now: Timestamp) -> bool {
    Timestamp(subscriber.subscribed_millis).plus_millis(idle_max_millis) < now
}

impl Apply<'_> {
    pub fn enqueue_lite(&mut self, topic: TopicId, message: &Located<'_>) -> Result<(), Error> {
        let Some(name) = &message.attached.lite_topic else { return Ok(()) };
        let kind = self.state.catalog().topic_by_id(topic).map(|(_, topic)| topic.config.message_type());
        if kind == Some(pb::MessageType::Lite) {
            let queue = Queue { topic, id: self.lite_topic(topic, name)?.queue };
            let offset = self.enqueue(queue, message)?;
            self.record_placement(queue, Role::Queued(offset), message);
        }
        Ok(())
    }

    pub fn subscribe(&mut self, command: pb::Subscribe) -> Applied {
        let Some(of) = self.existing(&command.of) else { return Ok(Done::Nothing) };
        self.state.check_no_job(&of.consumer_group, None)?;
        let (topic, key) = (TopicId(of.topic), subscriber_key(of, digest::long(&command.client_id)));
        let old = self.state.subscriber(of, &command.client_id)?;
        let (is_new, old) = (old.is_none(), old.unwrap_or_default().queues);
        let mut queues = if command.action() == Action::Replace { BTreeMap::new() } else { old.clone() };
        let added = if command.action() == Action::Remove { &[][..] } else { &command.lite_topics };
        for name in &command.lite_topics {
            queues.remove(name);
        }
        let (count, limit) = (queues.len() + added.len(), command.lite_topics_max);
        if count > limit as usize {
            return Err(Refusal::TooManyLiteTopics { count, limit }.into());
        }
        // A new offset record is the same for every lite topic and takes a search to make, so it is made once.
        let mut new_record = None;
        for name in added {
            let known = old.get(name).or(queues.get(name)).copied();
            let queue = Queue { topic, id: known.map_or_else(|| self.count_subscriber(topic, name, 1), Ok)? };
            queues.insert(name.clone(), queue.id);
            if known.is_some() && command.start.is_none() {
                continue;
            }
            if self.state.offset_record(&of.consumer_group, queue)?.is_some() {
                if let Some(start) = command.start {
                    let offset = self.start_in(queue, start)?;
                    self.record_move(&of.consumer_group, queue, offset, pb::skip::Cause::Client)?;
                    self.move_offset(&of.consumer_group, queue, offset)?;
                }
                continue;
            }
            // The group gets an offset at once, so that what expires before it is consumed is counted.
            let offset = self.start_in(queue, command.start.unwrap_or(Start::Offset(0)))?;
            let first = self.state.bounds(queue)?.start;
            self.record_skip(&of.consumer_group, queue, first..offset, pb::skip::Cause::Client)?;
            let record = new_record.map_or_else(|| self.record_or_new(&of.consumer_group, queue), Ok)?;
            new_record = Some(record);
            self.store.put(offset_key(&of.consumer_group, queue), &pb::OffsetRecord { offset: offset.0, ..record });
        }
        for name in old.keys().filter(|name| !queues.contains_key(*name)) {
            self.count_subscriber(topic, name, -1)?;
        }
        if is_new {
            // A sweep finds the idle subscribers that are not reached here.
            let looks = if self.goes_in_steps() { IDLE_LOOKS_MAX } else { usize::MAX };
            for item in self.store.records(prefix(Table::Subscribers, of)).take(looks).take_while(|_| !self.is_spent())
            {
                let (key, record) = item?;
                self.forget_if_idle(topic, key, &record, command.idle_max_millis)?;
            }
        }
        match queues.is_empty() {
            true => self.store.delete(key),
            false => self.store.put(key, &pb::SubscriberRecord { queues, subscribed_millis: self.now.0 }),
        }
        self.effects.push(Effect::LeasesChanged(of.clone()));
        Ok(Done::Nothing)
    }

    pub fn forget_idle_subscriber(&self, of: &pb::GroupTopic, client: u64, idle_max_millis: u64) -> Result<(), Error> {
        let key = subscriber_key(of, client);
        let Some(record) = self.store.get(&key)? else { return Ok(()) };
        self.forget_if_idle(TopicId(of.topic), key, &record, idle_max_millis)
    }

    /// Deletes a lite topic that has no message and no subscriber, with the offsets that the topic's `consumers` have
    /// in it. An empty queue has no leases to delete.
    pub fn drop_unused_lite_topic(&self, topic: TopicId, name: &str, consumers: &[Consumer]) -> Result<(), Error> {
        let key = lite_key(topic, name);
        self.spend(8 + 2 * consumers.len());
        if let Some(record) = self.store.get(&key)?
            && self.state.is_unused(topic, &record)?
        {
            let queue = Queue { topic, id: record.queue };
            for consumer in consumers {
                self.store.delete(offset_key(&consumer.group, queue));
                self.drop_skips_in(&consumer.group, queue);
            }
            self.store.delete(queue.key(Table::Queues));
            self.store.delete(key);
        }
        Ok(())
    }

    /// Finds the lite topic, or creates it.
    fn lite_topic(&self, topic: TopicId, name: &str) -> Result<pb::LiteRecord, Error> {
        let (key, newest_key) = (lite_key(topic, name), Table::LiteTopics.key().u64(topic.0));
        if let Some(record) = self.store.get(&key)? {
            return Ok(record);
        }
        // Over the years the ids wrap around, and a queue's record shows that its id is taken.
        let mut queue = Queue { topic, id: self.store.get(&newest_key)?.unwrap_or(0) };
        loop {
            queue.id = queue.id.wrapping_add(1).max(QUEUES_MAX);
            if self.store.read(&queue.key(Table::Queues), |_| ())?.is_none() {
                break;
            }
        }
        let record = pb::LiteRecord { queue: queue.id, subscribers: 0 };
        self.store.put(newest_key, &queue.id);
        self.store.insert(queue.key(Table::Queues), &pb::QueueRecord::default());
        self.store.insert(key, &record);
        Ok(record)
    }

    fn count_subscriber(&self, topic: TopicId, name: &str, change: i32) -> Result<QueueId, Error> {
        let mut record = self.lite_topic(topic, name)?;
        record.subscribers = record.subscribers.saturating_add_signed(change);
        self.store.put(lite_key(topic, name), &record);
        Ok(record.queue)
    }

    fn start_in(&self, queue: Queue, start: Start) -> Result<QueueOffset, Error> {
        let bounds = self.state.bounds(queue)?;
        let offset = match start {
            Start::Offset(offset) => QueueOffset(offset),
            Start::BeforeEnd(count) => QueueOffset(bounds.end.0.saturating_sub(count)),
            Start::TimeMillis(time) => self.state.search(queue, Timestamp(time))?,
        };
        Ok(offset.clamp(bounds.start, bounds.end))
    }

    fn forget_if_idle(
        &self,
        topic: TopicId,
        key: Key,
        subscriber: &pb::SubscriberRecord,
        idle_max_millis: u64,
    ) -> Result<(), Error> {
        self.spend(2 + subscriber.queues.len());
        if is_idle(subscriber, idle_max_millis, self.now) {
            self.spend(4 * subscriber.queues.len());
            self.store.delete(key);
            for name in subscriber.queues.keys() {
                self.count_subscriber(topic, name, -1)?;
            }
        }
        Ok(())
    }
}

impl State {
    pub fn subscriber(&self, of: &pb::GroupTopic, client_id: &str) -> Result<Option<pb::SubscriberRecord>, Error> {
        self.store.get(&subscriber_key(of, digest::long(client_id)))
    }

    pub(crate) fn is_unused(&self, topic: TopicId, lite: &pb::LiteRecord) -> Result<bool, Error> {
        Ok(lite.subscribers == 0 && self.bounds(Queue { topic, id: lite.queue })?.is_empty())
    }
}
