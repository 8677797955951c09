//! This crate's choice of openraft's types.

use std::fmt;

use crate::applier::Applier;
use crate::batch::Batch;

/// The operator's label for a member. It survives the loss of the disk, so Raft never sees it.
pub type NodeId = u32;

/// Raft's name for a member, drawn at random when its disk is formatted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReplicaId(pub u64);

impl From<u64> for ReplicaId {
    fn from(id: u64) -> Self {
        Self(id)
    }
}

impl fmt::Display for ReplicaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// The fields are described in `raft.proto`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Member {
    pub node_id: NodeId,
    pub address: String,
    pub non_voter: bool,
    pub moved: bool,
    pub level: u32,
}

openraft::declare_raft_types!(pub Types: D = Batch, R = (), NodeId = ReplicaId, Node = Member);

pub type Raft = openraft::Raft<Types, Applier>;
pub type Entry = openraft::type_config::alias::EntryOf<Types>;
pub type LeaderId = openraft::type_config::alias::LeaderIdOf<Types>;
pub type LogId = openraft::type_config::alias::LogIdOf<Types>;
pub type Vote = openraft::type_config::alias::VoteOf<Types>;
pub type Membership = openraft::Membership<ReplicaId, Member>;
pub type StoredMembership = openraft::type_config::alias::StoredMembershipOf<Types>;

/// One leader's time in office.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leadership {
    pub id: LeaderId,
    pub member: Member,
}

impl Leadership {
    pub fn current(raft: &Raft) -> Option<Self> {
        use openraft::async_runtime::WatchReceiver;
        let metrics = raft.server_metrics();
        let metrics = metrics.borrow_watched();
        let id = metrics.vote.leader_id;
        let member = metrics.membership_config.get_node(&id.node_id)?.clone();
        (metrics.vote.committed && metrics.current_leader == Some(id.node_id)).then_some(Self { id, member })
    }

    /// Waits for a leader to be known.
    pub async fn next(raft: &Raft) -> Self {
        Self::wait(raft, |current| current).await
    }

    /// Waits until this node no longer follows, or is, this leader.
    pub async fn ended(&self, raft: &Raft) {
        Self::wait(raft, |current| (current.as_ref() != Some(self)).then_some(())).await;
    }

    /// Never returns once Raft has stopped.
    pub async fn wait<T>(raft: &Raft, check: impl Fn(Option<Self>) -> Option<T>) -> T {
        use openraft::async_runtime::WatchReceiver;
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
