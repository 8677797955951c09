//! What a broker group still holds, for operators. These reads visit every queue.

use ferrymq_model::limits::QUEUES_MAX;
use prost::Message;

use crate::keys::Table;
use crate::store::FORMAT_VERSION;
use crate::{Error, State, Topic, pb};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Summary {
    pub format: u32,
    /// What was given to the last flush.
    pub mark: Option<Vec<u8>>,
    pub floor: u64,
    pub topics: usize,
    /// Without lite topics.
    pub queues: u64,
    pub consumer_groups: usize,
    /// The messages in all queues.
    pub retained: u64,
    /// All that have ever expired, consumed or not.
    pub expired: u64,
    pub pending: pb::Tally,
}

/// How far a consumer group is behind in a topic in which it has an offset.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lag {
    pub consumer_group: String,
    pub topic: String,
    /// Those that are leased and unsettled included.
    pub unconsumed: u64,
    /// All that have expired before it consumed them.
    pub missed: u64,
}

impl State {
    pub fn summary(&self) -> Result<Summary, Error> {
        // First, so that a message which is released meanwhile is never left out.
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

    /// By the age of the topic, then by consumer group.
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
        let topics = Vec::from_iter(self.catalog().topics().map(|(name, topic)| (name.to_string(), topic)));
        let mut unread = Vec::new();
        for (name, topic) in topics {
            if self.existing_consumers(topic.id)?.is_empty() && self.retained(&topic)? > 0 {
                unread.push(name);
            }
        }
        Ok(unread)
    }

    fn retained(&self, topic: &Topic) -> Result<u64, Error> {
        let (first, end) = (topic.queue(0).key(Table::Queues), topic.queue(QUEUES_MAX).key(Table::Queues));
        self.store.scan(first, end).try_fold(0, |count, item| {
            let record = pb::QueueRecord::decode(&item?.1[..])?;
            Ok(count + record.end.saturating_sub(record.start))
        })
    }
}
