//! Who belongs to the group. An operator says which node ids should; the leader matches replicas to them.
//!
//! A node that is added first stands in the membership as a learner with a made-up replica id. So a new node and
//! one that has lost its disk come in by the same door: as another replica of a known node id.

mod change;
mod plan;
mod removal;
mod status;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::atomic::Ordering;
use std::time::Duration;

pub use change::{Change, ChangeError};
pub(crate) use change::{perform, request};
use openraft::async_runtime::WatchReceiver;
use openraft::raft::Precondition;
pub use status::{Announcement, GroupMember, GroupMembers, MemberStatus, Role};
pub(crate) use status::{announcements, group_members, poll_statuses, statuses};
use tokio::time::timeout;

use self::plan::Step;
use self::removal::OwnView;
use crate::consensus::Core;
use crate::health::Health;
use crate::peers::Peers;
use crate::reports::FRESH;
use crate::types::{Membership, StoredMembership, is_voter, membership_index};

const CHECK_INTERVAL: Duration = Duration::from_millis(500);
const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);

/// The highest level of commands that every member which has called in can apply.
fn level(membership: &Membership) -> u32 {
    membership.nodes().map(|(_, member)| member.level).filter(|&level| level > 0).min().unwrap_or(1)
}

/// Whether this replica has the role that it is meant to have.
pub(crate) fn has_intended_role(core: &Core) -> bool {
    let (own, (_, committed)) = (*core.raft.node_id(), core.memberships());
    committed.get_node(&own).is_some_and(|member| member.non_voter)
        || committed.membership().get_joint_config().iter().all(|voters| voters.contains(&own))
}

/// Passes on each change of membership to what depends on it.
pub(crate) async fn follow(core: &Core) -> Infallible {
    let (mut metrics, mut known) = (core.raft.server_metrics(), BTreeSet::new());
    loop {
        let ((latest, committed), peers) = (core.memberships(), &core.peers);
        peers.membership.lock().clone_from(latest.membership());
        peers.clocks.set_voters(latest.voter_ids().collect());
        peers.level.store(level(committed.membership()), Ordering::Relaxed);
        let is_voter = is_voter(committed.membership(), *core.raft.node_id());
        core.status.send_if_modified(|status| std::mem::replace(&mut status.is_voter, is_voter) != is_voter);
        peers.greet_soon();

        let nodes = BTreeSet::from_iter(latest.nodes().map(|(_, member)| member.node_id));
        if nodes != known && !nodes.is_empty() && !nodes.iter().eq(peers.options.peers.keys()) {
            tracing::warn!(members = ?nodes, "--peers lists other nodes than the group has; bring it up to date");
        }
        known = nodes;
        let (disk, others) = (peers.disk.clone(), peers.member_addresses());
        if disk.identity.look(|identity| identity.others != others) {
            // Nothing waits for it, and a disk that fails is noticed elsewhere.
            crate::spawn_blocking(move || disk.identity.change(|identity| identity.others = others));
        }
        if metrics.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    }
}

/// On the leader, brings the membership in line with what the replicas report. On any node, gives up the identity once
/// the group has gone on without it.
pub(crate) async fn keep_reconciling(core: &Core, health: &Health) -> Infallible {
    let mut reports = core.peers.report_changes();
    loop {
        _ = timeout(CHECK_INTERVAL, reports.changed()).await;
        let (latest, committed) = core.memberships();
        if is_left_out(core, &latest) {
            health.lifecycle.rejoin("the group has removed or replaced this replica".to_owned()).await;
        } else if core.raft.is_leader() && latest.log_id() == committed.log_id() {
            let is_settled = core.peers.started.elapsed() > FRESH;
            if let Some(step) = plan::next(latest.membership(), &health.all_reports(), &core.lags(), is_settled) {
                _ = commit(core, &latest, step).await;
            }
        }
    }
}

fn is_left_out(core: &Core, own: &StoredMembership) -> bool {
    let view = OwnView {
        replica: *core.raft.node_id(),
        need: core.disk.need(),
        membership_index: membership_index(own),
        admitted_at: core.peers.admitted_at.load(Ordering::Relaxed),
    };
    core.peers.reports().leader().is_some_and(|leader| view.is_left_out_by(&leader.report))
}

/// Makes the change, unless the membership is no longer `basis`.
async fn commit(core: &Core, basis: &StoredMembership, step: Step) -> Result<(), ChangeError> {
    let unchanged = Precondition::LastMembershipLogId { last_membership_log_id: *basis.log_id() };
    match timeout(COMMIT_TIMEOUT, core.raft.change_membership_if(step.change, false, [unchanged])).await {
        Ok(Ok(_)) => {
            tracing::info!("{}", step.summary);
            Ok(())
        }
        Ok(Err(cause)) => Err(ChangeError::Unavailable(cause.to_string())),
        Err(_) => Err(ChangeError::Unavailable("no majority has confirmed the change yet".to_owned())),
    }
}

/// Why this replica is not yet a member, as far as it can tell.
pub(crate) fn obstacle_to_admission(peers: &Peers) -> Option<String> {
    let (own, reports) = (peers.disk.identity.get(), peers.reports());
    let Some(leader) = reports.leader() else {
        return Some(
            "waiting for a leader to let this node in; if a majority is lost for good, see `ferrymq recover`"
                .to_owned(),
        );
    };
    let members = leader.report.membership.iter().flat_map(|membership| &membership.members);
    let (node, address) = (own.node_id, &own.address);
    if members.clone().any(|member| member.replica == own.replica) {
        peers.admitted_at.store(leader.report.membership_index, Ordering::Relaxed);
        None
    } else if !members.clone().any(|member| member.node_id == node) {
        Some(format!("node {node} is not a member of the group; to add it, run `ferrymq cluster add {node}={address}`"))
    } else if members.map(|member| member.level).filter(|&level| level > 0).min() > Some(peers.options.level) {
        Some("the group uses commands that this release does not know; use a later release".to_owned())
    } else {
        Some(format!("waiting to be let in as node {node}, which happens once no other node has that id"))
    }
}
