//! Skips: the record of each time that a consumer group's offset has passed messages which it had not consumed.

use std::collections::BTreeMap;
use std::ops::Range;

use ferrymq_model::{QueueId, QueueOffset};

use crate::apply::Apply;
use crate::consumption::offsets::group_topic;
use crate::keys::{Key, Table};
use crate::pb::skip::Cause;
use crate::{Error, Queue, State, TopicId, pb};

/// The most skips that are kept for one group in one queue. Older ones stay only in the totals.
const SKIPS_MAX: usize = 64;
/// The most skips that one move records for unsettled messages. The last of them also spans the acked messages between
/// the rest.
const STRETCHES_MAX: usize = 16;

/// What one consumer group has passed over in one topic.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Skipped {
    /// The number of messages ever skipped, by cause, even those that the group has gone back for.
    pub totals: BTreeMap<Cause, u64>,
    /// The latest skips of each queue, by queue and then by time.
    pub skips: Vec<(QueueId, pb::Skip)>,
}

fn skips_prefix(group: &str, topic: TopicId) -> Key {
    Table::Skips.key().u64(topic.0).name(group)
}

fn skips_key(group: &str, queue: Queue) -> Key {
    skips_prefix(group, queue.topic).u32(queue.id)
}

fn missed_key(group: &str, topic: TopicId) -> Key {
    Table::Missed.key().u64(topic.0).name(group)
}

impl Apply<'_> {
    /// Records what the group skips, or goes back for, by a move to `offset`. It must be called before the move.
    pub fn record_move(&self, group: &str, queue: Queue, offset: QueueOffset, cause: Cause) -> Result<(), Error> {
        if !self.guards_offsets() {
            return Ok(());
        }
        self.unskip(group, queue, offset)?;
        let record = self.state.offset_record(group, queue)?.unwrap_or_default();
        let cursor = QueueOffset(record.offset).max(self.state.bounds(queue)?.start);
        let (mut stretches, mut seen) = (Vec::<(Range<QueueOffset>, u64)>::new(), 0_u64);
        let (of, taken) = (group_topic(group, queue.topic), QueueOffset(0)..cursor.min(offset));
        // Leases that an earlier move has voided may still be there.
        let mut all = record.leased.then(|| self.state.unsettled(&of, queue.id, taken.clone())).into_iter().flatten();
        for unsettled in all.by_ref().take(self.allowance().max(STRETCHES_MAX)) {
            let (at, is_full) = (unsettled?, stretches.len() == STRETCHES_MAX);
            match stretches.last_mut() {
                Some((last, count)) if last.end == at || is_full => (last.end, *count) = (at.next(), *count + 1),
                _ => stretches.push((at..at.next(), 1)),
            }
            seen += 1;
        }
        self.spend(seen as usize);
        if let Some((last, count)) = stretches.last_mut().filter(|_| all.next().is_some()) {
            let rest = (taken.end.0 - last.end.0).min(record.unsettled.unwrap_or(u64::MAX).saturating_sub(seen));
            (last.end, *count) = (taken.end, *count + rest);
        }
        for (offsets, count) in stretches {
            self.record_counted_skip(group, queue, offsets, count, cause)?;
        }
        self.record_skip(group, queue, cursor..offset, cause)
    }

    pub fn record_skip(
        &self,
        group: &str,
        queue: Queue,
        offsets: Range<QueueOffset>,
        cause: Cause,
    ) -> Result<(), Error> {
        let count = offsets.end.0.saturating_sub(offsets.start.0);
        self.record_counted_skip(group, queue, offsets, count, cause)
    }

    /// Records that `count` of the messages at `offsets` were not consumed.
    pub fn record_counted_skip(
        &self,
        group: &str,
        queue: Queue,
        Range { start: QueueOffset(start), end: QueueOffset(end) }: Range<QueueOffset>,
        count: u64,
        cause: Cause,
    ) -> Result<(), Error> {
        if count == 0 || !self.guards_offsets() {
            return Ok(());
        }
        let mut record: pb::SkipsRecord = self.store.get(&skips_key(group, queue))?.unwrap_or_default();
        if cause != Cause::Retention {
            *record.totals.entry(cause.into()).or_default() += count;
        }
        let mut skip = pb::Skip { start, end, count, cause: cause.into(), time_millis: self.now.0 };
        // Retention takes a stopped group's messages in many steps, which are joined into one skip.
        let is_continued = |last: &mut pb::Skip| {
            (last.cause(), last.end) == (cause, start) && (cause == Cause::Retention || last.time_millis == self.now.0)
        };
        if let Some(last) = record.skips.pop_if(is_continued) {
            (skip.start, skip.count) = (last.start, last.count + count);
        }
        record.skips.push(skip);
        record.skips.drain(..record.skips.len().saturating_sub(SKIPS_MAX));
        self.store.put(skips_key(group, queue), &record);
        Ok(())
    }

    /// Shortens the skips past `offset`, since a group that goes back there gets those messages after all.
    pub fn unskip(&self, group: &str, queue: Queue, offset: QueueOffset) -> Result<(), Error> {
        let Some(mut record) = self.store.get::<pb::SkipsRecord>(&skips_key(group, queue))? else { return Ok(()) };
        for skip in record.skips.iter_mut().filter(|skip| skip.end > offset.0 && skip.cause() != Cause::Retention) {
            skip.end = offset.0.max(skip.start);
            skip.count = skip.count.min(skip.end - skip.start);
        }
        record.skips.retain(|skip| skip.count > 0);
        self.store.put(skips_key(group, queue), &record);
        Ok(())
    }

    /// Adds to the total of what retention has taken.
    pub fn count_missed(&self, group: &str, topic: TopicId, count: u64) -> Result<(), Error> {
        if count > 0 {
            self.store.put(missed_key(group, topic), &(self.state.missed(group, topic)? + count));
        }
        Ok(())
    }

    pub fn drop_skips(&self, group: &str, topic: TopicId) -> Result<(), Error> {
        self.drop_all(skips_prefix(group, topic)).map(drop)
    }

    pub fn drop_skips_in(&self, group: &str, queue: Queue) {
        self.store.delete(skips_key(group, queue));
    }
}

impl State {
    pub(crate) fn skipped(&self, group: &str, topic: TopicId, queues_max: usize) -> Result<Skipped, Error> {
        let mut all = Skipped::default();
        all.totals.extend(Some((Cause::Retention, self.missed(group, topic)?)).filter(|&(_, count)| count > 0));
        for item in self.store.records::<pb::SkipsRecord>(skips_prefix(group, topic)).take(queues_max) {
            let (key, record) = item?;
            let queue = u32::from_be_bytes(*key.tail().ok_or(Error::Damaged("a skip's key is cut short"))?);
            for (cause, count) in record.totals {
                *all.totals.entry(cause.try_into().unwrap_or_default()).or_default() += count;
            }
            all.skips.extend(record.skips.into_iter().map(|skip| (queue, skip)));
        }
        Ok(all)
    }

    /// Why the group's offset has passed the message, if it was not consumed.
    pub(crate) fn skip_cause(&self, group: &str, queue: Queue, offset: QueueOffset) -> Result<Option<Cause>, Error> {
        let record: pb::SkipsRecord = self.store.get(&skips_key(group, queue))?.unwrap_or_default();
        Ok(record.skips.iter().rfind(|skip| (skip.start..skip.end).contains(&offset.0)).map(pb::Skip::cause))
    }

    /// How many of the topic's messages have expired before the group consumed them.
    pub(crate) fn missed(&self, group: &str, topic: TopicId) -> Result<u64, Error> {
        Ok(self.store.get(&missed_key(group, topic))?.unwrap_or(0))
    }
}
