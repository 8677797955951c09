//! Checkpoints of the state machine: the current one, which a file names, and those that peers are still reading.
//!
//! A snapshot is a checkpoint together with the entries from its floor on, which stay in the log.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrymq_commitlog::{Error, FileSystem};
use ferrymq_proto::raft as pb;
use parking_lot::Mutex;

use crate::ReplicaId;
use crate::layout::{CHECKPOINTS, INCOMING, SNAPSHOT};
use crate::record_file::RecordFile;

/// A reader that is silent for this long must start over.
const PIN_LIFETIME: Duration = Duration::from_secs(60);
const PINS_MAX: usize = 8;

pub(crate) struct Snapshots {
    pub fs: Arc<dyn FileSystem>,
    /// The current snapshot. Like `incoming`, it is empty if there is none.
    pub current: RecordFile<pb::Snapshot>,
    /// The snapshot that is being fetched.
    pub incoming: RecordFile<pb::Snapshot>,
    dir: PathBuf,
    /// This lock is held while a checkpoint exists that no file names yet, so that no sweep deletes it.
    making: Mutex<()>,
    /// Each reader's snapshot, with when it was last used, or `None` once the reader has given it up.
    pins: Mutex<BTreeMap<u64, (pb::Snapshot, Option<Instant>)>>,
}

pub(crate) fn floor_of(snapshot: &pb::Snapshot) -> u64 {
    snapshot.applied.as_ref().map_or(0, |applied| applied.floor)
}

/// The index after the snapshot's last entry.
pub(crate) fn end_of(snapshot: &pb::Snapshot) -> u64 {
    last_of(snapshot).map_or(0, |last| last.index + 1)
}

pub(crate) fn last_of(snapshot: &pb::Snapshot) -> Option<pb::LogId> {
    snapshot.applied.as_ref()?.last
}

impl Snapshots {
    /// Reads the two files, and writes nothing. A lost snapshot is made again, or fetched.
    pub fn open(fs: &Arc<dyn FileSystem>, dir: &Path) -> Result<Self, Error> {
        let open = |name| RecordFile::open_or_default(fs, dir, name);
        let (current, incoming, (making, pins)) = (open(SNAPSHOT)?, open(INCOMING)?, Default::default());
        Ok(Self { fs: fs.clone(), current, incoming, dir: dir.join(CHECKPOINTS), making, pins })
    }

    pub fn dir_of(&self, id: u64) -> PathBuf {
        self.dir.join(format!("{id:016x}"))
    }

    pub fn current(&self) -> Option<pb::Snapshot> {
        Some(self.current.get()).filter(|snapshot| snapshot.applied.is_some())
    }

    /// Makes a checkpoint, and then makes it the current one.
    pub fn save(
        &self,
        source: ReplicaId,
        applied: pb::Applied,
        checkpoint: impl FnOnce(&Path) -> io::Result<()>,
    ) -> io::Result<pb::Snapshot> {
        let making = self.making.lock();
        let id = rand::random();
        let dir = self.dir_of(id);
        self.fs.create_dir(&self.dir)?;
        checkpoint(&dir)?;
        self.fs.sync_dir(&self.dir)?;
        let describe = |name: String| Ok(pb::snapshot::File { len: self.fs.open(&dir.join(&name))?.size()?, name });
        let files = self.fs.list(&dir)?.into_iter().map(describe).collect::<io::Result<_>>()?;
        let snapshot = pb::Snapshot { id, applied: Some(applied), files, source: source.0 };
        self.current.change(|current| current.clone_from(&snapshot))?;
        drop(making);
        self.sweep()?;
        Ok(snapshot)
    }

    /// Makes a fetched checkpoint the current one. With the default, there is none.
    pub fn adopt(&self, snapshot: pb::Snapshot) -> Result<(), Error> {
        self.current.change(|current| *current = snapshot)?;
        self.incoming.change(|incoming| *incoming = pb::Snapshot::default())?;
        self.sweep()
    }

    /// Keeps the current checkpoint for a reader, and its entries as far as the trim allows. Returns `None` if there
    /// are too many readers.
    pub fn pin_current(&self, reader: u64) -> Option<pb::Snapshot> {
        let mut pins = self.pins.lock();
        pins.remove(&reader);
        let snapshot = self.current().filter(|_| pins.len() < PINS_MAX)?;
        pins.insert(reader, (snapshot.clone(), Some(Instant::now())));
        Some(snapshot)
    }

    /// Renews a pin and returns its snapshot, or `None` if it has expired.
    pub fn pinned(&self, id: u64) -> Option<pb::Snapshot> {
        let mut pins = self.pins.lock();
        let (snapshot, used) = pins.values_mut().find(|(snapshot, used)| snapshot.id == id && used.is_some())?;
        *used = Some(Instant::now());
        Some(snapshot.clone())
    }

    /// Ends a pin at the next [`expire_pins`](Self::expire_pins), and renews it no more.
    pub fn unpin(&self, id: u64) {
        self.pins.lock().values_mut().filter(|(snapshot, _)| snapshot.id == id).for_each(|(_, used)| *used = None);
    }

    /// The first entry that a reader needs.
    pub fn pinned_floor(&self) -> u64 {
        self.pins.lock().values().map(|(snapshot, _)| floor_of(snapshot)).min().unwrap_or(u64::MAX)
    }

    /// Removes the pins that have expired, and returns whether there were any.
    pub fn expire_pins(&self) -> bool {
        let mut pins = self.pins.lock();
        pins.extract_if(.., |_, (_, used)| used.is_none_or(|used| used.elapsed() >= PIN_LIFETIME)).count() > 0
    }

    /// Deletes the checkpoints that are neither current, incoming nor pinned.
    pub fn sweep(&self) -> Result<(), Error> {
        let _making = self.making.lock();
        let mut kept = vec![self.current.look(|it| it.id), self.incoming.look(|it| it.id)];
        kept.extend(self.pins.lock().values().map(|(snapshot, _)| snapshot.id));
        let dirs = self.fs.list(&self.dir).unwrap_or_default().into_iter().map(|name| self.dir.join(name));
        let mut unused = dirs.filter(|dir| !kept.iter().any(|&id| self.dir_of(id) == *dir));
        unused.try_for_each(|dir| self.fs.remove_dir(&dir).map_err(Error::io("remove", &dir)))
    }
}
