//! The two names of a member: the one that an operator gives it, and the one that Raft knows it by.

use std::fmt;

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
