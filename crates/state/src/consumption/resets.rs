//! Resets of a consumer group's offsets, and how its consumers resume from them.
//!
//! A consumer that is running knows nothing of a reset, and goes on committing its old offsets. So a reset fences
//! the offset: commits are ignored until a consumer resumes from it, or the group has no member that commits. Some
//! consumers then still work off what they had fetched, so the offset is pinned until one commits what it was served
//! since. Any that has yet to follow shows that by the reset's index in its commits.

use ferrymq_model::{QueueId, QueueOffset, Timestamp};

use crate::apply::Apply;
use crate::consumption::offsets::{group_topic, offset_key};
use crate::memory::jobs::first_unmoved;
use crate::outcome::{Applied, Stop};
use crate::pb::job_record::{Move, Work};
use crate::pb::reset::Target;
use crate::pb::skip::Cause;
use crate::{Done, ENTRY_WORK, Effect, Error, Queue, Refusal, State, Topic, pb};

/// The work of checking a target against one queue.
const CHECK_WORK: usize = 4;
/// The work of moving the group in one queue that has no leases.
const MOVE_WORK: usize = 64;

fn moved(job: &Move) -> Vec<(QueueId, QueueOffset)> {
    job.queues.iter().copied().zip(job.offsets.iter().copied().map(QueueOffset)).collect()
}

impl Apply<'_> {
    pub fn reset(&mut self, command: pb::Reset) -> Applied {
        let (group, topic) = (&command.consumer_group, self.state.catalog().topic(&command.topic)?);
        self.state.check_no_job(group, Some(topic.id))?;
        self.ensure_consumer_group(group, None)?;
        let queues = topic.queues_of(&command.topic, command.queue)?;
        // The proposer has checked all queues. In a queue that is not checked again, a target out of bounds means the
        // nearer end.
        let checked = self.state.check_target(&command, &topic, (self.allowance() / CHECK_WORK).max(1))?;
        self.spend(checked * CHECK_WORK);

        let members = self.state.roster().counts.of_group(group);
        let (fences, tells_broadcasters) = (members.committers > 0, members.broadcasters() > 0);
        let was_reading = self.guards_offsets() && self.state.reading_since(group, topic.id)?.is_some();
        // Members that broadcast never commit, so an offset for them would count all that follows as lag, and then as lost.
        let stores = fences || !tells_broadcasters || !self.guards_offsets() || was_reading;
        let (of, command) = (group_topic(group, topic.id), Some(command));
        let (next_queue, end_queue) = (queues.start, queues.end);
        let mut job =
            Move { command, next_queue, end_queue, fences, stores, tells_broadcasters, was_reading, ..Move::default() };
        if !self.move_queues(&topic, self.index, &mut job)? {
            return Ok(self.begin_job(of, Work::Move(job)));
        }
        self.tell_broadcasters(&job);
        Ok(Done::Reset(moved(&job)))
    }

    /// Goes on with the reset of the entry at `index`, and returns whether all its queues are moved.
    pub fn move_queues(&mut self, topic: &Topic, index: u64, job: &mut Move) -> Result<bool, Error> {
        while let Some((id, command)) = first_unmoved(job, 0).zip(job.command.as_ref()) {
            let (group, queue) = (&command.consumer_group, topic.queue(id));
            // A queue with many leases waits for the next entry, whose fresh allowance can record more exactly which
            // messages are skipped.
            let unsettled = self.state.offset_record(group, queue)?.and_then(|record| record.unsettled).unwrap_or(0);
            if command.queue.is_none() && self.allowance() <= (unsettled as usize).min(ENTRY_WORK / 2) {
                return Ok(false);
            }
            let offset = self.target(command, queue, index, job.was_reading)?;
            if job.stores {
                self.record_move(group, queue, offset, Cause::Seek)?;
                self.reset_offset(group, queue, offset, job.fences)?;
            }
            self.spend(MOVE_WORK);
            self.effects.push(Effect::QueueChanged(queue));
            job.queues.push(id);
            job.offsets.push(offset.0);
            job.next_queue = id + 1;
        }
        Ok(true)
    }

    /// Announces the end of a reset that was done in steps. It always returns true, for a job that is done.
    pub fn end_move(&mut self, of: &pb::GroupTopic, index: u64, job: &Move) -> bool {
        self.tell_broadcasters(job);
        self.effects.push(Effect::Moved { index, of: of.clone(), offsets: moved(job) });
        true
    }

    /// Has the broadcasting members told of the reset, since they keep their own offsets.
    fn tell_broadcasters(&mut self, job: &Move) {
        if let Some(command) = job.command.as_ref().filter(|_| job.tells_broadcasters) {
            let (consumer_group, topic) = (command.consumer_group.clone(), command.topic.clone());
            self.effects.push(Effect::ResetBroadcasters { consumer_group, topic, offsets: moved(job) });
        }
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

    /// Returns the offset that the reset in the entry at `index` moves the group to in one queue.
    fn target(&self, command: &pb::Reset, queue: Queue, index: u64, was_reading: bool) -> Result<QueueOffset, Error> {
        let mut bounds = self.state.bounds(queue)?;
        // A later step must not pass over what was sent after the reset.
        if index < self.index && !bounds.is_empty() {
            let last = self.state.slots(queue, QueueOffset(bounds.end.0 - 1)..bounds.end)?[0];
            if last.placement.location.index > index {
                bounds.end = self.state.first_from_entry(queue, index + 1)?;
            }
        }
        let offset = match command.offsets.get(&queue.id).copied().map(Target::Offset).or(command.target) {
            Some(Target::TimeMillis(time)) => self.state.search(queue, Timestamp(time))?,
            Some(Target::Offset(offset)) => QueueOffset(offset),
            None => bounds.end,
        };
        let offset = offset.clamp(bounds.start, bounds.end);
        if command.may_skip {
            return Ok(offset);
        }
        // A group that reads the topic has yet to consume all of a queue in which it has no offset.
        let committed = self.state.committed(&command.consumer_group, queue)?.map(|committed| committed.offset);
        Ok(committed.or(was_reading.then_some(bounds.start)).map_or(offset, |limit| offset.min(limit)))
    }

    /// Lifts the fence of a reset, or records where the group starts or goes on after a break.
    pub fn resume(&mut self, command: pb::Resume) -> Applied {
        let (at, offset) = (command.queue.unwrap_or_default(), QueueOffset(command.offset));
        let (group, queue) = (&at.consumer_group, self.state.catalog().topic(&at.topic)?.queue(at.queue));
        self.state.check_offset_is_current(group, queue)?;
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
}

impl State {
    /// Returns the refusal that the reset would get, if its target is an offset that one of its queues does not have.
    pub fn refusal_of(&self, command: &pb::Reset, topic: &Topic) -> Result<Option<Refusal>, Error> {
        match self.check_target(command, topic, usize::MAX) {
            Ok(_) => Ok(None),
            Err(Stop::Refused(refusal)) => Ok(Some(refusal)),
            Err(Stop::Failed(error)) => Err(error),
        }
    }

    /// Checks the target against at most `queues_max` queues, and returns how many those were.
    fn check_target(&self, command: &pb::Reset, topic: &Topic, queues_max: usize) -> Result<usize, Stop> {
        let Some(Target::Offset(offset)) = command.target else { return Ok(0) };
        let (queues, offset) = (topic.queues_of(&command.topic, command.queue)?.take(queues_max), QueueOffset(offset));
        for queue in queues.clone() {
            let bounds = self.bounds(topic.queue(queue))?;
            if offset < bounds.start || offset > bounds.end {
                return Err(Refusal::OutsideQueue { queue, offset, bounds }.into());
            }
        }
        Ok(queues.len())
    }
}
