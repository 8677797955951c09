//! How far each consumer group has got in each queue.
//!
//! A consumer that is running knows nothing of a reset, and goes on committing its old offsets. So a reset fences
//! the offset: commits are ignored until a consumer resumes from it, or the group has no member that commits.

use std::ops::Range;

use ferrymq_model::limits::QUEUES_MAX;
use ferrymq_model::{QueueId, QueueOffset, Timestamp};

use crate::apply::Apply;
use crate::consumers::Consumer;
use crate::keys::{Key, Table};
use crate::outcome::{Applied, Stop};
use crate::pb::reset::Target;
use crate::{Done, Effect, Error, Queue, Refusal, State, TopicId, pb};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Committed {
    /// The next one to consume.
    pub offset: QueueOffset,
    pub fenced: bool,
}

fn missed_key(consumer_group: &str, topic: TopicId) -> Key {
    Table::Missed.key().u64(topic.0).name(consumer_group)
}

pub(crate) fn group_key(consumer_group: &str, topic: TopicId) -> Key {
    Table::Offsets.key().u64(topic.0).name(consumer_group)
}

pub(crate) fn offset_key(consumer_group: &str, queue: Queue) -> Key {
    group_key(consumer_group, queue.topic).u32(queue.id)
}

impl Apply<'_> {
    /// Takes every offset that it can, and answers with the last refusal.
    pub fn commit(&mut self, command: pb::Commit) -> Applied {
        let mut outcome = Ok(Done::Nothing);
        for commit in command.offsets {
            match self.commit_one(&commit.queue.unwrap_or_default(), commit.offset, command.groups) {
                Ok(()) => {}
                Err(Stop::Refused(refusal)) => outcome = Err(refusal.into()),
                Err(failure) => return Err(failure),
            }
        }
        outcome
    }

    fn commit_one(&mut self, at: &pb::GroupQueue, offset: u64, groups: Option<pb::Creation>) -> Result<(), Stop> {
        let topic = self.state.catalog().topic(&at.topic)?;
        if at.queue >= topic.queues() {
            return Err(
                Refusal::NoSuchQueue { topic: at.topic.clone(), queue: at.queue, queues: topic.queues() }.into()
            );
        }
        let (group, queue) = (&at.consumer_group, topic.queue(at.queue));
        self.ensure_consumer_group(group, groups)?;
        match self.state.committed(group, queue)? {
            Some(old) if old.fenced && old.offset.0 == offset => {}
            Some(old) if old.fenced => return Err(Refusal::Fenced(old.offset).into()),
            _ => self.move_offset(group, queue, QueueOffset(offset), false)?,
        }
        Ok(())
    }

    /// The group goes on from `offset`, so its leases in the queue end, and their receipts are void.
    pub fn move_offset(&mut self, group: &str, queue: Queue, offset: QueueOffset, fenced: bool) -> Result<(), Error> {
        if self.state.offset_record(group, queue)?.is_some_and(|old| old.leased) {
            self.drop_leases(&pb::GroupTopic { consumer_group: group.to_owned(), topic: queue.topic.0 }, queue.id)?;
        }
        self.store.put(offset_key(group, queue), &pb::OffsetRecord { offset: offset.0, fenced, leased: false });
        Ok(())
    }

    /// Leases follow the offset as it is in the log, so they need no fence.
    pub fn advance_cursor(&self, group: &str, queue: Queue, offset: QueueOffset) {
        self.store.put(offset_key(group, queue), &pb::OffsetRecord { offset: offset.0, fenced: false, leased: true });
    }

    pub fn reset(&mut self, command: pb::Reset) -> Applied {
        let (group, topic) = (&command.consumer_group, self.state.catalog().topic(&command.topic)?);
        self.ensure_consumer_group(group, None)?;
        let queues = match command.queue {
            Some(queue) if queue < topic.queues() => queue..queue + 1,
            Some(queue) => {
                return Err(Refusal::NoSuchQueue { topic: command.topic, queue, queues: topic.queues() }.into());
            }
            None => 0..topic.queues(),
        };
        let targets = queues.map(|id| Ok((id, self.target(&command, topic.queue(id))?)));
        let offsets: Vec<(QueueId, QueueOffset)> = targets.collect::<Result<_, Stop>>()?;

        let fenced = self.state.has_committers(group);
        for &(id, offset) in &offsets {
            self.move_offset(group, topic.queue(id), offset, fenced)?;
            self.effects.push(Effect::QueueChanged(topic.queue(id)));
        }
        if self.state.roster().members(group).any(|member| member.consumer.broadcasting) {
            let pb::Reset { consumer_group, topic, .. } = command;
            self.effects.push(Effect::Rewind { consumer_group, topic, offsets: offsets.clone() });
        }
        Ok(Done::Reset(offsets))
    }

    fn target(&self, command: &pb::Reset, queue: Queue) -> Result<QueueOffset, Stop> {
        let bounds = self.state.bounds(queue)?;
        let offset = match command.target {
            Some(Target::TimeMillis(time)) => self.state.search(queue, Timestamp(time))?,
            Some(Target::Offset(offset)) => QueueOffset(offset),
            None => bounds.end,
        };
        if offset < bounds.start || offset > bounds.end {
            return Err(Refusal::OutsideQueue { queue: queue.id, offset, bounds }.into());
        }
        let limit = self.state.committed(&command.consumer_group, queue)?.filter(|_| !command.may_skip);
        Ok(limit.map_or(offset, |committed| offset.min(committed.offset)))
    }

    pub fn resume(&mut self, command: pb::Resume) -> Applied {
        let at = command.queue.unwrap_or_default();
        let queue = self.state.catalog().topic(&at.topic)?.queue(at.queue);
        match self.state.committed(&at.consumer_group, queue)? {
            // Another reset has come in between.
            Some(old) if old.fenced && old.offset.0 != command.offset => return Err(Refusal::Fenced(old.offset).into()),
            Some(old) if old.fenced => self.move_offset(&at.consumer_group, queue, old.offset, false)?,
            _ => {}
        }
        Ok(Done::Nothing)
    }

    /// Moves the group past `offsets`, which expire, and returns how many of them it had not consumed.
    pub fn pass_over(&mut self, consumer: &Consumer, queue: Queue, offsets: Range<QueueOffset>) -> Result<u64, Error> {
        let record = self.state.offset_record(&consumer.group, queue)?;
        let untaken = consumer.untaken(queue.id, record, &offsets);
        let Some(record) = record else { return Ok(untaken) };
        if record.offset < offsets.end.0 {
            self.store.put(offset_key(&consumer.group, queue), &pb::OffsetRecord { offset: offsets.end.0, ..record });
        }
        let of = pb::GroupTopic { consumer_group: consumer.group.clone(), topic: queue.topic.0 };
        let unsettled = if record.leased { self.expire_leases(&of, queue.id, offsets)? } else { 0 };
        Ok(untaken + if consumer.reads(queue.id) { unsettled } else { 0 })
    }

    pub fn count_missed(&self, consumer_group: &str, topic: TopicId, count: u64) -> Result<(), Error> {
        self.store.put(missed_key(consumer_group, topic), &(self.state.missed(consumer_group, topic)? + count));
        Ok(())
    }

    pub fn drop_offsets_of(&self, consumer_group: &str) -> Result<(), Error> {
        let topics: Vec<_> = self.state.catalog().topics().map(|(_, topic)| topic.id).collect();
        for topic in topics {
            let mut is_leased = false;
            for item in self.store.records::<pb::OffsetRecord>(group_key(consumer_group, topic)) {
                let (key, record) = item?;
                is_leased |= record.leased;
                self.store.delete(key);
            }
            if self.state.missed(consumer_group, topic)? > 0 {
                self.store.delete(missed_key(consumer_group, topic));
            }
            if is_leased {
                self.drop_all_leases(&pb::GroupTopic { consumer_group: consumer_group.to_owned(), topic: topic.0 });
            }
        }
        Ok(())
    }
}

impl State {
    /// Everything before it is consumed, whether by pulls or by leases.
    pub fn committed(&self, consumer_group: &str, queue: Queue) -> Result<Option<Committed>, Error> {
        let Some(record) = self.offset_record(consumer_group, queue)? else { return Ok(None) };
        let unsettled = if record.leased { self.first_unsettled(consumer_group, queue)? } else { None };
        Ok(Some(Committed {
            offset: unsettled.unwrap_or(QueueOffset(record.offset)),
            fenced: record.fenced && self.has_committers(consumer_group),
        }))
    }

    /// The first message of the queue that the group has not taken for a lease. An offset past the end counts as none,
    /// since it would pass over each message as that arrives.
    pub fn cursor(&self, consumer_group: &str, queue: Queue) -> Result<Option<QueueOffset>, Error> {
        let (record, bounds) = (self.offset_record(consumer_group, queue)?, self.bounds(queue)?);
        Ok(record.map(|record| QueueOffset(record.offset).max(bounds.start)).filter(|&offset| offset <= bounds.end))
    }

    /// Whether the group's offsets in the topic are moved by leases. `None` if it has none there.
    pub fn is_leasing(&self, consumer_group: &str, topic: TopicId) -> Result<Option<bool>, Error> {
        let records = self.store.records::<pb::OffsetRecord>(group_key(consumer_group, topic));
        records.take(QUEUES_MAX as usize).try_fold(None, |any, item| Ok(any.max(Some(item?.1.leased))))
    }

    /// How many of the topic's messages have expired before the group consumed them.
    pub(crate) fn missed(&self, consumer_group: &str, topic: TopicId) -> Result<u64, Error> {
        Ok(self.store.get(&missed_key(consumer_group, topic))?.unwrap_or(0))
    }

    pub(crate) fn offset_record(&self, consumer_group: &str, queue: Queue) -> Result<Option<pb::OffsetRecord>, Error> {
        self.store.get(&offset_key(consumer_group, queue))
    }

    /// Broadcasting members keep their own offsets, so a fence is not for them.
    fn has_committers(&self, consumer_group: &str) -> bool {
        self.roster().members(consumer_group).any(|member| !member.consumer.broadcasting)
    }
}
