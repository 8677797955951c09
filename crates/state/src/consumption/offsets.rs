//! The record of how far each consumer group has got in each queue. Commits, resets, leases and retention all move that
//! one record.

use ferrymq_model::QueueOffset;
use ferrymq_model::limits::QUEUES_MAX;
use prost::Message;

use crate::apply::Apply;
use crate::keys::{Key, Table};
use crate::pb::job_record::Deletion;
use crate::{Error, Queue, State, TopicId, pb};

/// The work of finding the next key.
const SEEK_WORK: usize = 3;
/// The most keys that are deleted one by one. More are deleted as a range.
pub(crate) const FEW_KEYS: usize = 64;

/// A group's committed offset in one queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Committed {
    /// The next offset to consume.
    pub offset: QueueOffset,
    /// Whether the offset was reset and no consumer has resumed from it, so that commits do not move it.
    pub fenced: bool,
    /// The entry of the last reset that a consumer may have to be told of, or zero.
    pub reset_index: u64,
    /// Whether no consumer has committed what it was served since that reset.
    pub is_pinned: bool,
}

pub(crate) fn group_key(consumer_group: &str, topic: TopicId) -> Key {
    Table::Offsets.key().u64(topic.0).name(consumer_group)
}

pub(crate) fn offset_key(consumer_group: &str, queue: Queue) -> Key {
    group_key(consumer_group, queue.topic).u32(queue.id)
}

/// The consumer group and the queue of an offset's key.
pub(crate) fn read_offset_key(key: &Key) -> Result<(&str, Queue), Error> {
    let parts = key.u64_at(0).zip(key.name_at(1)).zip(key.tail());
    let ((topic, group), id) = parts.ok_or(Error::Damaged("an offset's key is cut short"))?;
    Ok((group, Queue { topic: TopicId(topic), id: u32::from_be_bytes(*id) }))
}

pub(crate) fn group_topic(consumer_group: &str, topic: TopicId) -> pb::GroupTopic {
    pb::GroupTopic { consumer_group: consumer_group.to_owned(), topic: topic.0 }
}

impl Apply<'_> {
    /// Moves the group to `offset`. Its leases in the queue end, and their receipts are void.
    pub fn move_offset(&mut self, group: &str, queue: Queue, offset: QueueOffset) -> Result<(), Error> {
        let record = self.moved_record(group, queue, offset)?;
        self.store.put(offset_key(group, queue), &record);
        Ok(())
    }

    /// Ends the group's leases in the queue, and returns the record that the caller must store for `offset`.
    pub fn moved_record(&mut self, group: &str, queue: Queue, offset: QueueOffset) -> Result<pb::OffsetRecord, Error> {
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

    /// Deletes a group's offsets as far as the entry's allowance reaches, and returns whether all are gone. A topic in
    /// which no group has an offset costs nothing.
    pub fn drop_offsets_of(&self, group: &str, job: &mut Deletion) -> Result<bool, Error> {
        let table = if job.is_past_offsets { Table::Missed } else { Table::Offsets };
        let start = |topic| table.key().u64(topic).name(group);
        let mut keys = self.store.scan(start(job.next_topic), table.key().prefix_end());
        while let Some((key, _)) = keys.next().transpose()? {
            let (topic, found) = key.u64_at(0).zip(key.name_at(1)).ok_or(Error::Damaged("a key is cut short"))?;
            if self.is_spent() {
                job.next_topic = topic;
                return Ok(false);
            }
            self.spend(SEEK_WORK);
            keys.skip_to(start(if found < group { topic } else { topic + 1 }));
            match table {
                _ if found != group => {}
                Table::Offsets => self.drop_offsets_in(group, TopicId(topic))?,
                _ => self.store.delete(key),
            }
        }
        if job.is_past_offsets {
            return Ok(true);
        }
        *job = Deletion { next_topic: 0, is_past_offsets: true };
        self.drop_offsets_of(group, job)
    }

    fn drop_offsets_in(&self, group: &str, topic: TopicId) -> Result<(), Error> {
        let is_leased = |value: &Vec<u8>| pb::OffsetRecord::decode(&value[..]).is_ok_and(|record| record.leased);
        if self.drop_all(group_key(group, topic))?.is_none_or(|records| records.iter().any(is_leased)) {
            self.drop_all_leases(&group_topic(group, topic))?;
        }
        self.drop_skips(group, topic)
    }

    /// Deletes every key with the prefix, and returns their values if they were few. Those go one by one, since many
    /// cleared ranges slow every read of RocksDB.
    pub fn drop_all(&self, prefix: Key) -> Result<Option<Vec<Vec<u8>>>, Error> {
        let found = self.store.scan(prefix.clone(), prefix.prefix_end()).take(FEW_KEYS + 1);
        let (keys, values): (Vec<_>, Vec<_>) = found.collect::<Result<_, _>>()?;
        self.spend(2 * SEEK_WORK + keys.len());
        if keys.len() > FEW_KEYS {
            self.store.clear(prefix);
            return Ok(None);
        }
        keys.into_iter().for_each(|key| self.store.delete(key));
        Ok(Some(values))
    }
}

impl State {
    /// The offset before which the group has consumed everything, whether by pulls or by leases.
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

    /// Whether the group's offsets in the topic are moved by leases, or `None` if it has no offset there.
    pub fn is_leasing(&self, consumer_group: &str, topic: TopicId) -> Result<Option<bool>, Error> {
        let records = self.store.records::<pb::OffsetRecord>(group_key(consumer_group, topic));
        records
            .take(QUEUES_MAX as usize)
            .try_fold(None, |any, item| Ok(any.max(Some(item?.1).filter(|it| !it.is_placeholder).map(|it| it.leased))))
    }

    pub(crate) fn offset_record(&self, consumer_group: &str, queue: Queue) -> Result<Option<pb::OffsetRecord>, Error> {
        self.store.get(&offset_key(consumer_group, queue))
    }

    /// Whether the group has a member that commits. Broadcasting members keep their own offsets, so no fence waits for
    /// them.
    pub(crate) fn has_committers(&self, consumer_group: &str) -> bool {
        self.roster().counts.of_group(consumer_group).committers > 0
    }

    /// Finds at most `count_max` offsets past the end of their queues, which commits below level 3 could store.
    pub fn offsets_past_the_end(&self, count_max: usize) -> Result<Vec<pb::GroupQueue>, Error> {
        let mut found = Vec::new();
        for item in self.store.records::<pb::OffsetRecord>(Table::Offsets.key()) {
            let (key, record) = item?;
            if found.len() == count_max {
                break;
            }
            // Only a record from below level 3 lacks this time.
            if record.since_millis > 0 {
                continue;
            }
            let (group, queue) = read_offset_key(&key)?;
            let name = self.catalog().topic_by_id(queue.topic).map(|(name, _)| name.to_string());
            if let Some(topic) = name
                && record.offset > self.bounds(queue)?.end.0
            {
                found.push(pb::GroupQueue { consumer_group: group.to_owned(), topic, queue: queue.id });
            }
        }
        Ok(found)
    }
}
