//! The leader's next change to the membership.
//!
//! It is computed from the membership and the reports alone, one step at a time, so a new leader takes up where the
//! last one stopped.

use std::collections::{BTreeMap, BTreeSet};

use ferrymq_proto::raft::identity::Need;
use openraft::ChangeMembers;

use super::level;
use crate::consensus::LAG_MAX;
use crate::reports::{Peer, Reports};
use crate::types::{Member, Membership, is_voter};
use crate::{NodeId, ReplicaId};

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Step {
    pub change: ChangeMembers<ReplicaId, Member>,
    pub summary: String,
}

pub(super) fn replicas_of(membership: &Membership, node: NodeId) -> BTreeSet<ReplicaId> {
    membership.nodes().filter(|(_, member)| member.node_id == node).map(|(&replica, _)| replica).collect()
}

/// Returns the next change, if one is due. `reports` include the leader's own. Unless the leader `is_settled`, a
/// replica may seem silent only because the leader has just started.
pub(super) fn next(
    membership: &Membership,
    reports: &Reports,
    lags: &BTreeMap<u64, u64>,
    is_settled: bool,
) -> Option<Step> {
    if membership.get_joint_config().len() > 1 {
        let summary = "an interrupted change of voters is complete".to_owned();
        return Some(Step { change: ChangeMembers::AddVoterIds(BTreeSet::new()), summary });
    }
    reports.fresh().find_map(|peer| match membership.get_node(&peer.replica()) {
        None => admit(membership, reports, peer, is_settled),
        Some(member) => update(member, peer).or_else(|| promote(membership, member, peer, lags)),
    })
}

/// Admits a new replica of a known node as a learner. The replica that it replaces keeps its vote until this one has
/// caught up.
fn admit(membership: &Membership, reports: &Reports, peer: &Peer, is_settled: bool) -> Option<Step> {
    let (node, address) = (peer.identity.node_id, &peer.identity.address);
    let earlier = replicas_of(membership, node);
    let known = membership.get_node(earlier.first()?)?;
    // If the new replica answers at the old one's address, that proves at once that the old one is gone.
    let is_gone = |replica: &ReplicaId| match reports.last(*replica) {
        Some(old) => {
            !old.is_fresh() || (old.at < peer.at && old.reached_at.is_some() && old.reached_at == peer.reached_at)
        }
        None => is_settled || membership.get_node(replica).is_some_and(|member| member.level == 0),
    };
    if peer.identity.need() != Need::Admission || peer.report.level < level(membership) || !earlier.iter().all(is_gone)
    {
        return None;
    }
    let (level, settings) = (peer.report.level, peer.report.settings.clone());
    let moved = known.moved || known.address != *address;
    let member = Member { address: address.clone(), moved, level, settings, ..known.clone() };
    let learners = earlier.into_iter().filter(|&replica| !is_voter(membership, replica)).collect();
    let changes =
        vec![ChangeMembers::RemoveNodes(learners), ChangeMembers::AddNodes([(peer.replica(), member)].into())];
    Some(Step {
        change: ChangeMembers::Batch(changes),
        summary: format!("node {node} has been let in, and catches up"),
    })
}

/// Records a member's new address, level or settings.
fn update(member: &Member, peer: &Peer) -> Option<Step> {
    let (node, address, level) = (member.node_id, &peer.identity.address, peer.report.level);
    let (moved, settings) = (member.moved || member.address != *address, peer.report.settings.clone());
    let updated = Member { address: address.clone(), moved, level, settings, ..*member };
    (updated != *member).then(|| Step {
        change: ChangeMembers::SetNodes([(peer.replica(), updated)].into()),
        summary: format!("node {node} is now at {address}, with commands of level {level} and its present settings"),
    })
}

/// Gives a learner its node's vote once it has caught up.
fn promote(membership: &Membership, member: &Member, peer: &Peer, lags: &BTreeMap<u64, u64>) -> Option<Step> {
    let (node, replica) = (member.node_id, peer.replica());
    let is_close = peer.report.caught_up && lags.get(&replica.0).is_some_and(|&lag| lag <= LAG_MAX);
    if member.non_voter || is_voter(membership, replica) || !is_close {
        return None;
    }
    let earlier = replicas_of(membership, node);
    let voters = membership.voter_ids().filter(|voter| !earlier.contains(voter)).chain([replica]).collect();
    Some(Step { change: ChangeMembers::ReplaceAllVoters(voters), summary: format!("node {node} is now a voter") })
}

#[cfg(test)]
mod tests {
    use ferrymq_proto::raft as pb;
    use tokio::time::{Instant, advance};

    use super::*;
    use crate::reports::FRESH;

    fn member(node_id: NodeId) -> Member {
        Member { node_id, address: format!("host-{node_id}"), level: 2, ..Member::default() }
    }

    /// Voters 1 to 3, and more learners. A replica's last digit is its node id.
    fn membership(learners: &[u64]) -> Membership {
        let nodes = [1, 2, 3].iter().chain(learners).map(|&id| (ReplicaId(id), member(id as u32 % 10)));
        Membership::new(vec![(1..=3).map(ReplicaId).collect()], BTreeMap::from_iter(nodes)).unwrap()
    }

    fn hear(reports: &mut Reports, replica: u64, change: impl FnOnce(&mut Peer)) {
        let Member { node_id, address, level, .. } = member(replica as u32 % 10);
        let identity = pb::Identity { replica, node_id, address, need: Need::Admission.into(), ..Default::default() };
        let report = pb::Report { level, ..Default::default() };
        let mut peer = Peer { identity, report, at: Instant::now(), answered: Instant::now(), reached_at: None };
        change(&mut peer);
        reports.0.insert(ReplicaId(replica), peer);
    }

    #[tokio::test(start_paused = true)]
    async fn a_replica_is_let_in_only_for_a_known_node_that_has_fallen_silent() {
        let summary = |reports: &Reports, is_settled| {
            Some(next(&membership(&[]), reports, &BTreeMap::new(), is_settled)?.summary)
        };
        let mut reports = Reports::default();
        hear(&mut reports, 14, |_| {});
        assert_eq!(summary(&reports, true), None, "nobody has added node 4");
        hear(&mut reports, 13, |_| {});
        assert_eq!(summary(&reports, false), None, "the leader has not listened for long");
        hear(&mut reports, 3, |_| {});
        assert_eq!(summary(&reports, true), None, "two nodes have one id");

        advance(FRESH).await;
        hear(&mut reports, 13, |peer| peer.report.level = 1);
        assert_eq!(summary(&reports, true), None, "its release is too old");
        hear(&mut reports, 13, |peer| peer.identity.set_need(Need::Nothing));
        assert_eq!(summary(&reports, true), None, "it has been a member before");
        hear(&mut reports, 13, |_| {});
        assert_eq!(summary(&reports, true).unwrap(), "node 3 has been let in, and catches up");
    }

    #[tokio::test]
    async fn a_learner_takes_over_its_nodes_vote_once_it_is_close() {
        let step = |reports: &Reports, lag| next(&membership(&[13]), reports, &[(13, lag)].into(), true);
        let mut reports = Reports::default();
        hear(&mut reports, 13, |_| {});
        assert_eq!(step(&reports, 0), None);
        hear(&mut reports, 13, |peer| peer.report.caught_up = true);
        assert_eq!(step(&reports, LAG_MAX + 1), None);
        assert_eq!(
            step(&reports, 0).unwrap().change,
            ChangeMembers::ReplaceAllVoters([1, 2, 13].map(ReplicaId).into())
        );
    }
}
