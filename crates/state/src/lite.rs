//! Lite topics: channels within one topic, which clients subscribe to one by one.
//!
//! Each is a further queue of its topic, with an id above those of the ordinary ones. A message is in both.

use ferrymq_model::limits::QUEUES_MAX;
use ferrymq_model::{QueueId, QueueOffset, Timestamp, digest};

use crate::apply::{Apply, Located};
use crate::keys::{Key, Table};
use crate::leases::prefix;
use crate::outcome::Applied;
use crate::pb::subscribe::{Action, Start};
use crate::{Done, Effect, Error, Queue, Refusal, State, TopicId, pb};

fn subscriber_key(of: &pb::GroupTopic, client_id: &str) -> Key {
    prefix(Table::Subscribers, of).u64(digest::long(client_id))
}

impl Apply<'_> {
    pub fn enqueue_lite(&mut self, topic: TopicId, message: &Located<'_>) -> Result<(), Error> {
        let Some(name) = &message.attached.lite_topic else { return Ok(()) };
        let kind = self.state.catalog().topic_by_id(topic).map(|(_, topic)| topic.config.message_type());
        if kind == Some(pb::MessageType::Lite) {
            self.enqueue(Queue { topic, id: self.lite_queue(topic, name)? }, message)?;
        }
        Ok(())
    }

    pub fn subscribe(&mut self, command: pb::Subscribe) -> Applied {
        let Some(of) = self.existing(&command.of) else { return Ok(Done::Nothing) };
        let (topic, key) = (TopicId(of.topic), subscriber_key(of, &command.client_id));
        let old = self.state.subscriber(of, &command.client_id)?;
        let is_new = old.is_none();
        let mut queues = old.filter(|_| command.action() != Action::Replace).unwrap_or_default().queues;
        let added = if command.action() == Action::Remove { &[][..] } else { &command.lite_topics };
        for name in &command.lite_topics {
            queues.remove(name);
        }
        let (count, limit) = (queues.len() + added.len(), command.lite_topics_max);
        if count > limit as usize {
            return Err(Refusal::TooManyLiteTopics { count, limit }.into());
        }
        for name in added {
            let queue = Queue { topic, id: self.lite_queue(topic, name)? };
            queues.insert(name.clone(), queue.id);
            if let Some(start) = command.start {
                self.move_offset(&of.consumer_group, queue, self.start_in(queue, start)?, false)?;
            }
        }
        if is_new {
            self.forget_idle_subscribers(of, command.idle_max_millis)?;
        }
        match queues.is_empty() {
            true => self.store.delete(key),
            false => self.store.put(key, &pb::SubscriberRecord { queues, subscribed_millis: self.now.0 }),
        }
        self.effects.push(Effect::LeasesChanged(of.clone()));
        Ok(Done::Nothing)
    }

    /// Creates it if there is none.
    fn lite_queue(&self, topic: TopicId, name: &str) -> Result<QueueId, Error> {
        let count_key = Table::LiteTopics.key().u64(topic.0);
        let key = count_key.clone().name(name);
        if let Some(id) = self.store.get(&key)? {
            return Ok(id);
        }
        let count: u32 = self.store.get(&count_key)?.unwrap_or(0);
        let id = QUEUES_MAX.checked_add(count).ok_or(Error::Damaged("a topic has run out of queue ids"))?;
        self.store.put(count_key, &(count + 1));
        self.store.insert(key, &id);
        Ok(id)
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

    /// A client that crashes never unsubscribes.
    fn forget_idle_subscribers(&self, of: &pb::GroupTopic, idle_max_millis: u64) -> Result<(), Error> {
        for item in self.store.records::<pb::SubscriberRecord>(prefix(Table::Subscribers, of)) {
            let (key, record) = item?;
            if Timestamp(record.subscribed_millis).plus_millis(idle_max_millis) < self.now {
                self.store.delete(key);
            }
        }
        Ok(())
    }
}

impl State {
    pub fn subscriber(&self, of: &pb::GroupTopic, client_id: &str) -> Result<Option<pb::SubscriberRecord>, Error> {
        self.store.get(&subscriber_key(of, client_id))
    }
}
