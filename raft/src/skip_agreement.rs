//! How the members agree, before Raft starts, to skip an entry. [`skips`](crate::skips) has the whole procedure.
//!
//! An order is decided only by a majority that has promised never to apply the entry, and only while no member is
//! known to have applied it or to run a release that would overlook the skip.

use std::time::Duration;

use ferrymq_proto::raft as pb;
use tokio::time::sleep;

use crate::disk::is_decided;
use crate::greetings::Greeter;
use crate::lifecycle::Lifecycle;
use crate::reports::{Peer, Reports};
use crate::skips::{holds, index_of, learn};
use crate::{Error, ReplicaId};

/// A release below this level of commands overlooks a skip.
const LEVEL: u32 = 3;
const POLL_PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    Decided,
    /// A majority has applied the entry.
    Overruled,
    Waiting(String),
}

/// Judges an order that the replica `own` holds. Its release has commands up to `level`.
fn verdict(order: &pb::Skip, own: ReplicaId, level: u32, reports: &Reports) -> Verdict {
    let (index, members) = (index_of(order), order.members.clone().unwrap_or_default());
    let has_applied = |peer: &&Peer| peer.report.applied_end > Some(index) && !holds(&peer.identity, order.entry);
    let appliers = Vec::from_iter(reports.fresh().filter(has_applied).map(|peer| peer.identity.node_id));
    let is_majority = |counts: &dyn Fn(&pb::Member) -> bool| {
        members.configs.iter().all(|pb::membership::Voters { replicas }| {
            2 * members.members.iter().filter(|it| replicas.contains(&it.replica) && counts(it)).count()
                > replicas.len()
        })
    };
    if let Some(node) = appliers.first() {
        if is_majority(&|member| appliers.contains(&member.node_id)) {
            return Verdict::Overruled;
        }
        return Verdict::Waiting(format!(
            "node {node} has applied it; if no other member can, stop that node, and to keep the entry run `ferrymq \
             recover` there"
        ));
    }
    let peer = |replica| reports.last(ReplicaId(replica));
    let may_overlook = |member: &&pb::Member| {
        let is_upgraded = member.replica == own.0 || peer(member.replica).is_some_and(|it| it.report.level >= LEVEL);
        (1..level.min(LEVEL)).contains(&member.level) && !is_upgraded
    };
    if let Some(member) = members.members.iter().find(may_overlook) {
        return Verdict::Waiting(format!("node {} has to be started with this release", member.node_id));
    }
    if is_majority(&|it| it.replica == own.0 || peer(it.replica).is_some_and(|it| holds(&it.identity, order.entry))) {
        return Verdict::Decided;
    }
    Verdict::Waiting(
        "a majority of the voters has to agree; start those that have failed on it, or run `ferrymq skip-entry` on others"
            .to_owned(),
    )
}

/// Keeps Raft from starting while this replica holds an order that is not decided.
pub(crate) async fn decide(greeter: &Greeter, lifecycle: &Lifecycle) -> Result<(), Error> {
    let (peers, disk) = (&greeter.peers, &greeter.peers.disk);
    let undecided = |own: &pb::Identity| own.skips.iter().find(|skip| !is_decided(skip)).cloned();
    while let Some(order) = disk.identity.look(undecided) {
        greeter.greet_all().await;
        let index = index_of(&order);
        match verdict(&order, disk.replica_id(), peers.options.level, &peers.reports()) {
            Verdict::Decided => {
                let decided = pb::Skip { members: None, ..order };
                disk.change_identity(|own| learn(own, decided)).await?;
                peers.greet_soon();
            }
            Verdict::Overruled => {
                let cause = format!("the group has applied entry {index}, which this node was told to skip");
                return Err(lifecycle.rejoin(cause).await);
            }
            Verdict::Waiting(obstacle) => {
                lifecycle.wait_for(format!("waiting to skip entry {index}: {obstacle}"), None);
                sleep(POLL_PAUSE).await;
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use tokio::time::Instant;

    use super::*;

    #[tokio::test]
    async fn an_order_waits_for_a_majority_and_for_every_member_of_an_older_release() {
        let member = |(replica, level)| pb::Member { replica, node_id: replica as u32, level, ..Default::default() };
        let members = pb::Membership {
            configs: vec![pb::membership::Voters { replicas: vec![1, 2, 3] }],
            members: [(1, 2), (2, 3), (3, 2)].map(member).into(),
        };
        let order = pb::Skip { entry: Some(pb::LogId { term: 1, leader: 1, index: 9 }), members: Some(members) };
        let mut reports = Reports::default();
        let mut hear = |replica, skips: &[&pb::Skip], report| {
            let (node_id, skips) = (replica as u32, skips.iter().copied().cloned().collect());
            let (identity, at) = (pb::Identity { replica, node_id, skips, ..Default::default() }, Instant::now());
            reports.0.insert(ReplicaId(replica), Peer { identity, report, at, answered: at, reached_at: None });
            format!("{:?}", verdict(&order, ReplicaId(1), LEVEL, &reports))
        };
        let at = |level, applied_end| pb::Report { level, applied_end, ..Default::default() };
        assert!(hear(3, &[], at(3, Some(9))).contains("a majority"));
        assert_eq!(hear(2, &[&order], at(3, None)), "Decided");
        assert!(hear(3, &[], at(2, Some(9))).contains("node 3 has to be started with this release"));
        assert!(hear(3, &[], at(3, Some(10))).contains("has applied it"));
        assert_eq!(hear(2, &[], at(3, Some(10))), "Overruled");
    }
}
