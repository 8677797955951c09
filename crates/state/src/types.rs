//! x

use std::ops::Range;

use ferrymq_model::{Permissions, Position, QueueId, QueueOffset, Timestamp};

use crate::keys::{Key, Table};
use crate::{Refusal, pb};

/// Never used twice, so nothing of a deleted topic can reach a new one of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Topic {
    pub id: TopicId,
    pub config: pb::TopicConfig,
    /// Absent if an earlier release has created it.
    pub creation: Option<pb::Moment>,
    /// There was one of its name before.
    pub is_recreated: bool,
}

impl Topic {
    pub fn allows(&self, wanted: Permissions) -> bool {
        Permissions(self.config.permissions).allow(wanted)
    }

    /// While a topic grows or shrinks, its two counts differ.
    pub fn queues(&self) -> u32 {
        self.config.read_queues.max(self.config.write_queues)
    }

    pub fn queue(&self, id: QueueId) -> Queue {
        Queue { topic: self.id, id }
    }

    /// The one that is named, or all. `name` is the topic's, for the refusal.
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

    /// Whether it has queues that go once they are drained.
    pub fn is_shrinking(&self) -> bool {
        self.config.shrink.is_some_and(|shrink| shrink.read_queues < self.config.read_queues)
    }

    pub(crate) fn leaving_queues(&self) -> Range<QueueId> {
        self.config.shrink.map_or(self.config.read_queues, |shrink| shrink.read_queues)..self.config.read_queues
    }
}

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
    /// `None` for a pending message. What its release appends has a position of its own.
    pub offset: Option<QueueOffset>,
    pub location: pb::Location,
    pub stored: Timestamp,
}
