//! The table of unfinished [jobs](crate::jobs).
//!
//! A job's key is its scope: a consumer group, one of its topics, or one of its queues. A scope has at most one job.

use std::collections::BTreeMap;

use ferrymq_model::QueueId;

use crate::keys::{Key, Table};
use crate::pb::job_record::{Move, Work};
use crate::store::Store;
use crate::{Error, Queue, pb};

/// All jobs, by their keys in the index. There are none most of the time.
#[derive(Default)]
pub(crate) struct Jobs(pub BTreeMap<Key, pb::JobRecord>);

pub fn group_key(group: &str) -> Key {
    Table::Jobs.key().name(group)
}

pub fn topic_key(group: &str, topic: u64) -> Key {
    group_key(group).u64(topic)
}

pub fn queue_key(group: &str, topic: u64, queue: QueueId) -> Key {
    topic_key(group, topic).u32(queue)
}

impl Jobs {
    pub fn load(store: &Store) -> Result<Self, Error> {
        store.records(Table::Jobs.key()).collect::<Result<_, _>>().map(Self)
    }

    pub fn under(&self, prefix: Key) -> impl Iterator<Item = (&Key, &pb::JobRecord)> {
        let end = prefix.prefix_end();
        self.0.range(prefix..end)
    }

    pub fn work(&self, key: &Key) -> Option<&Work> {
        self.0.get(key)?.work.as_ref()
    }

    /// Whether a deletion or a reset has yet to reach the group's offset in the queue.
    pub fn will_replace(&self, group: &str, queue: Queue) -> bool {
        let is_moved = matches!(self.work(&topic_key(group, queue.topic.0)), Some(Work::Move(it))
            if first_unmoved(it, queue.id) == Some(queue.id));
        is_moved || self.0.contains_key(&group_key(group))
    }
}

/// The first queue from `start` on that the reset has yet to move.
pub fn first_unmoved(job: &Move, start: QueueId) -> Option<QueueId> {
    let (start, named) = (start.max(job.next_queue), &job.command.as_ref()?.offsets);
    let first = if named.is_empty() { start } else { *named.range(start..).next()?.0 };
    (first < job.end_queue).then_some(first)
}
