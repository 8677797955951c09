//! How far each consumer group has got in each queue.
//!
//! A consumer that is running knows nothing of a reset, and goes on committing its old offsets. So a reset fences
//! the offset: commits are ignored until a consumer resumes from it, or the group has no member that commits. Some
//! consumers then still work off what they had fetched, so the offset stays until one commits what it was served since.

use std::ops::Range;

use ferrymq_model::limits::QUEUES_MAX;
use ferrymq_model::{QueueId, QueueOffset, Timestamp};

use crate::apply::Apply;
use crate::consumers::Consumer;
use crate::keys::{Key, Table};
use crate::outcome::{Applied, Stop};
use crate::pb::consumer::Mode;
use crate::pb::reset::Target;
use crate::pb::skip::Cause;
use crate::{Done, Effect, Error, Queue, Refusal, State, Topic, TopicId, pb};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Committed {
    /// The next one to consume.
    pub offset: QueueOffset,
    pub fenced: bool,
}

pub(crate) fn group_key(consumer_group: &str, topic: TopicId) -> Key {
    Table::Offsets.key().u64(topic.0).name(consumer_group)
}

pub(crate) fn offset_key(consumer_group: &str, queue: Queue) -> Key {
    group_key(consumer_group, queue.topic).u32(queue.id)
}

pub(crate) fn group_topic(consumer_group: &str, topic: TopicId) -> pb::GroupTopic {
    pb::GroupTopic { consumer_group: consumer_group.to_owned(), topic: topic.0 }
}

impl Apply<'_> {
    /// Takes every offset that it can, and answers with the last refusal.
    pub fn commit(&mut self, command: pb::Commit) -> Applied {
        let mut outcome = Ok(Done::Nothing);
        for commit in command.offsets {
            match self.commit_one(commit, command.groups) {
                Ok(()) => {}
                Err(Stop::Refused(refusal)) => outcome = Err(refusal.into()),
                Err(failure) => return Err(failure),
            }
        }
        outcome
    }

    fn commit_one(&mut self, mut commit: pb::commit::Offset, groups: Option<pb::Creation>) -> Result<(), Stop> {
        let at = commit.queue.take().unwrap_or_default();
        let (group, (topic, queue)) = (&*at.consumer_group, self.state.named_queue(&at)?);
        self.ensure_consumer_group(group, groups)?;
        let (offset, record) = (QueueOffset(commit.offset), self.state.offset_record(group, queue)?);
        if let Some(old) = record.filter(|old| old.fenced && self.state.has_committers(group)) {
            return if old.offset == offset.0 { Ok(()) } else { Err(Refusal::Fenced(QueueOffset(old.offset)).into()) };
        }
        if !self.guards_offsets() {
            return Ok(self.move_offset(group, queue, offset, false)?);
        }

        let bounds = self.state.bounds(queue)?;
        if offset > bounds.end {
            return Err(Refusal::OutsideQueue { queue: queue.id, offset, bounds }.into());
        }
        let served = commit.served.filter(|it| it.topic == topic.id.0 && (it.start..=it.end).contains(&offset.0));
        if served.is_none() {
            self.check_unserved(group, &topic, queue, record, &commit)?;
        }
        let Some(old) = record.filter(|old| !old.is_placeholder) else {
            if let Some(pb::commit::Served { jumped_from, start, .. }) = served {
                let (from, cause) = jumped_from.map_or((0, Cause::Start), |from| (from, Cause::Client));
                self.record_skip(group, queue, bounds.start.max(QueueOffset(from))..QueueOffset(start), cause)?;
            }
            return Ok(self.store_commit(group, queue, offset, served.is_some())?);
        };
        let is_rewound = commit.is_outsider && !self.state.has_leasers(group);
        if old.leased && !is_rewound {
            return Ok(self.commit_beside_leases(group, queue, old, offset)?);
        }
        // A client that has fetched what it commits has consumed it, unless it has said otherwise by jumping.
        if let Some(pb::commit::Served { jumped_from: Some(from), start, .. }) = served {
            self.record_skip(group, queue, QueueOffset(from.max(old.offset))..QueueOffset(start), Cause::Client)?;
        }
        if commit.is_outsider && !self.state.has_committers(group) {
            self.record_move(group, queue, offset, Cause::Client)?;
        } else if offset.0 < old.offset {
            self.unskip(group, queue, offset)?;
        }
        if offset.0 != old.offset || old.fenced || old.leased || (served.is_some() && !old.is_pinned) {
            self.store_commit(group, queue, offset, served.is_some())?;
        }
        Ok(())
    }

    /// Refuses a commit of what its connection was not served, if that may be left over from before a move.
    fn check_unserved(
        &self,
        group: &str,
        topic: &Topic,
        queue: Queue,
        record: Option<pb::OffsetRecord>,
        commit: &pb::commit::Offset,
    ) -> Result<(), Stop> {
        let offset = QueueOffset(commit.offset);
        if let Some(old) = record.filter(|old| old.is_pinned && old.offset != offset.0)
            && !commit.is_outsider
            && self.state.has_committers(group)
        {
            return Err(Refusal::Fenced(QueueOffset(old.offset)).into());
        }
        match self.state.outdated(group, topic, queue, offset, !commit.is_outsider, self.now)? {
            Some(_) => Err(Refusal::Outdated(offset).into()),
            None => Ok(()),
        }
    }

    fn store_commit(&mut self, group: &str, queue: Queue, offset: QueueOffset, is_served: bool) -> Result<(), Error> {
        let record = self.moved_record(group, queue, offset)?;
        let confirmed_index = if is_served { self.index } else { record.confirmed_index };
        self.store.put(offset_key(group, queue), &pb::OffsetRecord { confirmed_index, ..record });
        Ok(())
    }

    /// What a member has pulled needs no lease, and what another has acked stays so.
    fn commit_beside_leases(
        &mut self,
        group: &str,
        queue: Queue,
        old: pb::OffsetRecord,
        offset: QueueOffset,
    ) -> Result<(), Error> {
        self.settle_all(&group_topic(group, queue.topic), queue.id, QueueOffset(0)..offset)?;
        if offset.0 >= old.offset {
            match self.state.has_leasers(group) {
                true => self.advance_cursor(group, queue, offset, 0)?,
                false => self.move_offset(group, queue, offset, false)?,
            }
        }
        Ok(())
    }

    /// The group goes on from `offset`, so its leases in the queue end, and their receipts are void.
    pub fn move_offset(&mut self, group: &str, queue: Queue, offset: QueueOffset, fenced: bool) -> Result<(), Error> {
        let (record, is_pinned) = (self.moved_record(group, queue, offset)?, fenced && self.guards_offsets());
        self.store.put(offset_key(group, queue), &pb::OffsetRecord { fenced, is_pinned, ..record });
        Ok(())
    }

    fn moved_record(&mut self, group: &str, queue: Queue, offset: QueueOffset) -> Result<pb::OffsetRecord, Error> {
        let pb::OffsetRecord { leased, since_millis, confirmed_index, .. } = self.record_or_new(group, queue)?;
        if leased {
            self.drop_leases(&group_topic(group, queue.topic), queue.id)?;
        }
        Ok(pb::OffsetRecord { offset: offset.0, since_millis, confirmed_index, ..Default::default() })
    }

    pub fn record_or_new(&self, group: &str, queue: Queue) -> Result<pb::OffsetRecord, Error> {
        if let Some(record) = self.state.offset_record(group, queue)? {
            return Ok(record);
        }
        let since = self.guards_offsets().then(|| self.state.reading_since(group, queue.topic)).transpose()?;
        Ok(pb::OffsetRecord { since_millis: since.map_or(0, |it| it.unwrap_or(self.now).0), ..Default::default() })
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
        let broadcasts = self.state.roster().members(group).any(|member| member.consumer.broadcasting);
        let mut pushed = Vec::new();
        for &(id, offset) in &offsets {
            // A member that keeps what it has fetched must drop that only if it is to be skipped.
            if broadcasts || self.state.committed(group, topic.queue(id))?.is_none_or(|old| old.offset <= offset) {
                pushed.push((id, offset));
            }
            self.record_move(group, topic.queue(id), offset, Cause::Seek)?;
            self.move_offset(group, topic.queue(id), offset, fenced)?;
            self.effects.push(Effect::QueueChanged(topic.queue(id)));
        }
        if !pushed.is_empty() && self.state.roster().members(group).any(|member| member.needs_rewind()) {
            let pb::Reset { consumer_group, topic, .. } = command;
            self.effects.push(Effect::Rewind { consumer_group, topic, offsets: pushed });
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
        let (group, may_skip) = (&command.consumer_group, command.may_skip);
        let limit = match self.state.committed(group, queue)? {
            Some(committed) => Some(committed.offset),
            // A group that reads the topic has yet to consume all of such a queue.
            None if self.guards_offsets() => self.state.reading_since(group, queue.topic)?.map(|_| bounds.start),
            None => None,
        };
        Ok(limit.filter(|_| !may_skip).map_or(offset, |limit| offset.min(limit)))
    }

    pub fn resume(&mut self, command: pb::Resume) -> Applied {
        let (at, offset) = (command.queue.unwrap_or_default(), QueueOffset(command.offset));
        let (group, queue) = (&at.consumer_group, self.state.catalog().topic(&at.topic)?.queue(at.queue));
        let committed = self.state.committed(group, queue)?;
        // Another reset has come in between.
        if let Some(old) = committed.filter(|old| old.fenced && old.offset != offset) {
            return Err(Refusal::Fenced(old.offset).into());
        }
        if !self.guards_offsets() {
            if committed.is_some_and(|old| old.fenced) {
                self.move_offset(group, queue, offset, false)?;
            }
            return Ok(Done::Nothing);
        }
        let bounds = self.state.bounds(queue)?;
        if command.topic != queue.topic.0 || (committed.is_none() && offset > bounds.end) {
            return Err(Refusal::Outdated(offset).into());
        }
        let mut record = self.record_or_new(group, queue)?;
        if committed.is_none() {
            self.ensure_consumer_group(group, command.groups)?;
            self.record_skip(group, queue, bounds.start..offset, Cause::Start)?;
            (record.offset, record.is_placeholder) = (offset.0, false);
        }
        let fenced = record.fenced && record.offset != offset.0;
        self.store.put(offset_key(group, queue), &pb::OffsetRecord { fenced, confirmed_index: self.index, ..record });
        Ok(Done::Nothing)
    }

    /// Moves the group past `offsets`, which expire, and returns how many of them it had not consumed.
    pub fn pass_over(&mut self, consumer: &Consumer, queue: Queue, offsets: Range<QueueOffset>) -> Result<u64, Error> {
        let (group, record) = (&consumer.group, self.state.offset_record(&consumer.group, queue)?);
        let (untaken, mut unsettled) = (consumer.untaken(queue.id, record, &offsets), 0);
        let mut first = QueueOffset(offsets.end.0 - untaken);
        if let Some(record) = record {
            if record.offset < offsets.end.0 {
                self.store.put(offset_key(group, queue), &pb::OffsetRecord { offset: offsets.end.0, ..record });
            }
            if record.leased {
                first = first.min(self.state.first_unsettled(group, queue)?.unwrap_or(first));
                unsettled = self.settle_all(&group_topic(group, queue.topic), queue.id, offsets.clone())?;
            }
        }
        let count = untaken + if consumer.reads(queue.id) { unsettled } else { 0 };
        // The offsets of a deleted group may have been kept.
        if self.state.catalog().consumer_group(group).is_some() {
            self.record_counted_skip(group, queue, first..offsets.end, count, Cause::Retention)?;
        }
        Ok(count)
    }

    pub fn drop_offsets_of(&self, consumer_group: &str) -> Result<(), Error> {
        let topics: Vec<_> = self.state.catalog().topics().map(|(_, topic)| topic.id).collect();
        for topic in topics {
            let (mut is_read, mut is_leased) = (false, false);
            for item in self.store.records::<pb::OffsetRecord>(group_key(consumer_group, topic)) {
                let (key, record) = item?;
                (is_read, is_leased) = (true, is_leased | record.leased);
                self.store.delete(key);
            }
            self.drop_skips(consumer_group, topic, is_read)?;
            if is_leased {
                self.drop_all_leases(&group_topic(consumer_group, topic));
            }
        }
        Ok(())
    }
}

impl State {
    /// Everything before it is consumed, whether by pulls or by leases.
    pub fn committed(&self, consumer_group: &str, queue: Queue) -> Result<Option<Committed>, Error> {
        let Some(record) = self.offset_record(consumer_group, queue)?.filter(|it| !it.is_placeholder) else {
            return Ok(None);
        };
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
        records
            .take(QUEUES_MAX as usize)
            .try_fold(None, |any, item| Ok(any.max(Some(item?.1).filter(|it| !it.is_placeholder).map(|it| it.leased))))
    }

    pub(crate) fn offset_record(&self, consumer_group: &str, queue: Queue) -> Result<Option<pb::OffsetRecord>, Error> {
        self.store.get(&offset_key(consumer_group, queue))
    }

    fn named_queue(&self, at: &pb::GroupQueue) -> Result<(Topic, Queue), Refusal> {
        let topic = self.catalog().topic(&at.topic)?;
        match at.queue < topic.queues() {
            true => Ok((topic, topic.queue(at.queue))),
            false => Err(Refusal::NoSuchQueue { topic: at.topic.clone(), queue: at.queue, queues: topic.queues() }),
        }
    }

    /// Broadcasting members keep their own offsets, so a fence is not for them.
    fn has_committers(&self, consumer_group: &str) -> bool {
        self.roster().members(consumer_group).any(|member| !member.consumer.broadcasting)
    }

    fn has_leasers(&self, consumer_group: &str) -> bool {
        self.roster().members(consumer_group).any(|member| member.consumer.mode() == Mode::Pop)
    }
}
