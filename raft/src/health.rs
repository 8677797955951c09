//! How this node is doing, as it tells its peers and its operator. It works both before and after Raft has started.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use ferrymq_proto::raft as pb;
use ferrymq_proto::raft::report::HeldFloor;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::codec::{decode_membership, encode_membership};
use crate::consensus::Core;
use crate::incarnations::{self, OtherIncarnations};
use crate::lifecycle::Lifecycle;
use crate::peers::Peers;
use crate::repair::Repairer;
use crate::reports::{Peer, Reports};
use crate::rollback::RollbackDetector;
use crate::types::{is_voter, membership_index};
use crate::volume::STALL_MAX;
use crate::{GroupSpace, Jump};

pub(crate) struct Health {
    pub peers: Arc<Peers>,
    pub lifecycle: Arc<Lifecycle>,
    pub repairer: Arc<Repairer>,
    pub rollback: RollbackDetector,
    pub incarnations: OtherIncarnations,
    /// What keeps retention from going on, if this node leads.
    pub held_floor: Mutex<Option<HeldFloor>>,
    is_retiring: AtomicBool,
    core: OnceLock<Weak<Core>>,
}

impl Health {
    pub fn new(peers: Arc<Peers>, lifecycle: Arc<Lifecycle>, repairer: Arc<Repairer>) -> Self {
        let rollback = RollbackDetector::new(peers.disk.clone());
        let (incarnations, held_floor, is_retiring, core) = Default::default();
        Self { peers, lifecycle, repairer, rollback, incarnations, held_floor, is_retiring, core }
    }

    pub fn attach(&self, core: &Arc<Core>) {
        self.core.set(Arc::downgrade(core)).expect("a local member has one replica");
        self.lifecycle.waiting.lock().1 = None;
    }

    /// Returns `None` until Raft runs.
    pub fn core(&self) -> Option<Arc<Core>> {
        self.core.get()?.upgrade()
    }

    /// Marks this node as stopping, so that no leader hands over to it.
    pub fn retire(&self) {
        self.is_retiring.store(true, Ordering::Relaxed);
        self.peers.greet_soon();
    }

    pub fn is_retiring(&self) -> bool {
        self.is_retiring.load(Ordering::Relaxed)
    }

    /// Whether this node should not lead.
    pub fn is_unfit(&self) -> bool {
        self.is_retiring() || self.peers.disk.volume.stall() >= STALL_MAX
    }

    /// A group that was forced from one node does not serve while another incarnation answers for one of its members,
    /// until it has gained a second voter. No other change of its membership counts, since its leader makes some alone.
    pub fn incarnation_conflict(&self) -> Option<String> {
        let node = *self.incarnations.nodes().first()?;
        self.peers.disk.forced_index(0)?;
        (self.core()?.memberships().1.voter_ids().count() == 1).then(|| incarnations::describe(node))
    }

    /// Why the node cannot serve.
    pub fn trouble(&self) -> Option<String> {
        let stall = self.peers.disk.volume.stall();
        let status = self.core().map(|core| *core.status.borrow());
        Some(match status {
            Some(status) if status.in_touch => return None,
            _ if stall >= STALL_MAX => format!("the disk has not finished a write for {} s", stall.as_secs()),
            _ if let Some(conflict) = self.incarnation_conflict() => conflict,
            None => self.lifecycle.waiting.lock().0.clone(),
            _ if self.peers.disk.incarnation().is_none() => {
                "the group has not formed: its first start needs every node in --peers".to_owned()
            }
            Some(status) if status.caught_up => "the node has caught up, and is waiting to be made a voter".to_owned(),
            Some(_) => "the node is catching up, or is out of touch with a majority of its group".to_owned(),
        })
    }

    pub fn report(&self) -> pb::Report {
        let Peers { disk, clocks, options, .. } = &*self.peers;
        let (entries, log_len_max) = (disk.log.range(), disk.volume.usage.lock().log_len_max);
        let (progress, held_floor) = (self.lifecycle.waiting.lock().1.clone(), self.held_floor.lock().clone());
        let encode_jump = |it: Jump| pb::report::Jump { millis: it.millis, left_millis: it.left.as_millis() as u64 };
        let mut report = pb::Report {
            identity: Some(disk.identity.get()),
            release: env!("CARGO_PKG_VERSION").to_owned(),
            level: options.level,
            unfit: self.is_unfit(),
            sync_millis: Some(disk.volume.syncs.usual().as_millis() as u64),
            latest_sync_millis: disk.volume.syncs.latest().max(disk.volume.stall()).as_millis() as u64,
            disk_full: disk.volume.is_full(),
            free_len: disk.volume.free_len(),
            total_len: disk.volume.total_len(),
            room: disk.volume.room().into(),
            log_len_max,
            settings: options.settings.clone(),
            held_floor,
            clock_millis: Some(clocks.own_millis()),
            jump: clocks.jump().map(encode_jump),
            damaged: self.repairer.damaged(),
            log_start: entries.start,
            log_end: entries.end,
            progress,
            trouble: self.trouble().unwrap_or_default(),
            run: Some(disk.run),
            voted_term: disk.voted_term.load(Ordering::Relaxed),
            witnessed: Some(self.rollback.seen()),
            ..Default::default()
        };
        let Some(core) = self.core() else { return report };
        let status = *core.status.borrow();
        (report.caught_up, report.ready) = (status.caught_up, status.in_touch && !self.is_retiring());
        report.leads = status.leader.is_some() && core.raft.is_leader();
        report.applied_end = Some(core.applier.applied_end());
        let committed = core.memberships().1;
        report.membership = Some(encode_membership(committed.membership()));
        report.membership_index = membership_index(&committed);
        report.lags = core.lags();
        report
    }

    /// The peers' last reports, together with this node's own.
    pub fn all_reports(&self) -> Reports {
        let (mut reports, mut report, at) = (Arc::unwrap_or_clone(self.peers.reports()), self.report(), Instant::now());
        let own =
            Peer { identity: report.identity.take().unwrap_or_default(), report, at, answered: at, reached_at: None };
        reports.0.insert(own.replica(), own);
        reports
    }

    /// Works out the group's room from the reports, and until Raft runs, takes its membership from them too.
    pub fn update_group_view(&self) {
        // The lock comes first, so that no older result replaces a newer one.
        let (peers, mut membership) = (&self.peers, self.peers.membership.lock());
        let (reports, volume) = (peers.reports(), &peers.disk.volume);
        let newest = reports.fresh().max_by_key(|peer| peer.report.membership_index);
        if self.core().is_none()
            && let Some(Ok(theirs)) = newest.and_then(|peer| peer.report.membership.clone()).map(decode_membership)
        {
            *membership = theirs;
        }
        let own = (peers.disk.replica_id(), peers.options.node_id, volume.room(), volume.usage.lock().log_len_max);
        let others = reports.fresh().map(|it| (it.replica(), it.identity.node_id, it.room(), it.report.log_len_max));
        let voters = [own].into_iter().chain(others).filter(|it| is_voter(&membership, it.0));
        *peers.space.lock() = voters.fold(GroupSpace::default(), |all, (_, node, room, len)| all.with(node, room, len));
    }
}
