//! A disk in memory whose syncs can be made to be slow, to hang or to fail.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use ferrymq_commitlog::{File, FileSystem, MemoryFs};
use parking_lot::{Condvar, Mutex};

#[derive(Clone, Copy, Default, PartialEq)]
enum Syncs {
    #[default]
    Work,
    Slow(Duration),
    Hang,
    Fail,
    Frozen,
}

#[derive(Clone, Default)]
pub struct Drive {
    pub memory: MemoryFs,
    syncs: Arc<(Mutex<Syncs>, Condvar)>,
    sync_count: Arc<AtomicUsize>,
}

impl Drive {
    /// Makes each sync of a file or a directory take this long.
    pub fn slow_syncs(&self, millis: u64) {
        self.set(Syncs::Slow(Duration::from_millis(millis)));
    }

    /// How many syncs of files have ended.
    pub fn sync_count(&self) -> usize {
        self.sync_count.load(Ordering::Relaxed)
    }

    pub fn hang_syncs(&self) {
        self.set(Syncs::Hang);
    }

    pub fn fail_syncs(&self) {
        self.set(Syncs::Fail);
    }

    pub fn resume_syncs(&self) {
        self.set(Syncs::Work);
    }

    /// Nothing more reaches the disk, not even a sync that is hanging.
    pub fn freeze(&self) {
        let mut syncs = self.syncs.0.lock();
        *syncs = Syncs::Frozen;
        self.memory.fail_after(0);
        self.syncs.1.notify_all();
    }

    pub fn is_frozen(&self) -> bool {
        *self.syncs.0.lock() == Syncs::Frozen
    }

    /// Keeps what was synced and a random part of the rest, and works again.
    pub fn lose_power(&self, seed: u64) {
        self.memory.lose_power(seed);
        self.resume_syncs();
    }

    /// The name and contents of each file in `dir`.
    pub fn back_up(&self, dir: &Path) -> Vec<(String, Vec<u8>)> {
        let read = |name: &str| self.open(&dir.join(name)).unwrap().read_all().unwrap();
        self.list(dir).unwrap().iter().map(|name| (name.clone(), read(name))).collect()
    }

    pub fn restore(&self, dir: &Path, backup: Vec<(String, Vec<u8>)>) {
        self.list(dir).unwrap().iter().for_each(|name| self.remove(&dir.join(name)).unwrap());
        backup.iter().for_each(|(name, bytes)| self.create(&dir.join(name)).unwrap().write_at(bytes, 0).unwrap());
    }

    /// Flips a bit in the first `bytes` that are in a file of `dir`, and returns whether there were any.
    pub fn rot(&self, dir: &Path, bytes: &[u8]) -> bool {
        self.back_up(dir).iter().any(|(name, contents)| {
            let Some(at) = contents.windows(bytes.len()).position(|window| window == bytes) else { return false };
            let file = self.open(&dir.join(name)).unwrap();
            file.write_at(&[contents[at] ^ 1], at as u64).and_then(|()| file.sync()).is_ok()
        })
    }

    fn set(&self, syncs: Syncs) {
        *self.syncs.0.lock() = syncs;
        self.syncs.1.notify_all();
    }

    fn dawdle(&self) {
        let syncs = *self.syncs.0.lock();
        if let Syncs::Slow(delay) = syncs {
            std::thread::sleep(delay);
        }
    }

    fn wrap(&self, file: io::Result<Box<dyn File>>) -> io::Result<Box<dyn File>> {
        Ok(Box::new(DriveFile { file: file?, drive: self.clone() }))
    }
}

impl FileSystem for Drive {
    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        self.memory.create_dir(dir)
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn File>> {
        self.wrap(self.memory.create(path))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        self.wrap(self.memory.open(path))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.memory.list(dir)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.memory.rename(from, to)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        self.memory.remove(path)
    }

    fn remove_dir(&self, dir: &Path) -> io::Result<()> {
        self.memory.remove_dir(dir)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.dawdle();
        self.memory.sync_dir(dir)
    }
}

struct DriveFile {
    file: Box<dyn File>,
    drive: Drive,
}

impl File for DriveFile {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.file.read_at(buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.file.write_at(bytes, offset)
    }

    fn sync(&self) -> io::Result<()> {
        self.drive.dawdle();
        let (syncs, changed) = &*self.drive.syncs;
        let mut syncs = syncs.lock();
        changed.wait_while(&mut syncs, |syncs| *syncs == Syncs::Hang);
        self.drive.sync_count.fetch_add(1, Ordering::Relaxed);
        if *syncs == Syncs::Fail { Err(io::Error::other("injected sync failure")) } else { self.file.sync() }
    }

    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn shrink(&self, size: u64) -> io::Result<()> {
        self.file.shrink(size)
    }
}
