//! What each replica of the group has last said about itself in a greeting.

use std::collections::BTreeMap;
use std::time::Duration;

use ferrymq_proto::raft as pb;
use tokio::time::Instant;

use crate::{ReplicaId, Room};

/// A replica that has been silent for this long is taken to be down.
pub(crate) const FRESH: Duration = Duration::from_millis(2500);

/// One replica's last report.
#[derive(Clone)]
pub(crate) struct Peer {
    pub identity: pb::Identity,
    pub report: pb::Report,
    /// When the report arrived.
    pub at: Instant,
    /// When it last answered a greeting, or else was first heard.
    pub answered: Instant,
    /// Where it last answered a greeting.
    pub reached_at: Option<String>,
}

impl Peer {
    pub fn replica(&self) -> ReplicaId {
        ReplicaId(self.identity.replica)
    }

    /// A member below level 3 says only whether its disk is full.
    pub fn room(&self) -> Room {
        self.report.room().max(if self.report.disk_full { Room::Full } else { Room::Ample })
    }

    pub fn is_fresh(&self) -> bool {
        self.at.elapsed() < FRESH
    }
}

/// The last report of each replica of this group.
#[derive(Clone, Default)]
pub(crate) struct Reports(pub BTreeMap<ReplicaId, Peer>);

impl Reports {
    pub fn last(&self, replica: ReplicaId) -> Option<&Peer> {
        self.0.get(&replica)
    }

    pub fn fresh(&self) -> impl Iterator<Item = &Peer> {
        self.0.values().filter(|peer| peer.is_fresh())
    }

    /// Another node that leads, and has a majority.
    pub fn leader(&self) -> Option<&Peer> {
        self.fresh().filter(|peer| peer.report.leads && peer.report.caught_up).max_by_key(|peer| peer.report.log_end)
    }
}
