//! Other groups of this one's name, which `restore` and `recover` can make. Their logs never mix, but clients could
//! reach both.

use std::collections::BTreeMap;
use std::time::Duration;

use ferrymq_proto::raft as pb;
use ferrymq_proto::raft::identity::Need;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{Error, LocalMember, NodeId};

/// Outlasts a restart of the rival.
const MEMORY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Rivals {
    /// When each member's address last answered for another group.
    answers: Mutex<BTreeMap<NodeId, Instant>>,
    /// The member of an earlier group of this name that has last been heard, and when.
    elder: Mutex<Option<(NodeId, Instant)>>,
}

impl Rivals {
    pub fn nodes(&self) -> Vec<NodeId> {
        let mut rivals = self.answers.lock();
        rivals.retain(|_, heard| heard.elapsed() < MEMORY);
        rivals.keys().copied().collect()
    }
}

pub(crate) fn describe(node: NodeId) -> String {
    format!("node {node} belongs to another group of this name; keep one, and start the other's nodes on empty disks")
}

impl LocalMember {
    /// `other` is of another incarnation. It `has_answered` if this node called it, as a member.
    pub(crate) fn meet_rival(&self, ours: &pb::Charter, other: &pb::Identity, has_answered: bool) {
        let Some(theirs) = &other.charter else { return };
        let is_namesake = (&other.cluster, &other.group) == (&self.options.cluster, &self.options.group);
        if is_namesake && theirs.formed_millis < ours.formed_millis {
            let (node, is_news) = (other.node_id, self.earlier_group_member().is_none());
            *self.rivals.elder.lock() = Some((node, Instant::now()));
            if is_news {
                tracing::error!(
                    node,
                    "this group has formed anew, while a member of the earlier one still has its data"
                );
            }
        }
        let is_seat = self.peers.membership.lock().nodes().any(|(_, member)| member.node_id == other.node_id);
        if theirs.superseded.contains(&ours.incarnation) {
            self.stop(self.superseded());
        } else if has_answered
            && is_seat
            && other.group == self.options.group
            && !ours.superseded.contains(&theirs.incarnation)
        {
            self.rivals.answers.lock().insert(other.node_id, Instant::now());
        }
    }

    /// A running member of a group that had this name before this one formed without any data.
    pub fn earlier_group_member(&self) -> Option<NodeId> {
        self.rivals.elder.lock().filter(|(_, heard)| heard.elapsed() < MEMORY).map(|(node, _)| node)
    }

    /// A group that has been forced from one node serves only while none of its seats has a rival in it.
    pub(crate) fn rivalry(&self) -> Option<String> {
        let node = *self.rivals.nodes().first()?;
        let forced_index = self.disk().identity.look(|own| own.charter.as_ref()?.forced_index)?;
        (self.core().map(|core| crate::members::seats(&core).index) == Some(forced_index)).then(|| describe(node))
    }

    /// A directory that holds nothing yet can join the recovered group as it is.
    fn superseded(&self) -> Error {
        let disk = self.disk();
        if disk.need() == Need::Admission && disk.log.range().end == 0 {
            let forgotten = disk.identity.change(|own| (own.charter, own.skips) = (None, Vec::new()));
            return self.restart("the group has been recovered", forgotten);
        }
        // Otherwise the old members could run again whenever the recovered ones are away.
        disk.identity.change(|own| own.superseded = true).map_or_else(Error::from, |()| disk.superseded())
    }
}
