//! The settings that a node gives its broker. They may differ between the nodes of a group, so apply never reads them.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_access::Guard;
use ferrymq_state::pb;

/// The settings of one node. Those that change an outcome travel in the commands that this node proposes. Those by
/// which something is given up are in the [`Policy`](crate::Policy) instead.
#[derive(Clone, Debug)]
pub struct Options {
    pub create_topics: bool,
    pub create_consumer_groups: bool,
    /// How long the clients of a lost node stay members.
    pub client_grace: Duration,
    /// A client that sends no heartbeat for this long stops being a member.
    pub heartbeat_timeout: Duration,
    /// The delay of each level, from level 1 on. There is at least one.
    pub delay_levels: Vec<Duration>,
    pub delay_max: Duration,
    pub first_check: Duration,
    /// How long a lease that its node renews lasts each time.
    pub push_lease: Duration,
    pub retention_interval: Duration,
    /// The most bytes that the bodies of all timers and halves may take.
    pub parked_len_max: u64,
    pub guard: Arc<Guard>,
    pub polls_max: usize,
    /// The most topics, and likewise the most consumer groups.
    pub names_max: u32,
    /// A topic or a consumer group creates itself only while there are fewer than this of its kind.
    pub self_created_max: u32,
}

impl Options {
    pub(crate) fn group_creation(&self) -> Option<pb::Creation> {
        self.create_consumer_groups.then_some(pb::Creation { count_max: self.self_created_max })
    }
}

/// Converts a duration to the unit of commands and policies. One that is too long becomes the largest number.
pub fn millis(duration: Duration) -> u64 {
    duration.as_millis().try_into().unwrap_or(u64::MAX)
}
