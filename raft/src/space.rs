//! How much room a node's data takes and its volume has left. The voter with the least decides what the group still
//! writes and what it gives up.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ferrymq_proto::raft as pb;
use rustix::fs::statvfs;

use crate::NodeId;
use crate::layout::{CHECKPOINTS, INDEX};

/// How short of room a volume is. `raft.proto` says what each degree allows.
pub type Room = pb::Room;

/// The free and the total space of the volume with a node's data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space {
    pub free_len: u64,
    pub total_len: u64,
}

impl Space {
    pub(crate) fn under(dir: &Path) -> io::Result<Self> {
        let volume = statvfs(dir)?;
        let len = |blocks: u64| blocks.saturating_mul(volume.f_frsize);
        Ok(Self { free_len: len(volume.f_bavail), total_len: len(volume.f_blocks) })
    }
}

/// The tables of the index and of its checkpoints, which share those that they have in common.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IndexLen {
    pub whole: u64,
    /// The length of the tables that only a checkpoint still holds.
    pub outdated: u64,
}

pub(crate) fn index_len(dir: &Path) -> IndexLen {
    let list = |dir: PathBuf| std::fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path());
    let tables = |files: Vec<PathBuf>| {
        let tables = files.into_iter().filter(|path| path.extension().is_some_and(|it| it == "sst"));
        BTreeMap::from_iter(tables.filter_map(|it| it.metadata().ok()).map(|table| (table.ino(), table.len())))
    };
    let (kept, live) =
        (tables(list(dir.join(CHECKPOINTS)).flat_map(list).collect()), tables(list(dir.join(INDEX)).collect()));
    let outdated = kept.iter().filter(|(table, _)| !live.contains_key(table)).map(|(_, len)| len).sum();
    IndexLen { whole: live.values().sum::<u64>() + outdated, outdated }
}

/// What one node's data takes, and what it may take.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub log_len: u64,
    pub index_len: IndexLen,
    pub segment_len: u64,
    /// The longest log that leaves the volume ample room, or `None` if even an empty one would leave it full.
    pub log_len_max: Option<u64>,
}

/// The least room and the shortest allowed log among the voters that answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GroupSpace {
    pub room: Room,
    /// The voter that has the least room.
    pub node: NodeId,
    pub log_len_max: Option<u64>,
}

impl GroupSpace {
    pub(crate) fn with(self, node: NodeId, room: Room, log_len_max: Option<u64>) -> Self {
        let log_len_max = self.log_len_max.into_iter().chain(log_len_max).min();
        if room > self.room { Self { room, node, log_len_max } } else { Self { log_len_max, ..self } }
    }
}
