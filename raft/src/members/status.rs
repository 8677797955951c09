//! The members, as an operator sees them.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use ferrymq_proto::raft::report::HeldFloor;
use tokio::time::Instant;

use crate::consensus::Core;
use crate::greetings::Greeter;
use crate::health::Health;
use crate::reports::{FRESH, Peer};
use crate::types::{is_voter, membership_index};
use crate::{Jump, NodeId, Progress, Room, Space, incarnations};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Leader,
    Voter,
    /// A learner that will vote once it has caught up.
    Joining,
    NonVoter,
}

#[derive(Clone, Debug, PartialEq)]
pub struct MemberStatus {
    pub node_id: NodeId,
    pub address: String,
    pub role: Role,
    /// How long ago it was last heard. If it never was, this is `None` and the fields from its report are empty.
    pub silence: Option<Duration>,
    pub is_answering: bool,
    pub is_ready: bool,
    /// Why it is not ready.
    pub trouble: Option<String>,
    pub is_disk_full: bool,
    pub room: Room,
    pub space: Option<Space>,
    /// What its clock says now, if it answers.
    pub clock_millis: Option<u64>,
    /// The jump that it holds back, if it answers. `clock_millis` is without that.
    pub jump: Option<Jump>,
    /// How long its syncs usually take, if it answers.
    pub sync_time: Option<Duration>,
    pub damaged_entries: u64,
    /// How many entries it lacks, if a leader has said.
    pub lag: Option<u64>,
    pub progress: Option<Progress>,
    pub release: String,
    pub level: u32,
    /// Its settings as it has last announced them, or else as the log has them. They are empty if they are unknown.
    pub settings: Bytes,
    /// What keeps retention from going on, if it leads.
    pub held_floor: Option<HeldFloor>,
}

/// The committed membership, by node id.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupMembers {
    /// The index of the membership's entry in the log.
    pub index: u64,
    pub nodes: BTreeMap<NodeId, GroupMember>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupMember {
    /// Where this node reaches its peer port.
    pub address: String,
    pub is_voter: bool,
}

/// What a voter has announced at some time that still counts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Announcement {
    pub node_id: NodeId,
    pub level: u32,
    pub settings: Bytes,
}

/// Returns, for each voter, what the memberships record and what the voter has announced since. The latest membership
/// counts too, because after a start the committed one is old or empty until the log has been replayed.
pub(crate) fn announcements(core: &Core) -> Vec<Announcement> {
    let ((latest, committed), reports, own) = (core.memberships(), core.peers.reports(), &core.peers.options);
    let mut all = vec![Announcement { node_id: own.node_id, level: own.level, settings: own.settings.clone() }];
    let memberships = [latest.membership(), committed.membership()].into_iter();
    for (&replica, member) in memberships.flat_map(|it| it.nodes().filter(move |(replica, _)| is_voter(it, **replica)))
    {
        let said = reports.last(replica).map(|peer| (peer.report.level, peer.report.settings.clone()));
        let both = [(member.level, member.settings.clone())].into_iter().chain(said);
        all.extend(both.map(|(level, settings)| Announcement { node_id: member.node_id, level, settings }));
    }
    all
}

pub(crate) fn group_members(core: &Core) -> GroupMembers {
    let (committed, mut nodes) = (core.memberships().1, BTreeMap::new());
    for (&replica, member) in committed.nodes() {
        let entry = GroupMember {
            address: core.peers.address(replica, member),
            is_voter: is_voter(committed.membership(), replica),
        };
        if entry.is_voter || !nodes.contains_key(&member.node_id) {
            nodes.insert(member.node_id, entry);
        }
    }
    GroupMembers { index: membership_index(&committed), nodes }
}

/// Greets the members first, and counts one as down whose call has just failed.
pub(crate) async fn poll_statuses(greeter: &Greeter) -> Vec<MemberStatus> {
    let (asked_at, failed) = (Instant::now(), greeter.greet_all().await);
    statuses(&greeter.health, |peer| {
        peer.at < asked_at && !is_unreachable(peer) && peer.reached_at.as_ref().is_some_and(|at| failed.contains(at))
    })
}

/// Describes each node from its last report. A peer that `is_gone` is down, however fresh that report is.
pub(crate) fn statuses(health: &Health, is_gone: impl Fn(&Peer) -> bool) -> Vec<MemberStatus> {
    let mut reports = health.all_reports();
    reports.0.values_mut().filter(|peer| is_gone(peer)).for_each(|peer| peer.report.leads = false);
    let (membership, leader) = (health.peers.membership.lock().clone(), reports.leader());
    let (mut replicas, foreign) = (Vec::from_iter(membership.nodes()), health.incarnations.nodes());
    // A learner stands for its node, rather than the voter that it replaces.
    replicas.sort_by_key(|(replica, _)| !is_voter(&membership, **replica));
    let by_node =
        BTreeMap::from_iter(replicas.into_iter().map(|(&replica, member)| (member.node_id, (replica, member))));
    let describe = by_node.into_iter().map(|(node_id, (replica, member))| {
        let role = match (is_voter(&membership, replica), member.non_voter) {
            (true, _) if leader.is_some_and(|leader| leader.replica() == replica) => Role::Leader,
            (true, _) => Role::Voter,
            (false, false) => Role::Joining,
            (false, true) => Role::NonVoter,
        };
        let peer = reports.last(replica);
        let report = peer.map(|peer| peer.report.clone()).unwrap_or_default();
        let present = peer.filter(|peer| peer.is_fresh() && !is_gone(peer));
        let trouble = match present {
            _ if foreign.contains(&node_id) => Some(incarnations::describe(node_id)),
            Some(peer) if is_unreachable(peer) => {
                Some("it calls, but cannot be reached at its address; check its own entry in --peers".to_owned())
            }
            Some(_) if report.ready => None,
            Some(_) if report.trouble.is_empty() => Some("the node is stopping".to_owned()),
            Some(_) => Some(report.trouble),
            None if peer.is_none() && member.level == 0 => Some("it has not called in yet".to_owned()),
            None => Some("it does not answer".to_owned()),
        };
        let age = present.map(|peer| peer.at.elapsed().as_millis() as u64);
        MemberStatus {
            node_id,
            address: member.address.clone(),
            role,
            silence: peer.map(|peer| peer.at.elapsed()),
            is_answering: age.is_some(),
            is_ready: trouble.is_none(),
            trouble,
            is_disk_full: report.disk_full,
            room: peer.map_or(Room::Ample, Peer::room),
            jump: present
                .and(report.jump)
                .map(|it| Jump { millis: it.millis, left: Duration::from_millis(it.left_millis) }),
            settings: if peer.is_some() { report.settings } else { member.settings.clone() },
            held_floor: report.held_floor.filter(|_| role == Role::Leader),
            space: (report.total_len > 0).then_some(Space { free_len: report.free_len, total_len: report.total_len }),
            clock_millis: report.clock_millis.zip(age).map(|(millis, age)| millis.saturating_add(age)),
            sync_time: present.and(report.sync_millis).map(Duration::from_millis),
            damaged_entries: report.damaged,
            lag: leader.and_then(|leader| leader.report.lags.get(&replica.0).copied()),
            progress: report.progress,
            release: report.release,
            level: member.level,
        }
    });
    describe.collect()
}

/// Whether the peer calls this node, but has not answered this node's calls for a while.
fn is_unreachable(peer: &Peer) -> bool {
    peer.answered.elapsed() > 2 * FRESH
}
