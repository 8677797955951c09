//! Where a consumer starts in a queue, and where it is moved. This is the one rule for pulls, pops and receives.
//!
//! A group that reads a topic gets all that was stored since it began to, in whichever queue. Only a group that is new
//! to the topic may pass over what is there.
//!
//! A running consumer also holds an offset of its own. That means nothing once its topic has been created again, or
//! where a restore has given its offsets to other messages. Either is a break in the queue's history.

use std::ops::Range;

use ferrymq_model::limits::QUEUES_MAX;
use ferrymq_model::{QueueOffset, Timestamp, names};

use crate::consumption::offsets::group_key;
use crate::pb::consumer::Start;
use crate::{Error, Queue, State, Topic, TopicId, pb};

/// A new group that asks to start at the end reads a queue of at most this many messages from its start.
const YOUNG_QUEUE_LEN: u64 = 1 << 20;
/// How long after a break any consumer may hold an outdated offset, even if its group does not. It may broadcast, have
/// been paused, or have begun after the backup was taken.
const AFTERMATH_MILLIS: u64 = 5 * 60_000;

/// Where the offset at which a client pulls has come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetOrigin {
    /// Earlier answers on the client's connection have led to it, in this topic.
    Led,
    /// It is known to mean nothing, for example because the connection was led to it in an earlier topic of this name.
    Outdated,
    /// A push consumer holds it, which cannot choose its offsets.
    Pushed,
    /// Another kind of consumer holds it.
    Pulled,
    /// A tool that looks at one message has named it.
    Browsed,
}

impl State {
    /// Where the group goes on, if it has an offset in the queue.
    pub fn resume_offset(&self, group: &str, queue: Queue) -> Result<Option<QueueOffset>, Error> {
        let (committed, bounds) = (self.committed(group, queue)?, self.bounds(queue)?);
        // A slow consumer may commit an offset that has expired, and below level 3 one past the end could be stored.
        Ok(committed
            .map(|it| if bounds.contains(&it.offset) || it.offset == bounds.end { it.offset } else { bounds.start }))
    }

    /// Where the group starts in a queue in which it has no offset. `wish` is what its consumers ask for, if that is
    /// known. A result of `None` leaves the choice to them.
    pub fn start(&self, group: &str, queue: Queue, wish: Option<Start>) -> Result<Option<QueueOffset>, Error> {
        let bounds = self.bounds(queue)?;
        let is_young = bounds.start.0 == 0 && bounds.end.0 <= YOUNG_QUEUE_LEN && wish != Some(Start::Timestamp);
        let is_retry = self.catalog().topic_by_id(queue.topic).is_some_and(|it| names::retried_group(it.0).is_some());
        if wish == Some(Start::First) || is_young || is_retry || queue.id >= QUEUES_MAX {
            return Ok(Some(bounds.start));
        }
        let since = self.reading_since(group, queue.topic)?;
        if self.has_unknown_readers(queue.topic)? || since.map_or(Ok(false), |it| self.is_newer(queue, &bounds, it))? {
            return Ok(Some(bounds.start));
        }
        since.filter(|_| wish == Some(Start::Last)).map(|since| self.search(queue, since)).transpose()
    }

    /// Where the group's members ask to start, if they agree. A member that starts from a time overrides the others.
    pub fn requested_start(&self, group: &str) -> Option<Start> {
        let wishes = Vec::from_iter(self.roster().members(group).map(|member| member.consumer.start()));
        let agreed = wishes.first().copied().filter(|first| wishes.iter().all(|wish| wish == first));
        wishes.contains(&Start::Timestamp).then_some(Start::Timestamp).or(agreed)
    }

    /// Where a pull at `offset` is sent instead, if it cannot be served from there.
    pub fn corrected_offset(
        &self,
        group: &str,
        topic: &Topic,
        queue: Queue,
        (offset, held): (QueueOffset, OffsetOrigin),
        now: Timestamp,
    ) -> Result<Option<QueueOffset>, Error> {
        let Range { start, end } = self.bounds(queue)?;
        let own = || Ok::<_, Error>(self.resume_offset(group, queue)?.unwrap_or(start));
        let moved = match held {
            _ if offset < start => Some(start),
            OffsetOrigin::Led => None,
            OffsetOrigin::Outdated => Some(own()?).filter(|&own| own < offset),
            _ => self.outdated(group, topic, queue, offset, held != OffsetOrigin::Browsed, now)?,
        };
        Ok(match held {
            _ if moved.is_some() || offset <= end => moved,
            OffsetOrigin::Pushed => Some(own()?),
            OffsetOrigin::Pulled => Some(self.resume_offset(group, queue)?.unwrap_or(end)),
            _ => Some(end),
        })
    }

    /// Where a client must go back to, if its offset may be from before a break and would pass over messages.
    pub(crate) fn outdated(
        &self,
        group: &str,
        topic: &Topic,
        queue: Queue,
        offset: QueueOffset,
        is_consumer: bool,
        now: Timestamp,
    ) -> Result<Option<QueueOffset>, Error> {
        let Some(index) = self.open_break(group, topic, queue, is_consumer.then_some(now))? else { return Ok(None) };
        let (unchanged_end, own) = (self.first_from_entry(queue, index)?, self.resume_offset(group, queue)?);
        Ok(Some(own.unwrap_or(unchanged_end)).filter(|&safe| offset > safe.max(unchanged_end)))
    }

    /// Whether the group read the topic before a break, and none of its consumers has resumed in the queue since.
    pub fn awaits_resumption(&self, group: &str, topic: &Topic, queue: Queue) -> Result<bool, Error> {
        Ok(self.open_break(group, topic, queue, None)?.is_some())
    }

    /// The entry of the first break that the group has yet to resume from, or that is recent at `now`.
    pub(crate) fn open_break(
        &self,
        group: &str,
        topic: &Topic,
        queue: Queue,
        now: Option<Timestamp>,
    ) -> Result<Option<u64>, Error> {
        let mut breaks = self.catalog().restorations().to_vec();
        breaks.extend(topic.creation.filter(|_| topic.is_recreated));
        if breaks.is_empty() {
            return Ok(None);
        }
        let since = self.reading_since(group, queue.topic)?;
        let confirmed_index = self.offset_record(group, queue)?.map_or(0, |record| record.confirmed_index);
        let is_open = |at: &pb::Moment| match since {
            Some(since) if since.0 < at.millis && confirmed_index < at.index => true,
            Some(since) if since.0 >= at.millis && confirmed_index >= at.index => false,
            _ => now.is_some_and(|now| now < Timestamp(at.millis).plus_millis(AFTERMATH_MILLIS)),
        };
        Ok(breaks.into_iter().filter(is_open).map(|at| at.index).min())
    }

    /// When the group began to read the topic, here or in another broker group.
    pub(crate) fn reading_since(&self, group: &str, topic: TopicId) -> Result<Option<Timestamp>, Error> {
        let first = self.store.records::<pb::OffsetRecord>(group_key(group, topic)).next().transpose()?;
        Ok(first.map(|(_, record)| Timestamp(record.since_millis)))
    }

    /// Whether the queue holds nothing from before `time`.
    pub(crate) fn is_newer(&self, queue: Queue, bounds: &Range<QueueOffset>, time: Timestamp) -> Result<bool, Error> {
        Ok(self.stored_at(queue, Some(bounds.start), bounds)?.is_none_or(|first| first >= time))
    }
}
