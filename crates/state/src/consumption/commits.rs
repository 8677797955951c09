//! Commits, by which a client says that its group has consumed a queue up to an offset.
//!
//! A commit is refused if it may be left over from before a reset, a restore or the topic's re-creation, since it could
//! pass over messages that nobody has consumed.

use ferrymq_model::{QueueOffset, Timestamp};

use crate::apply::Apply;
use crate::consumption::offsets::{group_topic, offset_key};
use crate::outcome::{Applied, Stop};
use crate::pb::skip::Cause;
use crate::{Done, Error, Queue, Refusal, State, Topic, pb};

/// Refuses a commit that would move the group from where a reset has put it.
fn check_stays(record: pb::OffsetRecord, offset: QueueOffset) -> Result<(), Stop> {
    if record.offset == offset.0 { Ok(()) } else { Err(Refusal::Fenced(QueueOffset(record.offset)).into()) }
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
        let (group, topic) = (&*at.consumer_group, self.state.catalog().topic(&at.topic)?);
        let queue = topic.queue(topic.queues_of(&at.topic, Some(at.queue))?.start);
        self.state.check_offset_is_current(group, queue)?;
        self.ensure_consumer_group(group, groups)?;
        let (offset, record) = (QueueOffset(commit.offset), self.state.offset_record(group, queue)?);
        if let Some(old) = record.filter(|old| old.fenced && self.state.has_committers(group)) {
            return check_stays(old, offset);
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
            return check_stays(old, offset);
        }
        let is_served = served.as_ref().is_some_and(|served| served.covers(offset.0));
        if !is_served {
            self.check_unserved(group, &topic, queue, record, &commit)?;
        }
        let is_rewound = commit.is_outsider && !self.state.has_leasers(group);
        if let Some(old) = old.filter(|old| old.leased && !is_rewound) {
            return Ok(self.commit_beside_leases(group, queue, old, offset)?);
        }

        // A client has consumed what it commits, except for the gaps that it is known not to have fetched.
        let from = old.map_or(0, |old| old.offset).max(bounds.start.0);
        for gap in served.iter().flat_map(|served| &served.gaps) {
            let cause = if old.is_none() && gap.start == 0 { Cause::Start } else { Cause::Client };
            self.record_skip(group, queue, QueueOffset(gap.start.max(from))..QueueOffset(gap.end).min(offset), cause)?;
        }
        if old.is_some() && commit.is_outsider {
            self.record_move(group, queue, offset, Cause::Client)?;
        } else if offset.0 < from {
            self.unskip(group, queue, offset)?;
        }
        if old.is_none_or(|old| offset.0 != old.offset || old.fenced || old.leased || (is_served && !old.is_pinned)) {
            self.store_commit(group, queue, offset, is_served)?;
        }
        Ok(())
    }

    /// Refuses a commit of an offset that its connection was not served, if that may be left over from before a move.
    fn check_unserved(
        &self,
        group: &str,
        topic: &Topic,
        queue: Queue,
        record: Option<pb::OffsetRecord>,
        commit: &pb::commit::Offset,
    ) -> Result<(), Stop> {
        let offset = QueueOffset(commit.offset);
        if let Some(old) = record.filter(|old| old.is_pinned && !commit.is_outsider) {
            check_stays(old, offset)?;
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

    /// Applies a commit in a queue that has leases. What the member has pulled is settled, and what another has acked
    /// stays so.
    fn commit_beside_leases(
        &mut self,
        group: &str,
        queue: Queue,
        old: pb::OffsetRecord,
        offset: QueueOffset,
    ) -> Result<(), Error> {
        let has_passed = offset.0 >= old.offset;
        if has_passed && !self.state.has_leasers(group) {
            return self.move_offset(group, queue, offset);
        }
        self.settle_before(&group_topic(group, queue.topic), queue.id, offset)?;
        if has_passed {
            self.advance_cursor(group, queue, offset, 0)?;
        }
        Ok(())
    }
}

impl State {
    /// Whether apply would take the commit and change nothing, so that it need not be proposed. In doubt it returns
    /// false.
    pub fn is_idle_commit(
        &self,
        at: &pb::GroupQueue,
        commit: &pb::commit::Offset,
        now: Timestamp,
    ) -> Result<bool, Error> {
        let group = &*at.consumer_group;
        let topic = self.catalog().find_topic(&at.topic).filter(|topic| at.queue < topic.queues());
        let Some(topic) = topic.filter(|_| self.has_group(group) && !self.has_jobs(group)) else {
            return Ok(false);
        };
        let queue = topic.queue(at.queue);
        let Some(record) = self.offset_record(group, queue)?.filter(|it| !it.is_placeholder) else { return Ok(false) };
        if record.fenced {
            return Ok(record.offset == commit.offset && self.has_committers(group));
        }
        let stays = match record.leased {
            true => {
                self.has_leasers(group) && self.committed(group, queue)?.is_some_and(|it| it.offset.0 == commit.offset)
            }
            false => record.offset == commit.offset,
        };
        // After a break, even an unchanged commit matters: it confirms that the consumer is where it was led.
        Ok(stays
            && commit.offset <= self.bounds(queue)?.end.0
            && self.open_break(group, &topic, queue, Some(now))?.is_none())
    }

    fn has_leasers(&self, consumer_group: &str) -> bool {
        self.roster().counts.of_group(consumer_group).leasers > 0
    }
}
