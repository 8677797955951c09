//! Whether the group has gone on without this replica.

use ferrymq_proto::raft as pb;
use ferrymq_proto::raft::identity::Need;

use crate::ReplicaId;

/// What a replica knows of its own membership.
#[derive(Clone, Copy)]
pub(super) struct OwnView {
    pub replica: ReplicaId,
    pub need: Need,
    /// The index of the latest membership in its log.
    pub membership_index: u64,
    pub admitted_at: u64,
}

impl OwnView {
    pub fn is_left_out_by(self, leader: &pb::Report) -> bool {
        let members = leader.membership.as_ref().map_or(&[][..], |membership| &membership.members);
        // A disk with a need is about to restart, and may not have been let in yet.
        self.need == Need::Nothing
            && leader.membership_index >= self.membership_index
            && leader.membership_index > self.admitted_at
            && !members.is_empty()
            && members.iter().all(|member| member.replica != self.replica.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const OWN: OwnView = OwnView { replica: ReplicaId(3), need: Need::Nothing, membership_index: 0, admitted_at: 0 };

    fn report(membership_index: u64, replicas: &[u64]) -> pb::Report {
        let members = replicas.iter().map(|&replica| pb::Member { replica, ..Default::default() }).collect();
        let membership = Some(pb::Membership { members, ..Default::default() });
        pb::Report { membership_index, membership, ..Default::default() }
    }

    #[test]
    fn a_disk_that_waits_to_be_let_in_has_not_been_removed() {
        assert!(OWN.is_left_out_by(&report(5, &[1, 2])));
        assert!(!OwnView { need: Need::Admission, ..OWN }.is_left_out_by(&report(5, &[1, 2])));
    }

    #[test]
    fn only_a_current_membership_without_the_replica_leaves_it_out() {
        assert!(!OWN.is_left_out_by(&report(5, &[1, 2, 3])));
        assert!(!OWN.is_left_out_by(&report(5, &[])));
        assert!(!OwnView { membership_index: 6, ..OWN }.is_left_out_by(&report(5, &[1, 2])));
        assert!(!OwnView { admitted_at: 5, ..OWN }.is_left_out_by(&report(5, &[1, 2])));
    }
}
