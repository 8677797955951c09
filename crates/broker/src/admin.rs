//! What the admin API holds of the broker: reads of the applied state, and the commands that only operators have.
//!
//! The node that an operator asks may belong to another group, or to none. That node checks and audits the caller, so
//! nothing here does so again. No edge is given this interface.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_model::{Filter, QueueId, QueueOffset};
use ferrymq_proto::siblings::{RelayRequest, relayed};
use ferrymq_raft::{ChangeError, Replica};
use ferrymq_state::{Outcome, State, Topic, pb};

use crate::duties::retention::Retention;
use crate::{Broker, Grace, Lane, LetterRanges, Log, NodeStatistics, Reader, Result};

pub struct GroupAdmin {
    /// The parts that clients use too, which the admin API calls with [`Caller::NODE`](ferrymq_access::Caller::NODE).
    pub broker: Arc<Broker>,
    pub statistics: Arc<NodeStatistics>,
    pub(crate) log: Arc<Log>,
    pub(crate) retention: Arc<Retention>,
}

impl GroupAdmin {
    pub fn replica(&self) -> &Replica<Outcome> {
        &self.log.replica
    }

    /// The state as far as this node has applied. Whatever may touch the disk belongs in [`read`](Self::read).
    pub fn state(&self) -> &State {
        &self.log.state
    }

    /// Runs a read that may block on the disk, on a thread of the lane.
    pub async fn read<T: Send + 'static>(
        &self,
        lane: Lane,
        read: impl FnOnce(&Reader) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        self.log.read(lane, read).await
    }

    /// Returns once this node has applied everything that was committed before the call.
    pub async fn barrier(&self) -> Result<()> {
        self.log.barrier().await
    }

    /// As [`barrier`](Self::barrier), and then waits for the jobs of one consumer group, or of all.
    pub async fn barrier_for(&self, consumer_group: Option<&str>) -> Result<()> {
        self.log.barrier_for(consumer_group).await
    }

    /// The grace that the group is in after a gap in its service, if the policy is known.
    pub fn grace(&self) -> Option<Grace> {
        self.log.grace(&self.log.policy().ok()?)
    }

    /// Whether a disk that runs short would get its next segment from what is consumed.
    pub async fn can_make_room(&self) -> Result<bool> {
        self.retention.can_make_room().await
    }

    pub fn parked_polls(&self) -> usize {
        self.broker.pulls.pacer.parked_polls()
    }

    pub fn filter_of(&self, subscription: &pb::Subscription) -> Result<Arc<Filter>> {
        self.broker.pulls.filters.of(subscription)
    }

    pub async fn store_topic(&self, name: &str, config: pb::TopicConfig, only_if_absent: bool) -> Result<()> {
        self.broker.topics.store(name, config, only_if_absent).await
    }

    /// Returns the new offsets.
    pub async fn propose_reset(&self, command: pb::Reset) -> Result<Vec<(QueueId, QueueOffset)>> {
        self.log.propose_reset(command).await
    }

    /// Redrives the oldest `count_max` of the chosen letters of a dead-letter topic, and returns how many it has redriven.
    pub async fn redrive(&self, group: &str, topic: Topic, chosen: LetterRanges, count_max: usize) -> Result<u64> {
        self.log.redrive(group, topic, chosen, count_max).await
    }

    /// Has every member go by its wall clock as it is now. Returns by how much that has brought applied time back.
    pub async fn confirm_clock(&self) -> Result<Duration, ChangeError> {
        self.log.confirm_clock().await
    }

    /// Puts a sibling's question to a consumer. Returns `None` if its connection is not on this node.
    pub async fn relay(&self, request: &RelayRequest) -> Option<relayed::Outcome> {
        self.broker.relay.ask_here(request).await
    }
}
