//! Other incarnations of this group: groups of the same name, which `restore` and `recover` can make.
//!
//! Their logs never mix, because every peer message names its incarnation. But clients could reach both, so a node
//! reports the others that it meets, and stops for good if one of them was recovered from its own.

use std::collections::BTreeMap;
use std::time::Duration;

use ferrymq_proto::raft as pb;
use ferrymq_proto::raft::identity::Need;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::peers::Peers;
use crate::{Disk, Error, NodeId};

/// How long a meeting is remembered. It outlasts a restart of the other node.
const MEMORY: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct OtherIncarnations {
    /// When each member's address last answered for another incarnation.
    answers: Mutex<BTreeMap<NodeId, Instant>>,
    /// The member of an earlier incarnation that was heard last, and when.
    earlier: Mutex<Option<(NodeId, Instant)>>,
}

pub(crate) fn describe(node: NodeId) -> String {
    format!("node {node} belongs to another group of this name; keep one, and start the other's nodes on empty disks")
}

impl OtherIncarnations {
    /// The members at whose addresses another incarnation has lately answered.
    pub fn nodes(&self) -> Vec<NodeId> {
        let mut answers = self.answers.lock();
        answers.retain(|_, heard| heard.elapsed() < MEMORY);
        answers.keys().copied().collect()
    }

    pub fn earlier_member(&self) -> Option<NodeId> {
        self.earlier.lock().filter(|(_, heard)| heard.elapsed() < MEMORY).map(|(node, _)| node)
    }

    /// Notes a node of another incarnation, which `has_answered` if this node called it. Fails if this node must stop.
    pub fn meet(
        &self,
        peers: &Peers,
        ours: &pb::Charter,
        other: &pb::Identity,
        has_answered: bool,
    ) -> Result<(), Error> {
        let Some(theirs) = &other.charter else { return Ok(()) };
        let (node, has_same_name) = (other.node_id, other.group == peers.options.group);
        if has_same_name && other.cluster == peers.options.cluster && theirs.formed_millis < ours.formed_millis {
            if self.earlier_member().is_none() {
                tracing::error!(
                    node,
                    "this group has formed anew, while a member of the earlier one still has its data"
                );
            }
            *self.earlier.lock() = Some((node, Instant::now()));
        }
        if theirs.superseded.contains(&ours.incarnation) {
            return Err(supersede(&peers.disk));
        }
        let is_member = peers.membership.lock().nodes().any(|(_, member)| member.node_id == node);
        if has_answered && is_member && has_same_name && !ours.superseded.contains(&theirs.incarnation) {
            self.answers.lock().insert(node, Instant::now());
        }
        Ok(())
    }
}

/// Records that the group was recovered without this disk. One that holds nothing yet can join it as it is.
fn supersede(disk: &Disk) -> Error {
    if disk.need() == Need::Admission && disk.log.range().end == 0 {
        let forgotten = disk.identity.change(|own| (own.charter, own.skips) = (None, Vec::new()));
        return Error::restart("the group has been recovered", forgotten);
    }
    // Without this mark, the old members could run again whenever the recovered ones are away.
    disk.identity.change(|own| own.superseded = true).map_or_else(Error::from, |()| disk.superseded())
}
