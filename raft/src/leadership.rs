//! Who leads, as this node sees it.

use openraft::async_runtime::WatchReceiver;
use tonic::Status;

use crate::applier::Raft;
use crate::peers::{Client, Lane, Peers};
use crate::types::{LeaderId, Member};

/// One leader's time in office.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leadership {
    pub id: LeaderId,
    pub member: Member,
}

impl Leadership {
    pub fn current(raft: &Raft) -> Option<Self> {
        let metrics = raft.server_metrics();
        let metrics = metrics.borrow_watched();
        let id = metrics.vote.leader_id;
        let member = metrics.membership_config.get_node(&id.node_id)?.clone();
        (metrics.vote.committed && metrics.current_leader == Some(id.node_id)).then_some(Self { id, member })
    }

    /// Whether this node is the leader.
    pub fn is_own(&self, raft: &Raft) -> bool {
        self.id.node_id == *raft.node_id()
    }

    pub fn client(&self, peers: &Peers, lane: Lane) -> Result<Client, Status> {
        peers.client(self.id.node_id, &self.member, lane)
    }

    /// Waits for a leader to be known.
    pub async fn next(raft: &Raft) -> Self {
        Self::wait(raft, |current| current).await
    }

    /// Waits until this node no longer follows, or is, this leader.
    pub async fn ended(&self, raft: &Raft) {
        Self::wait(raft, |current| (current.as_ref() != Some(self)).then_some(())).await;
    }

    /// Waits until `check` accepts the current leadership. It never returns once Raft has stopped.
    pub async fn wait<T>(raft: &Raft, check: impl Fn(Option<Self>) -> Option<T>) -> T {
        let mut metrics = raft.server_metrics();
        loop {
            if let Some(result) = check(Self::current(raft)) {
                return result;
            }
            if metrics.changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        }
    }
}
