//! Forces a new group from one directory, after the majority is lost for good. The other nodes stay members, and join
//! again with empty disks.
//!
//! The new group has a new incarnation that supersedes the old one, so the old members stop when they meet it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_commitlog::{self as commitlog, CommitLog, DirLock, OsFs};
use ferrymq_proto::raft as pb;
use ferrymq_proto::raft::identity::Need;
use futures::future::join_all;
use openraft::EntryPayload;
use tokio::time::timeout;

use super::inspect::{self, Inspection, Mark};
use crate::codec::{by_replica, decode_record, encode_log_id, encode_record, encode_vote};
use crate::host::probe_port;
use crate::layout::INDEX;
use crate::log_access::wait;
use crate::peers::greet_as_stranger;
use crate::snapshot::last_of;
use crate::types::{Entry, LeaderId, LogId, Member, Membership, Vote};
use crate::{Disk, Error, NodeId, Options, Progress, ReplicaId};

const PROBE_TIMEOUT: Duration = Duration::from_secs(2);

/// What recovering a directory would do. It holds the directory's lock.
pub struct Recovery {
    pub found: Inspection,
    /// The entries from here on are dropped, since one before them cannot be read.
    pub cut: Option<u64>,
    /// Entries that were applied and cannot be read. Their messages stay in the queues, unreadable.
    pub blanked: Vec<Range<u64>>,
    /// The index is made again from the snapshot and the log.
    pub rebuilds_index: bool,
    lock: DirLock,
}

impl Recovery {
    /// Works out what a recovery would keep and drop, and changes nothing.
    pub fn plan(dir: &Path, mark: Mark<'_>, show: &dyn Fn(Progress)) -> Result<Self, Error> {
        let refused = |cause: &str| Error::Refused(format!("{} {cause}", dir.display()));
        let lock = inspect::lock(dir)?.ok_or_else(|| refused("holds a backup; use `ferrymq restore`"))?;
        let found = Inspection::of_locked(dir, mark, show)?;
        let Range { start, end } = found.entries;
        let fits = |covered_end: &u64| (start..=end).contains(covered_end) && (start == 0 || *covered_end > start);
        let is_damaged = found.identity.as_ref().is_some_and(|identity| identity.need() == Need::State);
        let indexed_end = found.applied_end.filter(fits).filter(|&end| !is_damaged && Some(end) >= found.snapshot_end);
        let Some(base) = indexed_end.or(found.snapshot_end.filter(fits)).or(Some(0).filter(fits)).filter(|_| end > 0)
        else {
            return Err(refused("has no state that fits its log; recover another member, or restore a backup"));
        };
        let cut = found.holes.iter().find(|hole| hole.end > base).map(|hole| hole.start.max(base));
        let blanked = found.holes.iter().filter(|hole| hole.start < base).map(|hole| hole.start..hole.end.min(base));
        Ok(Self { cut, blanked: blanked.collect(), rebuilds_index: indexed_end.is_none(), found, lock })
    }

    /// Fails if a member still answers for the group with a majority behind it, or has entries that this one lacks.
    /// Returns the addresses at which something takes connections and does not say how it is.
    pub async fn check_that_the_group_is_down(&self, dialer: &crate::Dialer) -> Result<Vec<String>, Error> {
        let Some(own @ pb::Identity { charter: Some(charter), .. }) = &self.found.identity else {
            return Ok(Vec::new());
        };
        let members = self.found.members.iter().filter(|member| member.node_id != own.node_id);
        let addresses = BTreeSet::from_iter(members.map(|member| &member.address).chain(&own.others));
        let answers = addresses.into_iter().map(async |address| match greet_as_stranger(dialer, address).await {
            Ok((report, _)) => Some(Ok(report)),
            Err(_) => {
                timeout(PROBE_TIMEOUT, probe_port(address.clone())).await.ok()?.ok().map(|()| Err(address.clone()))
            }
        });
        let (mut unknown, end) = (Vec::new(), self.cut.unwrap_or(self.found.entries.end));
        for answer in join_all(answers).await.into_iter().flatten() {
            let Ok(report) = answer.map_err(|address| unknown.push(address)) else { continue };
            let Some(pb::Identity { node_id, address, charter: Some(theirs), .. }) = report.identity else { continue };
            let is_member = theirs.incarnation == charter.incarnation;
            if report.caught_up && (is_member || theirs.superseded.contains(&charter.incarnation)) {
                return Err(Error::Refused(format!(
                    "the group is running: node {node_id} at {address} has a majority, and a recovery would compete \
                     with it; start this node as usual, or take a `ferrymq backup` to make a copy"
                )));
            }
            if is_member && report.applied_end > Some(end) {
                return Err(Error::Refused(format!(
                    "node {node_id} at {address} has acknowledged entries from {end} on, which this one lacks; stop \
                     that node, and recover it instead"
                )));
            }
        }
        Ok(unknown)
    }

    /// Carries the recovery out. `options` name this node, and their peers, with the directory's own members, are the
    /// group that it is to grow back into.
    pub fn execute(self, options: &Options) -> Result<(), Error> {
        let Self { found, cut, blanked, rebuilds_index, lock } = self;
        let disk = Disk::open_with(Arc::new(OsFs), lock, &found.dir, options, true)?;
        // The identity changes first, so that an interrupted recovery never leaves the old replica with a changed log.
        disk.identity.change(|identity| {
            identity.replica = rand::random();
            identity.set_need(Need::Admission);
        })?;
        if let Some(end) = cut {
            wait(|done| disk.log.truncate(end, done))?;
        }
        blanked.into_iter().flatten().try_for_each(|index| blank(&disk.log, index))?;
        if found.snapshot_end > Some(disk.log.range().end) {
            disk.snapshots.adopt(pb::Snapshot::default())?;
        }
        if rebuilds_index {
            let index = found.dir.join(INDEX);
            disk.fs.remove_dir(&index).map_err(commitlog::Error::io("remove", &index))?;
        }

        let node = |(_, member): (_, &Member)| (member.node_id, member.clone());
        let mut nodes = BTreeMap::from_iter(found.membership.nodes().map(node));
        for (&node_id, address) in &options.peers {
            nodes.entry(node_id).or_insert(Member { node_id, ..Member::default() }).address.clone_from(address);
        }
        let old = found.identity.and_then(|identity| identity.charter);
        let lineage = old.map_or_else(Default::default, |old| pb::Charter {
            superseded: [old.superseded, vec![old.incarnation]].concat(),
            restored_from: old.restored_from,
            ..Default::default()
        });
        let trimmed = found.applied.filter(|_| found.entries.start > 0).map(encode_log_id);
        force_new_group(&disk, options, found.term.max(found.voted_term), nodes, lineage, trimmed)
    }
}

/// Puts blank entries in place of the lost ones in a segment, so that the log can be copied to new members.
fn blank(log: &CommitLog, index: u64) -> Result<(), Error> {
    if log.read_stored(index).is_ok() {
        return Ok(());
    }
    let Some(mut patch) = log.patch(index)? else { return Ok(()) };
    while let Some(lost) = patch.wanted()? {
        let before = (log.range().start..lost).rev().find_map(|index| decode_record(log.read(index).ok()??).ok());
        let leader = before.map_or(LeaderId { term: 0, node_id: ReplicaId(0) }, |entry| entry.log_id.leader_id);
        patch.push(&encode_record(Entry { log_id: LogId::new(leader, lost), payload: EntryPayload::Blank }));
    }
    Ok(patch.apply()?)
}

/// Ends the log with a membership in which this replica alone votes, under a new incarnation. Without a snapshot,
/// Raft is to look no further back than `purged`. `lineage` is the part of the charter that names earlier incarnations.
pub(super) fn force_new_group(
    disk: &Disk,
    options: &Options,
    term: u64,
    nodes: BTreeMap<NodeId, Member>,
    lineage: pb::Charter,
    purged: Option<pb::LogId>,
) -> Result<(), Error> {
    let own = disk.replica_id();
    let members = by_replica(nodes.into_values().map(|node| match node.node_id == options.node_id {
        true => Member { replica: own.0, non_voter: false, level: options.level, ..node },
        false => Member { replica: rand::random(), level: 0, ..node },
    }));
    let founders = members.get(&own).map(|it| Member { replica: own.0, ..it.clone() }).into_iter().collect();
    let membership = Membership::new(vec![[own].into()], members).map_err(Error::fatal)?;
    let leader_id = LeaderId { term: term + 1, node_id: own };
    let log_id = LogId::new(leader_id, disk.log.range().end);
    let entry = encode_record(Entry { log_id, payload: EntryPayload::Membership(membership) });
    let purged = disk.snapshots.current.look(last_of).or(purged);
    disk.hard_state.change(|state| {
        *state = pb::HardState { vote: Some(encode_vote(Vote { leader_id, committed: false })), purged }
    })?;
    wait(|done| disk.log.append(vec![entry], done))?;
    let (forced_index, forced_level) = (Some(log_id.index), options.level);
    Ok(disk.identity.change(|identity| {
        identity.charter =
            Some(pb::Charter { incarnation: rand::random(), members: founders, forced_index, forced_level, ..lineage });
        // The only voter needs nobody's agreement.
        identity.skips.iter_mut().for_each(|skip| skip.members = None);
        identity.superseded = false;
        identity.others.clear();
        identity.set_need(Need::Nothing);
    })?)
}
