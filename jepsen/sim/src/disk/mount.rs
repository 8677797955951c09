//! The disk as one instance of a node sees it. A fuse ends that instance between any two of its changes.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use ferrymq_commitlog::{File, FileSystem, OsFs};

use super::{Drive, checkpoints};
use crate::trace;

#[derive(Clone)]
pub struct Mount(Arc<Shared>);

struct Shared {
    drive: Drive,
    /// How many more changes reach the disk. Negative once one has not.
    fuse: AtomicI64,
}

impl Mount {
    pub(super) fn new(drive: Drive) -> Self {
        Self(Arc::new(Shared { drive, fuse: i64::MAX.into() }))
    }

    pub fn dir(&self) -> &Path {
        &self.0.drive.dir
    }

    pub fn blow_after(&self, changes: i64) {
        self.0.fuse.fetch_min(changes, Ordering::Relaxed);
    }

    pub fn is_blown(&self) -> bool {
        self.0.fuse.load(Ordering::Relaxed) < 0
    }

    fn change(&self, what: &[u8]) -> io::Result<&Drive> {
        trace::absorb(what);
        self.0.fuse.fetch_sub(1, Ordering::Relaxed);
        if self.is_blown() { Err(io::Error::other("the process is dead")) } else { Ok(&self.0.drive) }
    }

    fn change_path(&self, path: &Path) -> io::Result<&Drive> {
        self.change(path.as_os_str().as_encoded_bytes())
    }

    fn file(&self, inner: Box<dyn File>) -> Box<dyn File> {
        Box::new(MountedFile { mount: self.clone(), inner })
    }
}

impl FileSystem for Mount {
    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        self.change_path(dir)?.memory.create_dir(dir)
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn File>> {
        Ok(self.file(self.change_path(path)?.memory.create(path)?))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        Ok(self.file(self.0.drive.memory.open(path)?))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.0.drive.memory.list(dir)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.change_path(to)?.memory.rename(from, to)?;
        match (from.file_name().and_then(|name| name.to_str()), to.ends_with("small")) {
            (Some("patch"), _) => trace::count("entries repaired from a peer", 1),
            (Some("part"), true) => trace::count("snapshots fetched", 1),
            _ => {}
        }
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.change_path(path)?.memory.remove(path)?;
        trace::count("segments deleted", path.extension().is_some_and(|extension| extension == "log").into());
        Ok(())
    }

    fn remove_dir(&self, dir: &Path) -> io::Result<()> {
        self.change_path(dir)?.memory.remove_dir(dir)?;
        OsFs.remove_dir(dir)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let drive = self.change_path(dir)?;
        if dir.starts_with(checkpoints::dir(drive)) {
            checkpoints::collect(drive)?;
            checkpoints::link(drive)?;
        }
        drive.memory.sync_dir(dir)
    }
}

struct MountedFile {
    mount: Mount,
    inner: Box<dyn File>,
}

impl File for MountedFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.inner.read_at(buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.mount.change(bytes)?;
        self.inner.write_at(bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        if self.mount.change(b"sync")?.lies { Ok(()) } else { self.inner.sync() }
    }

    fn size(&self) -> io::Result<u64> {
        self.inner.size()
    }

    fn shrink(&self, size: u64) -> io::Result<()> {
        self.mount.change(&size.to_le_bytes())?;
        self.inner.shrink(size)
    }
}
