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
    /// Of the last reset that a consumer may have to be told of, or zero.
    pub reset_index: u64,
    /// No consumer has got any further since that.
    pub is_pinned: bool,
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
            return Ok(self.move_offset(group, queue, offset)?);
        }

        let bounds = self.state.bounds(queue)?;
        if offset > bounds.end {
            return Err(Refusal::OutsideQueue { queue: queue.id, offset, bounds }.into());
        }
        let served = commit.served.take().filter(|served| served.topic == topic.id.0);
        let old = record.filter(|old| !old.is_placeholder);
        if let Some((served, old)) = served.as_ref().zip(old)
            && served.reset_index < old.reset_index
        {
            return if old.offset == offset.0 { Ok(()) } else { Err(Refusal::Fenced(QueueOffset(old.offset)).into()) };
        }
        let is_served = served.as_ref().is_some_and(|served| (served.start..=served.end).contains(&offset.0));
        if !is_served {
            self.check_unserved(group, &topic, queue, record, &commit)?;
        }
        let is_rewound = commit.is_outsider && !self.state.has_leasers(group);
        if let Some(old) = old.filter(|old| old.leased && !is_rewound) {
            return Ok(self.commit_beside_leases(group, queue, old, offset)?);
        }

        // A client has consumed what it commits, unless it is known not to have fetched that.
        let from = old.map_or(0, |old| old.offset).max(bounds.start.0);
        for gap in served.iter().flat_map(|served| &served.gaps) {
            let cause = if old.is_none() && gap.start == 0 { Cause::Start } else { Cause::Client };
            self.record_skip(group, queue, QueueOffset(gap.start.max(from))..QueueOffset(gap.end).min(offset), cause)?;
        }
        if old.is_some() && commit.is_outsider && !self.state.has_waiting_committers(group) {
            self.record_move(group, queue, offset, Cause::Client)?;
        } else if offset.0 < from {
            self.unskip(group, queue, offset)?;
        }
        if old.is_none_or(|old| offset.0 != old.offset || old.fenced || old.leased || (is_served && !old.is_pinned)) {
            self.store_commit(group, queue, offset, is_served)?;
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
                false => self.move_offset(group, queue, offset)?,
            }
        }
        Ok(())
    }

    /// The group goes on from `offset`, so its leases in the queue end, and their receipts are void.
    pub fn move_offset(&mut self, group: &str, queue: Queue, offset: QueueOffset) -> Result<(), Error> {
        let record = self.moved_record(group, queue, offset)?;
        self.store.put(offset_key(group, queue), &record);
        Ok(())
    }

    fn reset_offset(&mut self, group: &str, queue: Queue, offset: QueueOffset, fenced: bool) -> Result<(), Error> {
        let mut record = pb::OffsetRecord { fenced, ..self.moved_record(group, queue, offset)? };
        // A consumer that has pulled the queue may still be running, though it is out of touch.
        if self.guards_offsets() && (fenced || record.confirmed_index > 0) {
            (record.is_pinned, record.reset_index) = (true, self.index);
        }
        self.store.put(offset_key(group, queue), &record);
        Ok(())
    }

    fn moved_record(&mut self, group: &str, queue: Queue, offset: QueueOffset) -> Result<pb::OffsetRecord, Error> {
        let pb::OffsetRecord { leased, since_millis, confirmed_index, reset_index, .. } =
            self.record_or_new(group, queue)?;
        if leased {
            self.drop_leases(&group_topic(group, queue.topic), queue.id)?;
        }
        Ok(pb::OffsetRecord { offset: offset.0, since_millis, confirmed_index, reset_index, ..Default::default() })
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
            self.reset_offset(group, topic.queue(id), offset, fenced)?;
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
                self.move_offset(group, queue, offset)?;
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
            if !command.was_running {
                self.record_skip(group, queue, bounds.start..offset, Cause::Start)?;
            }
            (record.offset, record.is_placeholder) = (offset.0, false);
        }
        let fenced = record.fenced && record.offset != offset.0;
        self.store.put(offset_key(group, queue), &pb::OffsetRecord { fenced, confirmed_index: self.index, ..record });
        Ok(Done::Nothing)
    }

    /// Moves the group past `offsets`, which expire, and returns how many of them it had not consumed.
    pub fn pass_over(&mut self, consumer: &Consumer, queue: Queue, offsets: Range<QueueOffset>) -> Result<u64, Error> {
        let (group, record) = (&consumer.group, self.state.offset_record(&consumer.group, queue)?);
        let queues = self.state.catalog().topic_by_id(queue.topic).map_or(0, |(_, topic)| topic.queues());
        // Nothing is owed of a queue that had left the topic before the group came.
        if record.is_none() && (queues..QUEUES_MAX).contains(&queue.id) && self.guards_offsets() {
            return Ok(0);
        }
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
            reset_index: record.reset_index,
            is_pinned: record.is_pinned,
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

    /// Whether a member commits as a tool does, waiting for the answer. So its first commit on a connection looks like one.
    fn has_waiting_committers(&self, consumer_group: &str) -> bool {
        self.roster().members(consumer_group).any(|member| member.client.language == "CPP")
    }

    /// The offsets past the end of their queues that an earlier release has stored. It returns at most `count_max`.
    pub fn offsets_past_the_end(&self, count_max: usize) -> Result<Vec<pb::GroupQueue>, Error> {
        let mut found = Vec::new();
        for item in self.store.records::<pb::OffsetRecord>(Table::Offsets.key()) {
            let (key, record) = item?;
            let parts = key.u64_at(0).map(TopicId).zip(key.name_at(1)).zip(key.tail().copied().map(u32::from_be_bytes));
            let ((topic, group), id) = parts.ok_or(Error::Damaged("an offset's key is cut short"))?;
            let name = self.catalog().topic_by_id(topic).map(|(name, _)| name.to_string());
            if let Some(name) = name.filter(|_| record.since_millis == 0 && found.len() < count_max)
                && record.offset > self.bounds(Queue { topic, id })?.end.0
            {
                found.push(pb::GroupQueue { consumer_group: group.to_owned(), topic: name, queue: id });
            }
        }
        Ok(found)
    }

    fn has_leasers(&self, consumer_group: &str) -> bool {
        self.roster().members(consumer_group).any(|member| member.consumer.mode() == Mode::Pop)
    }
}
