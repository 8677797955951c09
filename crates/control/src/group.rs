//! The description of a FerryMQ group, and how the descriptions from several of its nodes merge.
//!
//! Each part carries its term or log index, and the highest wins, so a deposed leader cannot take a route back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::{Member, Node, Topic};

/// Topics by name. They are shared, since a table is copied far more often than its topics change.
pub type Topics = Arc<BTreeMap<Arc<str>, Topic>>;
/// Groups by name.
pub type Groups = BTreeMap<String, Group>;

/// A FerryMQ group, as one or more of its nodes describe it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Group {
    pub cluster: String,
    /// A number that tells two groups of the same name apart.
    pub incarnation: u64,
    /// When the group formed without any data, in Unix milliseconds. It is zero if the group is not known to have.
    pub formed_millis: u64,
    pub term: u64,
    pub leader: Option<u32>,
    /// The log index of the membership.
    pub members_index: u64,
    /// The members by node id, running or not.
    pub members: BTreeMap<u32, Member>,
    /// The control addresses that its nodes were given, if any.
    pub control_addresses: Vec<String>,
    /// The other groups that its log names. From them a node that has just started knows whom it has yet to hear from.
    pub neighbours: BTreeSet<String>,
    /// The nodes that are heard from, by id. Each node describes only itself.
    pub nodes: BTreeMap<u32, Node>,
    /// The log index of the last change to the topics or to `read_only`.
    pub topics_index: u64,
    pub topics: Topics,
    pub read_only: bool,
}

impl Group {
    /// The running nodes that clients may be sent to. A removed node may not know that it is.
    pub fn voters(&self) -> impl Iterator<Item = (u32, &Node)> + Clone {
        let is_voter = |id| self.members.get(id).is_some_and(|member| member.is_voter);
        self.nodes.iter().filter(move |(id, node)| node.is_voter && is_voter(*id)).map(|(&id, node)| (id, node))
    }

    /// The voters that are ready.
    pub fn ready(&self) -> impl Iterator<Item = (u32, &Node)> + Clone {
        self.voters().filter(|(_, node)| node.ready)
    }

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
            self.read_only = other.read_only;
        }
        if other.members_index > self.members_index {
            (self.members_index, self.members) = (other.members_index, other.members.clone());
        }
        if self.control_addresses.is_empty() {
            self.control_addresses.clone_from(&other.control_addresses);
        }
        self.neighbours.extend(other.neighbours.iter().cloned());
        for (&id, node) in &other.nodes {
            self.nodes.entry(id).or_insert_with(|| node.clone());
        }
    }
}
