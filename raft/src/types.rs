//! This crate's choice of openraft's types.

use crate::ReplicaId;
use crate::batch::Batch;

/// What the membership records of a replica. In memory its `replica` is zero, since the membership's key has it.
pub type Member = ferrymq_proto::raft::Member;

openraft::declare_raft_types!(pub Types: D = Batch, R = (), NodeId = ReplicaId, Node = Member);

pub type AppendResult = openraft::raft::AppendResult<Types>;
pub type Entry = openraft::type_config::alias::EntryOf<Types>;
pub type LeaderId = openraft::type_config::alias::LeaderIdOf<Types>;
pub type LogId = openraft::type_config::alias::LogIdOf<Types>;
pub type Vote = openraft::type_config::alias::VoteOf<Types>;
pub type Membership = openraft::Membership<ReplicaId, Member>;
pub type StoredMembership = openraft::type_config::alias::StoredMembershipOf<Types>;

/// The length of an entry's commands.
pub(crate) fn data_len(entry: &Entry) -> usize {
    if let openraft::EntryPayload::Normal(batch) = &entry.payload { batch.data.len() } else { 0 }
}

pub(crate) fn is_voter(membership: &Membership, replica: ReplicaId) -> bool {
    membership.voter_ids().any(|id| id == replica)
}

/// The index of a membership's entry in the log.
pub(crate) fn membership_index(membership: &StoredMembership) -> u64 {
    membership.log_id().map_or(0, |id| id.index)
}
