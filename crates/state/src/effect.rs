//! Effects: what apply asks its node to do besides changing the state.
//!
//! Every node gets every effect, gets it again on a replay, and may lose it in a crash. So an effect may only hasten or
//! announce what the state already says.

use ferrymq_model::{Position, QueueId, QueueOffset, Timestamp};

use crate::{Placement, Queue, TopicId, pb};

/// One request from apply to its node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Effect {
    /// The queue has grown or an offset in it was reset, so its parked polls should look again.
    QueueChanged(Queue),
    /// The topic was created, changed or deleted.
    TopicChanged(TopicId),
    /// The broker group has begun or ceased to take sends.
    ReadOnlyChanged,
    /// The cluster-wide settings have a new version.
    DocumentChanged,
    /// The group's leases have changed, so its parked receives should look again.
    LeasesChanged(pb::GroupTopic),
    /// A timer in this schedule falls due at this time.
    TimerSet(pb::timer_record::Schedule, Timestamp),
    /// A job has begun, made a step, or ended.
    JobsChanged,
    /// The reset in the entry at `index`, which was done in steps, has ended with these offsets.
    Moved { index: u64, of: pb::GroupTopic, offsets: Vec<(QueueId, QueueOffset)> },
    /// A half message is to be checked at this time.
    CheckSet(Timestamp),
    /// The members of a consumer group should divide its queues anew.
    MembersChanged(String),
    /// A member has joined with subscriptions that differ from those of another.
    Conflict { consumer_group: String, topic: String },
    /// The node that holds the connection should ask its producer about the half message.
    Check { connection: pb::ConnectionId, half: Position },
    /// The node that holds the connection should push the reply to its requester.
    Reply { connection: pb::ConnectionId, message: Box<Placement> },
    /// The group's broadcasting members, which keep their own offsets, should be told of a reset.
    ResetBroadcasters { consumer_group: String, topic: String, offsets: Vec<(QueueId, QueueOffset)> },
}
