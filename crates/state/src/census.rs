//! Figures of topics, for operators.

use std::ops::Range;
use std::sync::Arc;

use ferrymq_model::limits::QUEUES_MAX;
use ferrymq_model::{QueueOffset, Timestamp};
use prost::Message;

use crate::keys::Table;
use crate::{Error, Queue, State, Topic, TopicId, pb};

/// Of all of a topic's queues, without lite topics.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicTotals {
    pub name: Arc<str>,
    /// The sum of their end offsets: all messages that it has ever had.
    pub end: u64,
    pub retained: u64,
    pub pending: pb::Tally,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Extent {
    pub bounds: Range<QueueOffset>,
    /// When its last message was stored, unless it is empty.
    pub newest: Option<Timestamp>,
}

impl State {
    /// By the age of the topic. It is one walk, in which a queue that has never had a message costs nothing.
    pub fn topic_totals(&self) -> Result<Vec<TopicTotals>, Error> {
        let names = Vec::from_iter(self.catalog().topics().map(|(name, topic)| (topic.id, name.clone())));
        let empty = |(id, name)| (id, TopicTotals { name, end: 0, retained: 0, pending: self.pending_in(id) });
        let (mut totals, end) = (Vec::from_iter(names.into_iter().map(empty)), Table::Queues.key().prefix_end());
        let mut records = self.store.scan(Table::Queues.key(), end.clone());
        while let Some((key, value)) = records.next().transpose()? {
            let (topic, queue) = key.u64_at(0).zip(key.tail()).ok_or(Error::Damaged("a queue's key is cut short"))?;
            if u32::from_be_bytes(*queue) >= QUEUES_MAX {
                records = self.store.scan(Table::Queues.key().u64(topic).prefix_end(), end.clone());
            } else if let Ok(place) = totals.binary_search_by_key(&TopicId(topic), |(id, _)| *id) {
                let (record, totals) = (pb::QueueRecord::decode(&value[..])?, &mut totals[place].1);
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

    /// By queue.
    pub fn extents(&self, topic: &Topic) -> Result<Vec<Extent>, Error> {
        let extents = (0..topic.queues()).map(|id| {
            let bounds = self.bounds(topic.queue(id))?;
            let newest = self.stored_at(topic.queue(id), bounds.end.0.checked_sub(1).map(QueueOffset), &bounds)?;
            Ok(Extent { bounds, newest })
        });
        extents.collect()
    }
}
