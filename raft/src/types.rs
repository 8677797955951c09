//! This crate's choice of openraft's types.

use std::fmt;

use bytes::Bytes;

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
    pub settings: Bytes,
}

openraft::declare_raft_types!(pub Types: D = Batch, R = (), NodeId = ReplicaId, Node = Member);

pub type Raft = openraft::Raft<Types, Applier>;
pub type AppendResult = openraft::raft::AppendResult<Types>;
pub type Entry = openraft::type_config::alias::EntryOf<Types>;
pub type LeaderId = openraft::type_config::alias::LeaderIdOf<Types>;
pub type LogId = openraft::type_config::alias::LogIdOf<Types>;
pub type Vote = openraft::type_config::alias::VoteOf<Types>;
pub type Membership = openraft::Membership<ReplicaId, Member>;
pub type StoredMembership = openraft::type_config::alias::StoredMembershipOf<Types>;
