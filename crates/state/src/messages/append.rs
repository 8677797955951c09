//! Applies a send: finds its queue, and gives each message to that queue, to a timer or to a transaction.
//!
//! A send is refused before any of its messages is stored. Its messages get consecutive offsets, except for resends
//! that the topic remembers.

use ferrymq_model::{Permissions, Position, QueueId, QueueOffset, Timestamp, digest};
use smallvec::SmallVec;

use crate::apply::{Apply, Located};
use crate::messages::placements::Role;
use crate::metadata::shrink;
use crate::outcome::{Applied, Stop};
use crate::pb::timer_record::Schedule;
use crate::{Done, Effect, Error, Placement, Queue, Refusal, Sent, Topic, pb};

impl Apply<'_> {
    pub fn append(&mut self, command: &pb::Append) -> Applied {
        let mut messages = SmallVec::<[Located<'_>; 1]>::new();
        for attached in &command.messages {
            messages.push(self.locate(attached)?);
        }
        let first = messages.first().ok_or(Error::UnknownCommand(self.index))?.position;
        let requester = command.reply_to.as_ref().map(|id| self.requester(id)).transpose()?.unwrap_or_default();
        if let Some(refusal) = self.admission_refusal(command)
            && !self.is_resend(command)?
        {
            return Err(refusal.into());
        }
        let (topic, queue) = self.destination(command, first)?;

        let mut sent = None;
        for message in &messages {
            let record = match self.earlier_send(&topic, message.attached)? {
                Some(record) => record,
                None => {
                    let record = self.accept(&topic, queue, message, command)?;
                    self.remember_send(&topic, message.attached, &record)?;
                    for &connection in &requester {
                        let (offset, stored) = (record.offset.map(QueueOffset), self.now);
                        let Located { position, location, .. } = *message;
                        let message = Box::new(Placement { position, queue, offset, location, stored });
                        self.effects.push(Effect::Reply { connection, message });
                    }
                    record
                }
            };
            let sent = sent.get_or_insert_with(|| Sent {
                queue: record.queue,
                offset: record.offset.map(QueueOffset),
                positions: SmallVec::new(),
                due: record.due_millis.map(Timestamp),
            });
            sent.positions.push(Position(record.position));
        }
        Ok(sent.map_or(Done::Nothing, Done::Sent))
    }

    /// Refuses a send to a read-only broker group, or one that exceeds the quota of pending messages. Retries, dead
    /// letters and replies are exempt, because consuming what was accepted before has to go on.
    fn admission_refusal(&self, command: &pb::Append) -> Option<Refusal> {
        if command.is_failure || command.reply_to.is_some() {
            return None;
        }
        if self.state.catalog().is_read_only() {
            return Some(Refusal::ReadOnly);
        }
        let is_pending = command.half.is_some() || self.due_time(command.delay) > self.now;
        let limit = command.pending_len_max.filter(|_| is_pending)?;
        let (pending, added_len) =
            (self.state.pending(), command.messages.iter().map(|it| u64::from(it.len)).sum::<u64>());
        let len =
            pending.len + added_len + (pending.timers + pending.halves + 1) * u64::from(command.pending_overhead_len);
        (len > limit).then_some(Refusal::PendingFull { len, limit })
    }

    /// Whether all messages are stored already. Such a send is not refused, or its producer would store it a second
    /// time elsewhere.
    fn is_resend(&self, command: &pb::Append) -> Result<bool, Error> {
        let Some(topic) = self.state.catalog().find_topic(&command.topic) else { return Ok(false) };
        for message in &command.messages {
            if self.earlier_send(&topic, message)?.is_none() {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Finds the send's topic and queue. It creates the topic only if nothing else refuses the send.
    fn destination(&mut self, command: &pb::Append, first: Position) -> Result<(Topic, Queue), Stop> {
        let name = &command.topic;
        let found = self.state.catalog().find_topic(name);
        let config = match found {
            Some(topic) => topic.config,
            None => self.config_of_new(command).ok_or_else(|| Refusal::NoSuchTopic(name.clone()))?,
        };
        if let Some(create) = &command.create {
            self.state.catalog().check_room_for_topic(name, create.topics_max)?;
        }
        if !Permissions(config.permissions).allow(Permissions::WRITE) || config.write_queues == 0 {
            return Err(Refusal::NotWritable(name.clone()).into());
        }
        let queue = shrink::successor(&config, pick_queue(command, &config, first), self.now);
        // A producer with an older route may still pick a queue that is only being read.
        let queues = config.read_queues.max(config.write_queues);
        if queue >= queues {
            return Err(Refusal::NoSuchQueue { topic: name.clone(), queue, queues }.into());
        }
        let topic = found.map_or_else(|| self.store_topic(name, config), Ok)?;
        Ok((topic, topic.queue(queue)))
    }

    fn config_of_new(&self, command: &pb::Append) -> Option<pb::TopicConfig> {
        let create = command.create.as_ref()?;
        let Some(template) = &create.template else {
            return Some(Topic::plain_config(create.queues, Permissions::READ_WRITE));
        };
        let template = self.state.catalog().find_topic(template).filter(|topic| topic.allows(Permissions::INHERIT))?;
        let permissions = Permissions(template.config.permissions).without(Permissions::INHERIT);
        Some(Topic::plain_config(create.queues.min(template.config.write_queues), permissions))
    }

    fn accept(
        &mut self,
        topic: &Topic,
        queue: Queue,
        message: &Located<'_>,
        command: &pb::Append,
    ) -> Result<pb::SentRecord, Error> {
        let position = message.position;
        let sent =
            pb::SentRecord { stored_millis: self.now.0, queue: queue.id, position: position.0, ..Default::default() };
        let pending = || pb::Pending {
            topic: topic.id.0,
            queue: queue.id,
            location: Some(message.location),
            id: message.attached.id,
            fingerprint: topic.config.dedup_window_millis.and(message.attached.fingerprint),
        };
        if let Some(half) = &command.half {
            self.store_pending(queue, None, message, command.is_findable);
            self.open_half(position, pending(), half, command.delay);
            return Ok(sent);
        }
        let due = self.due_time(command.delay);
        if due <= self.now {
            return Ok(pb::SentRecord { offset: Some(self.publish(queue, message)?.0), ..sent });
        }
        self.store_pending(queue, Some(due), message, command.is_findable);
        let schedule = if command.is_failure { Schedule::Retries } else { Schedule::Timers };
        self.set_timer(
            due,
            position,
            pb::TimerRecord {
                message: Some(pending()),
                is_absolute: self.is_absolute(command.delay),
                ..Default::default()
            },
            schedule,
        );
        Ok(pb::SentRecord { due_millis: Some(due.0), ..sent })
    }

    fn store_pending(&mut self, queue: Queue, due: Option<Timestamp>, message: &Located<'_>, is_findable: bool) {
        self.record_placement(queue, Role::Pending { due }, message);
        if is_findable {
            self.post_keys(queue.topic, message, true);
        }
    }

    /// Makes a message visible to consumers and to lookups.
    pub fn publish(&mut self, queue: Queue, message: &Located<'_>) -> Result<QueueOffset, Error> {
        let offset = self.enqueue(queue, message)?;
        self.record_placement(queue, Role::Queued(offset), message);
        self.post_keys(queue.topic, message, false);
        self.enqueue_lite(queue.topic, message)?;
        Ok(offset)
    }
}

fn pick_queue(command: &pb::Append, config: &pb::TopicConfig, first: Position) -> QueueId {
    let priority = command.priority.filter(|_| config.message_type() == pb::MessageType::Priority);
    match (priority, command.queue, command.key) {
        (Some(priority), ..) => priority.min(config.write_queues - 1),
        (None, Some(queue), _) => queue,
        (None, None, Some(key)) => digest::bucket(key, config.write_queues),
        (None, None, None) => {
            ((first.index() + u64::from(first.ordinal())) % u64::from(config.write_queues)) as QueueId
        }
    }
}
