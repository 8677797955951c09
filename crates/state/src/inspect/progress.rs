//! How far consumer groups are behind. This is the one rule for lag, whoever asks.

use std::ops::Range;
use std::sync::Arc;

use ferrymq_model::limits::QUEUES_MAX;
use ferrymq_model::{QueueId, QueueOffset, Timestamp};

use crate::consumption::consumers::Consumer;
use crate::consumption::offsets::{group_key, group_topic, read_offset_key};
use crate::{Error, Queue, Skipped, State, Topic, pb};

/// The most leases of one group in one topic that are counted as in flight. Any more count as ready.
const IN_FLIGHT_MAX: usize = 1 << 18;
/// The most queues and lite topics whose skips are read.
const SKIPPED_QUEUES_MAX: usize = 4096;

/// The messages that a consumer group has yet to finish.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Behind {
    /// The messages that are not handed out, or whose lease has run out. Those that a filter will pass over are
    /// included.
    pub ready: u64,
    /// The messages that are with a consumer, or wait for their retry.
    pub in_flight: u64,
    /// When the oldest of either kind was stored.
    pub oldest: Option<Timestamp>,
}

impl Behind {
    pub fn total(&self) -> u64 {
        self.ready + self.in_flight
    }

    pub fn age_millis(&self, now: Timestamp) -> Option<u64> {
        self.oldest.map(|oldest| now.0.saturating_sub(oldest.0))
    }
}

impl std::ops::Add for Behind {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let oldest = self.oldest.into_iter().chain(other.oldest).min();
        Self { ready: self.ready + other.ready, in_flight: self.in_flight + other.in_flight, oldest }
    }
}

impl std::iter::Sum for Behind {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| sum + part)
    }
}

/// A client's latest pull of a queue. Pulls are not in the log, so only the node that served it knows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Puller {
    /// The client's id, or its address if it has sent no heartbeat on that connection.
    pub client_id: String,
    /// The offset before which the client has been given every message.
    pub next: QueueOffset,
    pub seen: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct QueueProgress {
    pub id: QueueId,
    pub bounds: Range<QueueOffset>,
    /// The offset before which everything is consumed. It is `None` until the group has started in the queue.
    pub offset: Option<QueueOffset>,
    /// When the message before `offset` was stored, if it is still there. It is read only if a single group is asked
    /// for.
    pub last_consumed: Option<Timestamp>,
    /// The client that holds the queue's lock. It is read only if a single group is asked for.
    pub lock_holder: Option<String>,
    /// The latest pull, which the caller fills in, since the state does not know it.
    pub puller: Option<Puller>,
    /// The first message that was neither committed nor leased.
    untaken: QueueOffset,
    stored: Behind,
}

impl QueueProgress {
    /// Returns the queue's lag, in which messages that were pulled but not committed count as in flight.
    pub fn behind(&self) -> Behind {
        let pulled = self.handed_out().0 - self.untaken.0;
        Behind { ready: self.stored.ready - pulled, in_flight: self.stored.in_flight + pulled, ..self.stored }
    }

    /// The first message that no consumer has been given.
    pub fn handed_out(&self) -> QueueOffset {
        self.puller.as_ref().map_or(self.untaken, |puller| puller.next.clamp(self.untaken, self.bounds.end))
    }

    pub fn owner(&self) -> Option<&str> {
        self.lock_holder.as_deref().or(self.puller.as_ref().map(|puller| &*puller.client_id))
    }
}

/// The progress of one consumer group in one topic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Progress {
    pub consumer_group: String,
    pub topic: Arc<str>,
    /// The queues by id, from 0. It is empty if the group reads only lite topics.
    pub queues: Vec<QueueProgress>,
    pub skipped: Skipped,
    lite: Behind,
}

impl Progress {
    /// The number of messages that have expired before the group consumed them.
    pub fn missed(&self) -> u64 {
        self.skipped.totals.get(&pb::skip::Cause::Retention).copied().unwrap_or(0)
    }

    pub fn behind(&self) -> Behind {
        self.queues.iter().map(QueueProgress::behind).sum::<Behind>() + self.lite
    }
}

impl State {
    /// Lists the progress of one group, or of all, in each topic where it has an offset, a member that will commit one,
    /// or a retry. It is sorted by group and then by topic.
    pub fn progress(&self, only: Option<&str>, now: Timestamp) -> Result<Vec<Progress>, Error> {
        let mut all = Vec::new();
        let mut consumers = self.all_consumers(only)?;
        consumers.extend(self.subscribers(only));
        consumers.extend(self.retry_readers(only)?);
        // The sort is stable, so a consumer with an offset is the one that is kept.
        consumers.sort_by(|(topic, one), (other_topic, other)| (&one.group, topic).cmp(&(&other.group, other_topic)));
        consumers.dedup_by(|(topic, one), (other_topic, other)| one.group == other.group && topic == other_topic);
        for (id, consumer) in consumers {
            let Some((name, topic)) = self.topic(id).filter(|_| self.has_group(&consumer.group)) else {
                continue;
            };
            let mut progress = self.progress_in(&consumer, name, &topic, now)?;
            for it in progress.queues.iter_mut().filter(|_| only.is_some()) {
                let (queue, last) = (topic.queue(it.id), it.offset.and_then(|offset| offset.0.checked_sub(1)));
                it.lock_holder = self.lock_holder(&consumer.group, queue, now)?;
                it.last_consumed = self.stored_at(queue, last.map(QueueOffset), &it.bounds)?;
            }
            all.push(progress);
        }
        all.sort_by(|one, other| (&one.consumer_group, &one.topic).cmp(&(&other.consumer_group, &other.topic)));
        Ok(all)
    }

    /// Lists the progress of each of the topic's [`readers`](Self::readers).
    pub fn progress_of_topic(&self, name: &Arc<str>, topic: &Topic, now: Timestamp) -> Result<Vec<Progress>, Error> {
        self.readers_of(topic.id)?.iter().map(|consumer| self.progress_in(consumer, name.clone(), topic, now)).collect()
    }

    pub(crate) fn progress_in(
        &self,
        consumer: &Consumer,
        name: Arc<str>,
        topic: &Topic,
        now: Timestamp,
    ) -> Result<Progress, Error> {
        let (mut queues, mut lite, mut counts) = (Vec::new(), Behind::default(), None);
        let mut read = |id, record: Option<pb::OffsetRecord>| {
            if counts.is_none() && record.is_some_and(|record| record.leased) {
                counts = Some(self.in_flight(&group_topic(&consumer.group, topic.id), now, IN_FLIGHT_MAX)?);
            }
            let in_flight = counts.as_ref().and_then(|counts| counts.get(&id)).copied().unwrap_or(0);
            self.queue_progress(consumer, topic.queue(id), record, in_flight)
        };
        if consumer.reads_whole {
            for id in 0..topic.queues() {
                queues.push(read(id, self.offset_record(&consumer.group, topic.queue(id))?)?);
            }
        } else {
            for item in self.store.records(group_key(&consumer.group, topic.id)) {
                let (key, record) = item?;
                let id = read_offset_key(&key)?.1.id;
                if id >= QUEUES_MAX {
                    lite = lite + read(id, Some(record))?.stored;
                }
            }
        }
        let skipped = self.skipped(&consumer.group, topic.id, SKIPPED_QUEUES_MAX)?;
        Ok(Progress { consumer_group: consumer.group.clone(), topic: name, queues, skipped, lite })
    }

    fn queue_progress(
        &self,
        consumer: &Consumer,
        queue: Queue,
        record: Option<pb::OffsetRecord>,
        in_flight: u64,
    ) -> Result<QueueProgress, Error> {
        let bounds = self.bounds(queue)?;
        // Below level 3, an offset past the end could be stored. Consumers start again from the front of such a queue.
        let record = record.filter(|record| record.offset <= bounds.end.0);
        let mut stored = Behind { ready: consumer.untaken(queue.id, record, &bounds), ..Behind::default() };
        let (untaken, mut first_unsettled) = (QueueOffset(bounds.end.0 - stored.ready), None);
        if let Some(record) = record.filter(|record| record.leased && record.unsettled != Some(0)) {
            // Leases from below level 3 have no stored count.
            let count =
                record.unsettled.map_or_else(|| self.count_unsettled(&consumer.group, queue, usize::MAX), Ok)?;
            stored.in_flight = in_flight.min(count);
            stored.ready += count - stored.in_flight;
            first_unsettled = self.first_unsettled(&consumer.group, queue)?.filter(|&first| first < untaken);
        }
        let first = first_unsettled.unwrap_or(untaken);
        stored.oldest = self.stored_at(queue, Some(first), &bounds)?;
        let (offset, (last_consumed, lock_holder, puller)) =
            (record.filter(|it| !it.is_placeholder).map(|_| first), Default::default());
        Ok(QueueProgress { id: queue.id, bounds, offset, last_consumed, lock_holder, puller, untaken, stored })
    }

    /// Returns the message's store time, or `None` if there is no such message or it has just expired.
    pub(crate) fn stored_at(
        &self,
        queue: Queue,
        offset: Option<QueueOffset>,
        bounds: &Range<QueueOffset>,
    ) -> Result<Option<Timestamp>, Error> {
        match offset.filter(|offset| bounds.contains(offset)).map(|offset| self.store_time(queue, offset)) {
            Some(Err(Error::Overtaken)) => Ok(None),
            time => time.transpose(),
        }
    }
}
