//! What a broker group still holds, for operators. These reads visit every queue.

use ferrymq_model::limits::QUEUES_MAX;
use prost::Message;

use crate::keys::Table;
use crate::leases::prefix;
use crate::offsets::{Consumer, group_key};
use crate::store::FORMAT_VERSION;
use crate::{Error, Queue, State, Topic, pb};

/// The leases and the lite topics of one consumer group in one topic are each counted up to this.
const RECORDS_MAX: usize = 1 << 18;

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
    pub parked: pb::Tally,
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
        let parked = self.parked();
        let (topics, mut retained) = (Vec::from_iter(self.catalog().topics().map(|(_, topic)| topic)), 0);
        for topic in &topics {
            retained += self.retained(topic)?;
        }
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
            parked,
        })
    }

    /// By the age of the topic, then by consumer group.
    pub fn lags(&self) -> Result<Vec<Lag>, Error> {
        let topics = Vec::from_iter(self.catalog().topics().map(|(name, topic)| (name.clone(), topic)));
        let mut lags = Vec::new();
        for (name, topic) in topics {
            for consumer in self.consumers(topic.id)? {
                if self.catalog().consumer_group(&consumer.group).is_some() {
                    let unconsumed = self.unconsumed(&consumer, &topic)?;
                    let missed = self.missed(&consumer.group, topic.id)?;
                    lags.push(Lag { consumer_group: consumer.group, topic: name.to_string(), unconsumed, missed });
                }
            }
        }
        Ok(lags)
    }

    /// The topics that hold messages, and in which no consumer group has an offset.
    pub fn unread_topics(&self) -> Result<Vec<String>, Error> {
        let topics = Vec::from_iter(self.catalog().topics().map(|(name, topic)| (name.to_string(), topic)));
        let mut unread = Vec::new();
        for (name, topic) in topics {
            let mut consumers = self.consumers(topic.id)?.into_iter();
            if !consumers.any(|it| self.catalog().consumer_group(&it.group).is_some()) && self.retained(&topic)? > 0 {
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

    /// Offsets are read before leases, so that a message which is leased meanwhile is never left out.
    fn unconsumed(&self, consumer: &Consumer, topic: &Topic) -> Result<u64, Error> {
        let untaken = |queue: Queue, record| Ok::<_, Error>(consumer.untaken(queue.id, record, &self.bounds(queue)?));
        let mut count = 0;
        let queues = if consumer.reads_whole {
            for queue in (0..topic.queues()).map(|id| topic.queue(id)) {
                count += untaken(queue, self.offset_record(&consumer.group, queue)?)?;
            }
            0..QUEUES_MAX
        } else {
            for item in self.store.records(group_key(&consumer.group, topic.id)).take(RECORDS_MAX) {
                let (key, record) = item?;
                let id = u32::from_be_bytes(*key.tail().ok_or(Error::Damaged("an offset's key is cut short"))?);
                count += untaken(topic.queue(id), Some(record))?;
            }
            QUEUES_MAX..u32::MAX
        };
        let of = pb::GroupTopic { consumer_group: consumer.group.clone(), topic: topic.id.0 };
        let [start, end] = [queues.start, queues.end].map(|queue| prefix(Table::Leases, &of).u32(queue));
        self.store.scan(start, end).take(RECORDS_MAX).try_fold(count, |count, lease| lease.map(|_| count + 1))
    }
}
