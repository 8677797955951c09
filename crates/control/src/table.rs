//! What the streams carry.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::{DataVersion, GuestId, Node, Topic};

/// Shared, since a table is copied far more often than its topics change.
pub type Topics = Arc<BTreeMap<Arc<str>, Topic>>;
/// By name.
pub(crate) type Groups = BTreeMap<String, Group>;

/// A FerryMQ group, as one or more of its nodes describe it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Group {
    pub cluster: String,
    /// Tells two groups of one name apart.
    pub incarnation: u64,
    pub term: u64,
    pub leader: Option<u32>,
    /// `host:port` of the broker port behind the group address.
    pub group_address: Option<String>,
    /// The same for the gRPC port.
    pub grpc_group_address: Option<String>,
    /// A node describes only itself, so these are the ones that are heard from.
    pub nodes: BTreeMap<u32, Node>,
    /// The log index of the last change to the topics.
    pub topics_index: u64,
    pub topics: Topics,
}

impl Group {
    /// Takes from `other` what is newer, so that a deposed leader or a lagging follower changes nothing.
    pub(crate) fn merge(&mut self, other: &Self) {
        if other.incarnation != self.incarnation {
            return;
        }
        if (other.term, other.leader.is_some()) > (self.term, self.leader.is_some()) {
            (self.term, self.leader) = (other.term, other.leader);
        }
        if other.topics_index > self.topics_index {
            (self.topics_index, self.topics) = (other.topics_index, other.topics.clone());
        }
        if self.group_address.is_none() {
            self.group_address.clone_from(&other.group_address);
            self.grpc_group_address.clone_from(&other.grpc_group_address);
        }
        for (&id, node) in &other.nodes {
            self.nodes.entry(id).or_insert_with(|| node.clone());
        }
    }
}

/// A stock broker that has registered with some node's name port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Guest {
    pub id: GuestId,
    /// Raised by each node that changes it. The highest wins.
    pub revision: u64,
    pub expires: Instant,
    pub timeout: Duration,
    /// It is kept until it expires, so that older news cannot bring it back.
    pub unregistered: bool,
    pub replication_address: String,
    pub data_version: DataVersion,
    pub topics: Topics,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Table {
    pub groups: Groups,
    /// By address.
    pub guests: BTreeMap<String, Guest>,
}
