//! How much room the voters have left, which decides what the group still writes and what it gives up.

use ferrymq_proto::raft as pb;

use crate::NodeId;

/// `raft.proto` says what each degree allows.
pub type Room = pb::Room;

/// What one node's data takes, and what it may take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub log_len: u64,
    pub index_len: crate::IndexLen,
    pub segment_len: u64,
    /// The longest log that leaves the volume ample room. `None` if even an empty one would leave it full.
    pub log_len_max: Option<u64>,
}

/// The worst of each kind among the voters that answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GroupSpace {
    pub room: Room,
    /// The node that has so little.
    pub node: NodeId,
    pub log_len_max: Option<u64>,
}

impl GroupSpace {
    pub(crate) fn with(self, node: NodeId, room: Room, log_len_max: Option<u64>) -> Self {
        let log_len_max = self.log_len_max.into_iter().chain(log_len_max).min();
        if room > self.room { Self { room, node, log_len_max } } else { Self { log_len_max, ..self } }
    }
}

/// A member of an earlier release says only whether its disk is full.
pub(crate) fn of_report(report: &pb::Report) -> Room {
    report.room().max(if report.disk_full { Room::Full } else { Room::Ample })
}
