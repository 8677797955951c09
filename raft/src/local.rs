//! This node's membership of its group, as the rest of the program sees it.
//!
//! It exists before Raft starts, because a disk may need its peers to be repaired. It wires together the parts that
//! work without Raft: greetings, repairs, the disk monitor and the peer service.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ferrymq_proto::raft::peer_server::PeerServer;
use ferrymq_proto::raft::report::HeldFloor;
use tonic::service::{LayerExt, Routes};
use tower::util::MapRequestLayer;

use crate::codec::MESSAGE_LEN_MAX;
use crate::greetings::Greeter;
use crate::health::Health;
use crate::host::blocking;
use crate::layout::INDEX;
use crate::lifecycle::Lifecycle;
use crate::log_store::LogStore;
use crate::peers::Peers;
use crate::repair::{Repairer, prepare};
use crate::service::Service;
use crate::{Disk, Error, MemberStatus, NodeId, Options, Progress, Usage, disk_monitor, members, uncopied};

pub struct LocalMember {
    pub(crate) peers: Arc<Peers>,
    pub(crate) lifecycle: Arc<Lifecycle>,
    pub(crate) repairer: Arc<Repairer>,
    pub(crate) health: Arc<Health>,
    pub(crate) greeter: Arc<Greeter>,
}

/// The figures of a node's disk and log that an operator watches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DiskStats {
    pub log_start: u64,
    pub log_end: u64,
    pub log_len: u64,
    pub free_len: u64,
    /// The size of the whole volume.
    pub total_len: u64,
    pub is_full: bool,
    /// The age of the oldest write or sync that has not returned.
    pub stall: Duration,
    /// How long its syncs usually take.
    pub sync_time: Duration,
    /// How many entries are damaged at present.
    pub damaged: u64,
    /// The repairs and the scrubs count from the node's last start.
    pub repairs: u64,
    pub scrubs: u64,
}

impl LocalMember {
    /// Nothing happens unless [`run`](Self::run) is being polled and [`routes`](Self::routes) are served.
    pub fn new(disk: Arc<Disk>, options: Options) -> Arc<Self> {
        let (peers, lifecycle) = (Arc::new(Peers::new(disk.clone(), options)), Arc::new(Lifecycle::new(disk)));
        let repairer = Arc::new(Repairer::new(peers.clone(), lifecycle.clone()));
        let health = Arc::new(Health::new(peers.clone(), lifecycle.clone(), repairer.clone()));
        let greeter = Arc::new(Greeter::new(health.clone()));
        Arc::new(Self { peers, lifecycle, repairer, health, greeter })
    }

    pub fn disk(&self) -> &Arc<Disk> {
        &self.peers.disk
    }

    pub fn options(&self) -> &Options {
        &self.peers.options
    }

    /// The services to serve on the peer port.
    pub fn routes(&self) -> Routes {
        let service = Service { peers: self.peers.clone(), health: self.health.clone(), greeter: self.greeter.clone() };
        let server = PeerServer::new(service).max_decoding_message_size(MESSAGE_LEN_MAX);
        Routes::new(MapRequestLayer::new(uncopied::set_aside).named_layer(server))
    }

    /// Works until a fault after which the node must not go on.
    pub async fn run(&self) -> Error {
        let floor = || self.health.core().map_or(0, |core| core.applier.floor());
        tokio::select! {
            error = self.lifecycle.stopped() => error,
            error = disk_monitor::keep_probing(self.disk()) => self.lifecycle.stop(error),
            error = self.health.rollback.run(&self.lifecycle) => error,
            error = self.greeter.pending_skips.record(self.disk()) => self.lifecycle.stop(error),
            never = disk_monitor::keep_measuring(&self.health) => match never {},
            never = self.greeter.run() => match never {},
            never = self.repairer.run(floor) => match never {},
        }
    }

    /// Waits until the disk is fit for Raft, which may take the peers and a snapshot, and then opens the state
    /// machine in the directory that `open` is given.
    pub async fn open_state<M: Send + 'static>(
        &self,
        open: impl FnOnce(&Path) -> io::Result<M> + Send + 'static,
    ) -> Result<M, Error> {
        Box::pin(prepare(&self.greeter, &self.lifecycle)).await?;
        let dir = self.disk().dir.join(INDEX);
        blocking(move || open(&dir)).await.map_err(|cause| self.disk().state_failed(&cause))
    }

    pub(crate) fn log_store(&self) -> LogStore {
        LogStore::new(self.disk().clone(), self.options(), self.repairer.clone())
    }

    /// Why the node cannot serve.
    pub fn trouble(&self) -> Option<String> {
        self.health.trouble()
    }

    /// The progress of the snapshot that this node is fetching.
    pub fn progress(&self) -> Option<Progress> {
        self.lifecycle.waiting.lock().1.clone()
    }

    /// The members in the order of their node ids, as of each one's last greeting.
    pub fn members(&self) -> Vec<MemberStatus> {
        members::statuses(&self.health, |_| false)
    }

    /// As [`members`](Self::members), after asking them. One that has just died is down, however fresh its last report.
    pub async fn poll_members(&self) -> Vec<MemberStatus> {
        members::poll_statuses(&self.greeter).await
    }

    /// A running member of a group that had this name before this one formed without any data.
    pub fn earlier_group_member(&self) -> Option<NodeId> {
        self.health.incarnations.earlier_member()
    }

    pub async fn disk_stats(&self) -> DiskStats {
        let (volume, log) = (&self.disk().volume, self.disk().log.clone());
        let entries = log.range();
        DiskStats {
            log_start: entries.start,
            log_end: entries.end,
            log_len: blocking(move || log.stored_len()).await,
            free_len: volume.free_len(),
            total_len: volume.total_len(),
            is_full: volume.is_full(),
            stall: volume.stall(),
            sync_time: volume.syncs.usual(),
            damaged: self.repairer.damaged(),
            repairs: self.repairer.repairs.load(Ordering::Relaxed),
            scrubs: self.repairer.scrubs.load(Ordering::Relaxed),
        }
    }

    /// The room that this node's data took a moment ago.
    pub fn usage(&self) -> Usage {
        *self.disk().volume.usage.lock()
    }

    /// Tells the other members what keeps retention from going on, so that any of them can report it.
    pub fn set_held_floor(&self, held: Option<HeldFloor>) {
        *self.health.held_floor.lock() = held;
    }

    /// Repairs an entry in which a reader has met damage, and returns whether it can be read. Blocks for a short while.
    pub fn repair_entry(&self, index: u64) -> bool {
        self.repairer.repair_blocking(index)
    }

    /// Stops the node, which rebuilds its state when it starts again. Blocks on the disk.
    pub fn state_is_damaged(&self, cause: &str) {
        self.lifecycle.stop(self.disk().state_is_damaged(cause));
    }
}
