//! What is known about the running children.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::net::IpAddr;

/// The running processes, by node id.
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_leader_of_the_highest_term_comes_first() {
        let unready = Role::Unready { reason: String::new() };
        let roles = [Role::Follower, Role::Leader { term: 1 }, Role::Leader { term: 2 }, unready];
        let process = |(id, role)| (id, Process { pid: id, ip: [127, 0, 0, 1].into(), role });
        let roster = Roster((1..).zip(roles).map(process).collect());
        assert_eq!(Vec::from_iter(roster.ready().into_iter().map(|(id, _)| id)), [3, 2, 1]);
    }
}
