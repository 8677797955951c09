//! The totals of a broker group and of its topics. These reads visit every queue, so none belongs on a client's path.

use std::ops::Range;
use std::sync::Arc;

use ferrymq_model::limits::QUEUES_MAX;
use ferrymq_model::{QueueOffset, Timestamp};
use prost::Message;

use crate::keys::Table;
use crate::store::FORMAT_VERSION;
use crate::{Error, Queue, State, Topic, TopicId, pb};

/// What a broker group holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    pub format: u32,
    /// The mark that was given to the last flush.
    pub mark: Option<Vec<u8>>,
    pub floor: u64,
    pub topics: usize,
    /// The number of queues, without lite topics.
    pub queues: u64,
    pub consumer_groups: usize,
    /// The number of messages in all queues.
    pub retained: u64,
    /// The number of messages that have ever expired, consumed or not.
    pub expired: u64,
    pub pending: pb::Tally,
}

/// How far a consumer group is behind in a topic in which it has an offset.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lag {
    pub consumer_group: String,
    pub topic: String,
    /// The number of messages that it has yet to consume, unsettled leases included.
    pub unconsumed: u64,
    /// The number of messages that have expired before it consumed them.
    pub missed: u64,
}

/// The totals over a topic's queues, without its lite topics.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicTotals {
    pub name: Arc<str>,
    /// The sum of the queues' end offsets, which counts every message that the topic has ever had.
    pub end: u64,
    pub retained: u64,
    pub pending: pb::Tally,
}

/// The range of one queue.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    pub bounds: Range<QueueOffset>,
    /// When its last message was stored, unless it is empty.
    pub newest: Option<Timestamp>,
}

impl State {
    /// Lists the totals of every topic, oldest first. It is one walk, in which a queue that has never had a message
    /// costs nothing.
    pub fn topic_totals(&self) -> Result<Vec<TopicTotals>, Error> {
        let names = Vec::from_iter(self.catalog().topics().map(|(name, topic)| (topic.id, name.clone())));
        let empty = |(id, name)| (id, TopicTotals { name, end: 0, retained: 0, pending: self.pending_in(id) });
        let (mut totals, end) = (Vec::from_iter(names.into_iter().map(empty)), Table::Queues.key().prefix_end());
        let mut records = self.store.scan(Table::Queues.key(), end.clone());
        while let Some((key, value)) = records.next().transpose()? {
            let (topic, queue) = key.u64_at(0).zip(key.tail()).ok_or(Error::Damaged("a queue's key is cut short"))?;
            if u32::from_be_bytes(*queue) >= QUEUES_MAX {
                records = self.store.scan(Table::Queues.key().u64(topic).prefix_end(), end.clone());
            } else if let Ok(at) = totals.binary_search_by_key(&TopicId(topic), |(id, _)| *id) {
                let (record, totals) = (pb::QueueRecord::decode(&value[..])?, &mut totals[at].1);
                totals.end += record.end;
                totals.retained += record.end.saturating_sub(record.start);
            }
        }
        Ok(totals.into_iter().map(|(_, totals)| totals).collect())
    }

    /// How many of the messages in all queues were stored before `time`.
    pub fn stored_before(&self, time: Timestamp) -> Result<u64, Error> {
        self.store.records::<pb::QueueRecord>(Table::Queues.key()).try_fold(0, |count, item| {
            let (key, record) = item?;
            let (topic, id) = key.u64_at(0).zip(key.tail()).ok_or(Error::Damaged("a queue's key is cut short"))?;
            let queue = Queue { topic: TopicId(topic), id: u32::from_be_bytes(*id) };
            Ok(count + if queue.id < QUEUES_MAX { self.search(queue, time)?.0 - record.start } else { 0 })
        })
    }

    /// Lists the range of each of the topic's queues, by id.
    pub fn extents(&self, topic: &Topic) -> Result<Vec<Extent>, Error> {
        let extents = (0..topic.queues()).map(|id| {
            let bounds = self.bounds(topic.queue(id))?;
            let newest = self.stored_at(topic.queue(id), bounds.end.0.checked_sub(1).map(QueueOffset), &bounds)?;
            Ok(Extent { bounds, newest })
        });
        extents.collect()
    }

    pub fn summary(&self) -> Result<Summary, Error> {
        // The pending messages are counted first, so that one which is released meanwhile is never left out.
        let pending = self.pending();
        let retained = self.topic_totals()?.iter().map(|topic| topic.retained).sum();
        let topics = Vec::from_iter(self.catalog().topics().map(|(_, topic)| topic));
        let pb::RetentionRecord { floor, expired, .. } = *self.retention.read();
        let consumer_groups = self.catalog().consumer_groups().len();
        Ok(Summary {
            format: FORMAT_VERSION,
            mark: self.store.mark()?,
            floor,
            topics: topics.len(),
            queues: topics.iter().map(|topic| u64::from(topic.queues())).sum(),
            consumer_groups,
            retained,
            expired,
            pending,
        })
    }

    /// Lists the lags by the age of the topic, and then by consumer group.
    pub fn lags(&self) -> Result<Vec<Lag>, Error> {
        let topics = Vec::from_iter(self.catalog().topics().map(|(name, topic)| (name.clone(), topic)));
        let mut lags = Vec::new();
        for (name, topic) in topics {
            for consumer in self.existing_consumers(topic.id)? {
                let progress = self.progress_in(&consumer, name.clone(), &topic, self.time())?;
                let (unconsumed, missed) = (progress.behind().total(), progress.missed());
                lags.push(Lag { consumer_group: consumer.group, topic: name.to_string(), unconsumed, missed });
            }
        }
        Ok(lags)
    }

    /// The topics that hold messages, and in which no consumer group has an offset.
    pub fn unread_topics(&self) -> Result<Vec<String>, Error> {
        let mut unread = Vec::new();
        for totals in self.topic_totals()?.into_iter().filter(|totals| totals.retained > 0) {
            let Some(topic) = self.catalog().find_topic(&totals.name) else { continue };
            if self.existing_consumers(topic.id)?.is_empty() {
                unread.push(totals.name.to_string());
            }
        }
        Ok(unread)
    }
}
