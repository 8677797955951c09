use ferrymq_model::{Position, QueueId, QueueOffset, Timestamp};

use crate::{Placement, Queue, TopicId, pb};

/// What apply asks of a node. Every node gets every effect, again on a replay, and may lose any of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// Polls of the queue should look again.
    QueueChanged(Queue),
    TopicChanged(TopicId),
    ReadOnlyChanged,
    DocumentChanged,
    /// The receives of a consumer group should look again.
    LeasesChanged(pb::GroupTopic),
    TimerSet(pb::timer_record::Schedule, Timestamp),
    /// A job has begun, made a step, or ended.
    JobsChanged,
    /// The outcome of the reset in the entry at `index`, which has gone in steps.
    Moved {
        index: u64,
        of: pb::GroupTopic,
        offsets: Vec<(QueueId, QueueOffset)>,
    },
    CheckSet(Timestamp),
    /// The members of a consumer group should divide its queues anew.
    MembersChanged(String),
    /// A member has joined with subscriptions that differ from those of another.
    Conflict {
        consumer_group: String,
        topic: String,
    },
    Check {
        connection: pb::ConnectionId,
        half: Position,
    },
    Reply {
        connection: pb::ConnectionId,
        message: Box<Placement>,
    },
    /// For the members that broadcast.
    ResetBroadcasters {
        consumer_group: String,
        topic: String,
        offsets: Vec<(QueueId, QueueOffset)>,
    },
}
