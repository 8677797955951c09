//! The nouns that all features share: topics, queues, and where a message is.

use std::ops::Range;

use ferrymq_model::{Permissions, Position, QueueId, QueueOffset, Timestamp};

use crate::keys::{Key, Table};
use crate::{Refusal, pb};

/// A topic's id. It is never used twice, so nothing of a deleted topic can reach a new one of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Topic {
    pub id: TopicId,
    pub config: pb::TopicConfig,
    /// The entry that created the topic. It may be absent if that was below level 3.
    pub creation: Option<pb::Moment>,
    /// Whether there was an earlier topic of the same name.
    pub is_recreated: bool,
}

impl Topic {
    pub fn allows(&self, wanted: Permissions) -> bool {
        Permissions(self.config.permissions).allow(wanted)
    }

    /// The number of queues that exist. The read and write counts differ while a topic grows or shrinks.
    pub fn queues(&self) -> u32 {
        self.config.read_queues.max(self.config.write_queues)
    }

    pub fn queue(&self, id: QueueId) -> Queue {
        Queue { topic: self.id, id }
    }

    /// Returns the named queue, or all queues if none is named. The topic's `name` is only for the refusal.
    pub fn queues_of(&self, name: &str, named: Option<QueueId>) -> Result<Range<QueueId>, Refusal> {
        match named {
            None => Ok(0..self.queues()),
            Some(queue) if queue < self.queues() => Ok(queue..queue + 1),
            Some(queue) => Err(Refusal::NoSuchQueue { topic: name.to_owned(), queue, queues: self.queues() }),
        }
    }

    pub fn plain_config(queues: u32, permissions: Permissions) -> pb::TopicConfig {
        pb::TopicConfig { read_queues: queues, write_queues: queues, permissions: permissions.0, ..Default::default() }
    }

    /// Whether the topic has queues that it will lose once they are drained.
    pub fn is_shrinking(&self) -> bool {
        self.config.shrink.is_some_and(|shrink| shrink.read_queues < self.config.read_queues)
    }

    pub(crate) fn leaving_queues(&self) -> Range<QueueId> {
        self.config.shrink.map_or(self.config.read_queues, |shrink| shrink.read_queues)..self.config.read_queues
    }
}

/// A consume queue. Ids from `QUEUES_MAX` on belong to lite topics.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Queue {
    pub topic: TopicId,
    pub id: QueueId,
}

impl Queue {
    pub(crate) fn key(self, table: Table) -> Key {
        table.key().u64(self.topic.0).u32(self.id)
    }
}

/// All that the index knows of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Placement {
    pub position: Position,
    pub queue: Queue,
    /// The offset in the queue, or `None` for a pending message. The copy that a release appends has a position of its
    /// own.
    pub offset: Option<QueueOffset>,
    pub location: pb::Location,
    pub stored: Timestamp,
}
