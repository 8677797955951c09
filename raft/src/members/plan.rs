//! The leader's next change to the membership.

use std::collections::{BTreeMap, BTreeSet};

use ferrymq_proto::raft::identity::Need;
use openraft::ChangeMembers;

use super::{is_voter, level};
use crate::greetings::{Heard, Peer};
use crate::types::{Member, Membership};
use crate::{NodeId, ReplicaId};

/// A replica that lacks more entries than this would hold up commits, as a new voter or as the next leader.
pub(crate) const LAG_MAX: u64 = 1000;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Step {
    pub change: ChangeMembers<ReplicaId, Member>,
    pub news: String,
}

pub(super) fn replicas_of(membership: &Membership, node: NodeId) -> BTreeSet<ReplicaId> {
    membership.nodes().filter(|(_, member)| member.node_id == node).map(|(&replica, _)| replica).collect()
}

/// `heard` includes the leader. Unless it `is_settled`, a replica may only seem silent because the leader is new.
pub(super) fn next(
    membership: &Membership,
    heard: &Heard,
    lags: &BTreeMap<u64, u64>,
    is_settled: bool,
) -> Option<Step> {
    if membership.get_joint_config().len() > 1 {
        let news = "an interrupted change of voters is complete".to_owned();
        return Some(Step { change: ChangeMembers::AddVoterIds(BTreeSet::new()), news });
    }
    heard.fresh().find_map(|peer| match membership.get_node(&peer.replica()) {
        None => admit(membership, heard, peer, is_settled),
        Some(member) => update(member, peer).or_else(|| promote(membership, member, peer, lags)),
    })
}

/// The replica that it replaces keeps its vote until this one has caught up.
fn admit(membership: &Membership, heard: &Heard, peer: &Peer, is_settled: bool) -> Option<Step> {
    let (node, address) = (peer.identity.node_id, &peer.identity.address);
    let earlier = replicas_of(membership, node);
    let seat = membership.get_node(earlier.first()?)?;
    // Another that answers at its address proves at once that it is gone.
    let is_gone = |replica: &ReplicaId| match heard.last(*replica) {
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
    let moved = seat.moved || seat.address != *address;
    let member = Member { address: address.clone(), moved, level, settings, ..seat.clone() };
    let learners = earlier.into_iter().filter(|&replica| !is_voter(membership, replica)).collect();
    let changes =
        vec![ChangeMembers::RemoveNodes(learners), ChangeMembers::AddNodes([(peer.replica(), member)].into())];
    Some(Step { change: ChangeMembers::Batch(changes), news: format!("node {node} has been let in, and catches up") })
}

fn update(member: &Member, peer: &Peer) -> Option<Step> {
    let (node, address, level) = (member.node_id, &peer.identity.address, peer.report.level);
    let (moved, settings) = (member.moved || member.address != *address, peer.report.settings.clone());
    let updated = Member { address: address.clone(), moved, level, settings, ..*member };
    (updated != *member).then(|| Step {
        change: ChangeMembers::SetNodes([(peer.replica(), updated)].into()),
        news: format!("node {node} is now at {address}, with commands of level {level} and its present settings"),
    })
}

fn promote(membership: &Membership, member: &Member, peer: &Peer, lags: &BTreeMap<u64, u64>) -> Option<Step> {
    let (node, replica) = (member.node_id, peer.replica());
    let is_close = peer.report.caught_up && lags.get(&replica.0).is_some_and(|&lag| lag <= LAG_MAX);
    if member.non_voter || is_voter(membership, replica) || !is_close {
        return None;
    }
    let earlier = replicas_of(membership, node);
    let voters = membership.voter_ids().filter(|voter| !earlier.contains(voter)).chain([replica]).collect();
    Some(Step { change: ChangeMembers::ReplaceAllVoters(voters), news: format!("node {node} is now a voter") })
}

#[cfg(test)]
mod tests {
    use ferrymq_proto::raft as pb;
    use tokio::time::{Instant, advance};

    use super::*;
    use crate::greetings::FRESH;

    fn member(node_id: NodeId) -> Member {
        Member { node_id, address: format!("host-{node_id}"), level: 2, ..Member::default() }
    }

    /// Voters 1 to 3, and more learners. A replica's last digit is its node id.
    fn membership(learners: &[u64]) -> Membership {
        let nodes = [1, 2, 3].iter().chain(learners).map(|&id| (ReplicaId(id), member(id as u32 % 10)));
        Membership::new(vec![(1..=3).map(ReplicaId).collect()], BTreeMap::from_iter(nodes)).unwrap()
    }

    fn hear(heard: &mut Heard, replica: u64, change: impl FnOnce(&mut Peer)) {
        let Member { node_id, address, level, .. } = member(replica as u32 % 10);
        let identity = pb::Identity { replica, node_id, address, need: Need::Admission.into(), ..Default::default() };
        let report = pb::Report { level, ..Default::default() };
        let mut peer = Peer { identity, report, at: Instant::now(), answered: Instant::now(), reached_at: None };
        change(&mut peer);
        heard.0.insert(ReplicaId(replica), peer);
    }

    #[tokio::test(start_paused = true)]
    async fn a_replica_is_let_in_only_for_a_known_node_that_has_fallen_silent() {
        let news = |heard: &Heard, is_settled| Some(next(&membership(&[]), heard, &BTreeMap::new(), is_settled)?.news);
        let mut heard = Heard::default();
        hear(&mut heard, 14, |_| {});
        assert_eq!(news(&heard, true), None, "nobody has added node 4");
        hear(&mut heard, 13, |_| {});
        assert_eq!(news(&heard, false), None, "the leader has not listened for long");
        hear(&mut heard, 3, |_| {});
        assert_eq!(news(&heard, true), None, "two nodes have one id");

        advance(FRESH).await;
        hear(&mut heard, 13, |peer| peer.report.level = 1);
        assert_eq!(news(&heard, true), None, "its release is too old");
        hear(&mut heard, 13, |peer| peer.identity.set_need(Need::Nothing));
        assert_eq!(news(&heard, true), None, "it has been a member before");
        hear(&mut heard, 13, |_| {});
        assert_eq!(news(&heard, true).unwrap(), "node 3 has been let in, and catches up");
    }

    #[tokio::test]
    async fn a_learner_takes_over_its_nodes_vote_once_it_is_close() {
        let step = |heard: &Heard, lag| next(&membership(&[13]), heard, &[(13, lag)].into(), true);
        let mut heard = Heard::default();
        hear(&mut heard, 13, |_| {});
        assert_eq!(step(&heard, 0), None);
        hear(&mut heard, 13, |peer| peer.report.caught_up = true);
        assert_eq!(step(&heard, LAG_MAX + 1), None);
        assert_eq!(step(&heard, 0).unwrap().change, ChangeMembers::ReplaceAllVoters([1, 2, 13].map(ReplicaId).into()));
    }
}
