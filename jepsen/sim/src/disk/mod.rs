//! A node's disk. All that the product writes itself is in memory. RocksDB writes to a real directory of that name.

mod checkpoints;
mod damage;
mod mount;

use std::path::PathBuf;

use ferrymq_commitlog::{FileSystem, MemoryFs, OsFs};
use ferrymq_raft::NodeId;

pub use self::mount::Mount;

#[derive(Clone)]
pub struct Drive {
    /// Relative, so that no message of the product differs between two runs.
    pub dir: PathBuf,
    pub memory: MemoryFs,
    /// Whether the disk reports success for syncs that it has not done.
    pub lies: bool,
}

impl Drive {
    pub fn new(node: NodeId, lies: bool) -> Self {
        Self { dir: format!("disk-{node}").into(), memory: MemoryFs::default(), lies }
    }

    /// Mounts the disk for one instance of the node.
    pub fn mount(&self) -> Mount {
        checkpoints::link(self).expect("the scratch directory works");
        Mount::new(self.clone())
    }

    pub fn wipe(&mut self) {
        self.memory = MemoryFs::default();
        OsFs.remove_dir(&self.dir).expect("the scratch directory works");
    }

    fn index_dir(&self) -> PathBuf {
        self.dir.join("index")
    }
}
