//! A disk in memory that fails on request and loses power as the [`FileSystem`] contract allows.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::fs::SECTOR_LEN;
use crate::{File, FileSystem};

#[derive(Clone, Default)]
pub struct MemoryFs(Arc<Mutex<Disk>>);

#[derive(Clone, Default)]
struct Disk {
    inodes: Vec<Inode>,
    names: BTreeMap<PathBuf, usize>,
    durable_names: BTreeMap<PathBuf, usize>,
    /// The directory changes that are not synced. Each is atomic, and binds names to inodes or, with `None`, removes
    /// them.
    unsynced_renames: Vec<Vec<(PathBuf, Option<usize>)>>,
    changes: u64,
    fail_from: Option<u64>,
}

#[derive(Clone, Default)]
struct Inode {
    cached: Vec<u8>,
    durable: Vec<u8>,
    dirty: BTreeSet<usize>,
}

impl Inode {
    fn write_back(&mut self, sector: usize) {
        let end = ((sector + 1) * SECTOR_LEN).min(self.cached.len()).min(self.durable.len());
        let range = (sector * SECTOR_LEN).min(end)..end;
        self.durable[range.clone()].copy_from_slice(&self.cached[range]);
    }
}

impl Disk {
    fn change(&mut self) -> io::Result<()> {
        self.changes += 1;
        match self.fail_from {
            Some(first) if self.changes > first => Err(io::Error::other("injected disk failure")),
            _ => Ok(()),
        }
    }

    fn inode(&self, path: &Path) -> io::Result<usize> {
        self.names.get(path).copied().ok_or_else(|| ErrorKind::NotFound.into())
    }

    fn bind(&mut self, bindings: Vec<(PathBuf, Option<usize>)>) {
        bind(&mut self.names, &bindings);
        self.unsynced_renames.push(bindings);
    }
}

fn bind(names: &mut BTreeMap<PathBuf, usize>, bindings: &[(PathBuf, Option<usize>)]) {
    for (path, inode) in bindings {
        match inode {
            Some(inode) => names.insert(path.clone(), *inode),
            None => names.remove(path),
        };
    }
}

impl MemoryFs {
    /// Makes another disk with the same contents.
    pub fn fork(&self) -> Self {
        Self(Arc::new(Mutex::new(self.0.lock().clone())))
    }

    /// How many writes, syncs and directory changes have been asked for.
    pub fn changes(&self) -> u64 {
        self.0.lock().changes
    }

    /// Lets `count` more changes succeed, and fails all later ones.
    pub fn fail_after(&self, count: u64) {
        let mut disk = self.0.lock();
        disk.fail_from = Some(disk.changes + count);
    }

    /// Ends the failures and keeps the cache, as when only the process restarts.
    pub fn heal(&self) {
        self.0.lock().fail_from = None;
    }

    /// Keeps what was synced and a random part of the rest. Files that are still open must not be used again.
    pub fn lose_power(&self, seed: u64) {
        let mut rng = StdRng::seed_from_u64(seed);
        let disk = &mut *self.0.lock();
        for inode in &mut disk.inodes {
            if rng.random() {
                inode.durable.resize(inode.cached.len(), 0);
            }
            for sector in std::mem::take(&mut inode.dirty) {
                if rng.random_bool(0.7) {
                    inode.write_back(sector);
                }
            }
            inode.cached.clone_from(&inode.durable);
        }
        for bindings in disk.unsynced_renames.drain(..).filter(|_| rng.random()) {
            bind(&mut disk.durable_names, &bindings);
        }
        disk.names.clone_from(&disk.durable_names);
        disk.fail_from = None;
    }

    fn changing(&self) -> io::Result<MutexGuard<'_, Disk>> {
        let mut disk = self.0.lock();
        disk.change()?;
        Ok(disk)
    }
}

impl FileSystem for MemoryFs {
    fn create_dir(&self, _dir: &Path) -> io::Result<()> {
        self.changing().map(drop)
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn File>> {
        let mut disk = self.changing()?;
        let inode = disk.inodes.len();
        disk.inodes.push(Inode::default());
        disk.bind(vec![(path.to_owned(), Some(inode))]);
        Ok(Box::new(MemoryFile { fs: self.clone(), inode }))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        Ok(Box::new(MemoryFile { fs: self.clone(), inode: self.0.lock().inode(path)? }))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        let disk = self.0.lock();
        let names = disk.names.keys().filter_map(|path| path.strip_prefix(dir).ok()?.iter().next()?.to_str());
        Ok(BTreeSet::from_iter(names).into_iter().map(str::to_owned).collect())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut disk = self.changing()?;
        let inode = disk.inode(from)?;
        disk.bind(vec![(from.to_owned(), None), (to.to_owned(), Some(inode))]);
        Ok(())
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut disk = self.changing()?;
        disk.inode(path)?;
        disk.bind(vec![(path.to_owned(), None)]);
        Ok(())
    }

    fn remove_dir(&self, dir: &Path) -> io::Result<()> {
        let paths = Vec::from_iter(self.0.lock().names.keys().filter(|path| path.starts_with(dir)).cloned());
        paths.iter().try_for_each(|path| self.remove(path))
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        let disk = &mut *self.changing()?;
        // A directory exists through its files, so the removal of one is synced with its parent.
        let is_gone = |inner: &Path| inner.starts_with(dir) && !disk.names.keys().any(|path| path.starts_with(inner));
        let is_synced = |path: &Path| path.parent().is_some_and(|parent| parent == dir || is_gone(parent));
        for bindings in disk.unsynced_renames.extract_if(.., |bindings| is_synced(&bindings[0].0)) {
            bind(&mut disk.durable_names, &bindings);
        }
        Ok(())
    }
}

struct MemoryFile {
    fs: MemoryFs,
    inode: usize,
}

impl File for MemoryFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        let disk = self.fs.0.lock();
        let bytes = disk.inodes[self.inode].cached.get(offset as usize..offset as usize + buffer.len());
        buffer.copy_from_slice(bytes.ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        let mut disk = self.fs.0.lock();
        let result = disk.change();
        let halfway = (offset as usize + bytes.len() / 2) / SECTOR_LEN * SECTOR_LEN;
        let bytes = if result.is_ok() { bytes } else { &bytes[..halfway.saturating_sub(offset as usize)] };
        let (start, end) = (offset as usize, offset as usize + bytes.len());
        let inode = &mut disk.inodes[self.inode];
        inode.cached.resize(end.max(inode.cached.len()), 0);
        inode.cached[start..end].copy_from_slice(bytes);
        inode.dirty.extend(start / SECTOR_LEN..end.div_ceil(SECTOR_LEN));
        result
    }

    fn sync(&self) -> io::Result<()> {
        let mut disk = self.fs.0.lock();
        let result = disk.change();
        let inode = &mut disk.inodes[self.inode];
        // As on Linux, the sectors count as clean even if the sync fails.
        let dirty = std::mem::take(&mut inode.dirty);
        if result.is_ok() {
            inode.durable.resize(inode.cached.len(), 0);
            dirty.into_iter().for_each(|sector| inode.write_back(sector));
        }
        result
    }

    fn size(&self) -> io::Result<u64> {
        Ok(self.fs.0.lock().inodes[self.inode].cached.len() as u64)
    }

    fn shrink(&self, size: u64) -> io::Result<()> {
        self.fs.changing()?.inodes[self.inode].cached.truncate(size as usize);
        Ok(())
    }
}
