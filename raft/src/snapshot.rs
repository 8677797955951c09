//! The current snapshot: a checkpoint of the state machine, and a register that names it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use ferrymq_commitlog::{FileSystem, Register};
use openraft::LogIdOptionExt;
use openraft::type_config::alias::SnapshotOf;
use prost::Message;

use crate::Disk;
use crate::applier::Applied;
use crate::types::Types;

pub(crate) struct Snapshots {
    fs: Arc<dyn FileSystem>,
    dir: PathBuf,
    register: Register,
}

impl Snapshots {
    pub fn new(disk: &Disk) -> Self {
        let register = Register::new(disk.fs.clone(), &disk.dir, "snapshot");
        Self { fs: disk.fs.clone(), dir: disk.dir.join("checkpoints"), register }
    }

    pub fn current(&self) -> io::Result<Option<SnapshotOf<Types, PathBuf>>> {
        let applied = crate::disk::read(&self.register)?.map(Applied::decode).transpose()?;
        Ok(applied.map(|applied| self.snapshot(&applied)))
    }

    pub fn save(
        &self,
        applied: &Applied,
        checkpoint: impl FnOnce(&Path) -> io::Result<()>,
    ) -> io::Result<SnapshotOf<Types, PathBuf>> {
        let new = self.snapshot(applied);
        let old = self.current()?;
        if old.as_ref().is_some_and(|old| old.snapshot == new.snapshot) {
            return Ok(new);
        }
        fs::create_dir_all(&self.dir)?;
        self.keep_only(old.as_ref().map(|old| &*old.snapshot))?;
        checkpoint(&new.snapshot)?;
        self.fs.sync_dir(&self.dir)?;
        self.register.write(&applied.encode().encode_to_vec())?;
        self.keep_only(Some(&new.snapshot))?;
        Ok(new)
    }

    fn snapshot(&self, applied: &Applied) -> SnapshotOf<Types, PathBuf> {
        let snapshot = self.dir.join(applied.last.next_index().to_string());
        openraft::Snapshot { meta: applied.snapshot_meta(), snapshot }
    }

    fn keep_only(&self, kept: Option<&Path>) -> io::Result<()> {
        for entry in fs::read_dir(&self.dir)? {
            let path = entry?.path();
            if Some(&*path) != kept {
                fs::remove_dir_all(path)?;
            }
        }
        Ok(())
    }
}
