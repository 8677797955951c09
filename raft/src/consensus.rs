//! A running Raft, with the handles that the tasks around it share.

use std::collections::BTreeMap;
use std::sync::Arc;

use openraft::LogIdOptionExt;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::{Notify, watch};

use crate::applier::{Applier, Raft};
use crate::barrier::Barrier;
use crate::log_store::LogStore;
use crate::peers::Peers;
use crate::types::StoredMembership;
use crate::{Disk, NodeId};

/// A replica that lacks more entries than this would hold up commits, as a new voter or as the next leader.
pub(crate) const LAG_MAX: u64 = 1000;

/// What a replica knows of its leader and of its own readiness.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    pub term: u64,
    pub leader: Option<NodeId>,
    /// Whether this node has lately confirmed with a majority that it had applied everything committed.
    pub caught_up: bool,
    /// Whether it has caught up, its disk works, and it is a voter or is not meant to be one.
    pub in_touch: bool,
    pub is_voter: bool,
}

pub(crate) struct Core {
    pub raft: Raft,
    pub disk: Arc<Disk>,
    pub peers: Arc<Peers>,
    pub applier: Applier,
    pub log: LogStore,
    pub barrier: Barrier,
    pub status: watch::Sender<Status>,
    /// Wakes the trim, for a backlog that waits for room.
    pub trim_wanted: Notify,
    /// Tells the failover that the stream to the leader has broken.
    pub leader_suspected: Notify,
}

impl Core {
    /// The latest membership, which Raft goes by, and the latest one that is committed.
    pub fn memberships(&self) -> (Arc<StoredMembership>, Arc<StoredMembership>) {
        let metrics = self.raft.server_metrics();
        let metrics = metrics.borrow_watched();
        (metrics.membership_config.clone(), metrics.committed_membership_config.clone())
    }

    /// How many entries each replica lacks. It is empty unless this node leads.
    pub fn lags(&self) -> BTreeMap<u64, u64> {
        let metrics = self.raft.data_metrics().borrow_watched().clone();
        let lag = |matched: Option<_>| metrics.last_log.next_index().saturating_sub(matched.next_index());
        metrics.replication.iter().flatten().map(|(id, &matched)| (id.0, lag(matched))).collect()
    }
}
