//! What is known about the running children.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;

/// By node id. A node is absent while it has no process.
#[derive(Clone, Debug, Default)]
pub struct Roster(pub BTreeMap<u32, Process>);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Process {
    pub pid: u32,
    pub ip: IpAddr,
    pub role: Role,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Role {
    Unready { reason: String },
    Follower,
    Leader { term: u64 },
}

impl Role {
    pub fn is_ready(&self) -> bool {
        !matches!(self, Self::Unready { .. })
    }

    fn leader_term(&self) -> Option<u64> {
        if let Self::Leader { term } = self { Some(*term) } else { None }
    }
}

impl Roster {
    /// The ready nodes, the leader first. A deposed leader may not know yet, so the highest term counts.
    pub fn ready(&self) -> Vec<(u32, &Process)> {
        let mut ready = Vec::from_iter(self.0.iter().map(|(id, process)| (*id, process)));
        ready.retain(|(_, process)| process.role.is_ready());
        ready.sort_by_key(|(_, process)| Reverse(process.role.leader_term()));
        ready
    }

    /// The leader's term, id and process.
    pub fn leader(&self) -> Option<(u64, u32, &Process)> {
        let (id, process) = self.ready().into_iter().next()?;
        Some((process.role.leader_term()?, id, process))
    }
}
