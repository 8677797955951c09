//! The file system under a data directory: how long it takes, whether it has failed, and the room held back on it.
//!
//! The reserve is a real file, so that another program that fills the volume cannot take it. It is given out in
//! steps while the volume is full, and taken back once there is room. The less of it is left, the less the group
//! writes, so that its last part is always there for a start and a trim.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use ferrymq_commitlog::{File, FileSystem};
use parking_lot::Mutex;
use rustix::fs::{FallocateFlags, fallocate};
use tokio::sync::Notify;

use crate::layout::RESERVE;
use crate::sync_times::SyncTimes;
use crate::{IndexLen, Options, Room, Space, Usage, host};

/// A disk that has not finished a write for this long hangs.
pub(crate) const STALL_MAX: Duration = Duration::from_secs(1);
const RESERVE_SEGMENTS: u64 = 4;
const RESERVE_LEN_MIN: u64 = 16 << 20;
const SEGMENT_LEN_MIN: u64 = 64 << 10;
/// How long the reserve's last part stays held once the room is spent. By then every node has heard of that, and what
/// was on its way has arrived.
const SETTLE_TIME: Duration = Duration::from_secs(1);

pub(crate) struct Volume {
    pub syncs: SyncTimes,
    /// The disk monitor's last measurement.
    pub usage: Mutex<Usage>,
    dir: PathBuf,
    space: fn(&Path) -> io::Result<Space>,
    /// The size of the volume, or zero if it is unknown.
    total_len: u64,
    reserve_len: u64,
    pub segment_len: u64,
    /// The time from which the reserve's last part may be given out. The lock is held while the reserve changes.
    reserve: Mutex<Option<Instant>>,
    room: Mutex<Room>,
    free_len: AtomicU64,
    /// The free space together with what is left of the reserve.
    available_len: AtomicU64,
    /// The bytes that were written since the free space was last measured.
    written_len: AtomicU64,
    /// Wakes the disk monitor when so much has been written that the free space should be measured again.
    pub outdated: Notify,
    /// When each change that is under way began, by its number.
    changes: Mutex<(u64, BTreeMap<u64, Instant>)>,
    failure: Mutex<Option<String>>,
}

impl Volume {
    pub fn new(dir: &Path, options: &Options) -> Arc<Self> {
        let (dir, space) = (dir.to_owned(), options.space);
        let total_len = space(&dir).map_or(0, |space| space.total_len);
        // The group makes room for the voter that has least, so one node's setting must not make its volume seem full.
        let share_len = if total_len == 0 { u64::MAX } else { total_len / 8 };
        let usual_len = (RESERVE_SEGMENTS * options.segment_len as u64).max(RESERVE_LEN_MIN);
        let (room, free_len, available_len, written_len, outdated, changes, failure) = Default::default();
        let reserve_len = options.reserve_len.unwrap_or(usual_len).min(share_len);
        // Freeing a segment may take carrying all of it forward, and the reserve must have room for that.
        let fitting_len =
            if reserve_len == 0 { u64::MAX } else { (reserve_len / RESERVE_SEGMENTS).max(SEGMENT_LEN_MIN) };
        let (segment_len, reserve) = (fitting_len.min(options.segment_len as u64), Mutex::new(Some(Instant::now())));
        Arc::new(Self {
            syncs: SyncTimes::default(),
            usage: Mutex::default(),
            dir,
            space,
            total_len,
            reserve_len,
            segment_len,
            reserve,
            room,
            free_len,
            available_len,
            written_len,
            outdated,
            changes,
            failure,
        })
    }

    pub fn room(&self) -> Room {
        *self.room.lock()
    }

    /// Works out how long the log may be. One of up to `log_len_max` leaves one and a half reserves free, where sends
    /// are refused at half of one.
    pub fn usage_with(&self, log_len: u64, index_len: IndexLen) -> Usage {
        let (reserve_len, segment_len) = (self.reserve_len, self.segment_len);
        let available_len = self.available_len.load(Ordering::Relaxed);
        let reach_len = (log_len + available_len).saturating_sub(reserve_len);
        // The newest segment cannot be freed.
        let can_help = reach_len >= 3 * (reserve_len / 4) + segment_len;
        let log_len_max = can_help.then(|| reach_len.saturating_sub(reserve_len + reserve_len / 2));
        Usage { log_len, index_len, segment_len, log_len_max }
    }

    /// Wraps a file system, so that this volume times its changes and makes room for them.
    pub fn watch(self: &Arc<Self>, fs: Arc<dyn FileSystem>) -> Arc<dyn FileSystem> {
        Arc::new(Watched { inner: fs, volume: self.clone() })
    }

    pub fn is_full(&self) -> bool {
        self.room() > Room::Ample
    }

    pub fn free_len(&self) -> u64 {
        self.free_len.load(Ordering::Relaxed)
    }

    /// The size of the volume, or zero until the free space has been measured too.
    pub fn total_len(&self) -> u64 {
        if self.free_len() > 0 || self.is_full() { self.total_len } else { 0 }
    }

    /// The age of the oldest write or sync that has not returned.
    pub fn stall(&self) -> Duration {
        self.changes.lock().1.values().next().map_or(Duration::ZERO, Instant::elapsed)
    }

    pub fn failure(&self) -> Option<String> {
        self.failure.lock().clone()
    }

    /// Looks at the free space, and gives or takes from the reserve. Blocks on the disk.
    pub fn adjust(&self) -> io::Result<()> {
        let mut last_part_at = self.reserve.lock();
        let (free_len, held_len) = self.measure(&mut last_part_at)?;
        let step = self.reserve_len / 4;
        if free_len < step {
            self.hold(held_len.saturating_sub(step).max(self.kept_len(*last_part_at).min(held_len)))
        } else if free_len + held_len >= self.reserve_len + 2 * step {
            self.hold(self.reserve_len)
        } else {
            Ok(())
        }
    }

    /// Updates the degree of room, and returns what is free and what the reserve holds.
    fn measure(&self, last_part_at: &mut Option<Instant>) -> io::Result<(u64, u64)> {
        self.written_len.store(0, Ordering::Relaxed);
        let (free_len, held_len) = ((self.space)(&self.dir)?.free_len, self.held_len());
        let (available_len, sixteenth) = (free_len + held_len, self.reserve_len / 16);
        self.free_len.store(free_len, Ordering::Relaxed);
        self.available_len.store(available_len, Ordering::Relaxed);
        // Room counts as ample again only above the point at which it became full, which keeps sends from stuttering.
        let ample = if self.is_full() { 28 } else { 24 };
        let limits = [(1, Room::Exhausted), (8, Room::Spent), (12, Room::Low), (ample, Room::Full)];
        let room =
            limits.into_iter().find(|(parts, _)| available_len < parts * sixteenth).map_or(Room::Ample, |it| it.1);
        *self.room.lock() = room;
        *last_part_at = (room >= Room::Spent).then(|| last_part_at.unwrap_or_else(|| Instant::now() + SETTLE_TIME));
        Ok((free_len, held_len))
    }

    /// Counts written bytes, because a fast disk could fill a small reserve between two timed measurements.
    fn note_written(&self, len: u64) {
        let (before, step) = (self.written_len.fetch_add(len, Ordering::Relaxed), self.reserve_len / 8);
        if before < step && step <= before + len {
            self.outdated.notify_one();
        }
    }

    /// What stays in the reserve whatever is being written. A burst that was let in while there was room fails the
    /// disk rather than take it, and the node starts again.
    fn kept_len(&self, last_part_at: Option<Instant>) -> u64 {
        if last_part_at.is_some_and(|at| at <= Instant::now()) { 0 } else { 3 * (self.reserve_len / 8) }
    }

    /// Gives out a step of the reserve, and returns whether there was anything left to give.
    fn give(&self) -> bool {
        let mut last_part_at = self.reserve.lock();
        let Ok((_, held_len)) = self.measure(&mut last_part_at) else { return false };
        let len = held_len.saturating_sub(self.reserve_len.div_ceil(4)).max(self.kept_len(*last_part_at));
        len < held_len && self.hold(len).is_ok()
    }

    fn held_len(&self) -> u64 {
        std::fs::metadata(self.dir.join(RESERVE)).map_or(0, |file| file.len())
    }

    fn hold(&self, len: u64) -> io::Result<()> {
        let held_len = self.held_len();
        if len == held_len {
            return Ok(());
        }
        let file = std::fs::File::options().write(true).create(true).truncate(false).open(self.dir.join(RESERVE))?;
        if len < held_len {
            return file.set_len(len);
        }
        // Some file systems cannot hold room, and the reserve is then only a threshold.
        _ = fallocate(&file, FallocateFlags::empty(), 0, len);
        Ok(())
    }

    /// Runs and times a change. One that finds no room is tried again with some of the reserve, unless it is a sync.
    fn change<T>(&self, is_sync: bool, change: impl Fn() -> io::Result<T>) -> io::Result<T> {
        let number = {
            let (count, running) = &mut *self.changes.lock();
            *count += 1;
            running.insert(*count, Instant::now());
            *count
        };
        let mut result = change();
        while !is_sync && result.as_ref().is_err_and(|error| error.kind() == ErrorKind::StorageFull) && self.give() {
            result = change();
        }
        let start = self.changes.lock().1.remove(&number);
        if let Some(start) = start.filter(|_| is_sync) {
            self.syncs.note(host::sync_time(start.elapsed()), Instant::now());
        }
        result.inspect_err(|error| {
            if error.kind() != ErrorKind::NotFound {
                *self.failure.lock() = Some(error.to_string());
            }
        })
    }
}

struct Watched<T> {
    inner: T,
    volume: Arc<Volume>,
}

impl Watched<Arc<dyn FileSystem>> {
    fn file(&self, inner: Box<dyn File>) -> Box<dyn File> {
        Box::new(Watched { inner, volume: self.volume.clone() })
    }
}

impl FileSystem for Watched<Arc<dyn FileSystem>> {
    fn create_dir(&self, dir: &Path) -> io::Result<()> {
        self.volume.change(false, || self.inner.create_dir(dir))
    }

    fn create(&self, path: &Path) -> io::Result<Box<dyn File>> {
        Ok(self.file(self.volume.change(false, || self.inner.create(path))?))
    }

    fn open(&self, path: &Path) -> io::Result<Box<dyn File>> {
        Ok(self.file(self.inner.open(path)?))
    }

    fn open_uncached(&self, path: &Path) -> io::Result<Box<dyn File>> {
        Ok(self.file(self.inner.open_uncached(path)?))
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        self.inner.list(dir)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.volume.change(false, || self.inner.rename(from, to))
    }

    // Freeing many blocks can be slow on a healthy disk, so removals are not timed.
    fn remove(&self, path: &Path) -> io::Result<()> {
        self.inner.remove(path)
    }

    fn remove_dir(&self, dir: &Path) -> io::Result<()> {
        self.inner.remove_dir(dir)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.volume.change(true, || self.inner.sync_dir(dir))
    }

    fn has_room_to_spare(&self) -> bool {
        let Volume { reserve_len, segment_len, available_len, .. } = &*self.volume;
        available_len.load(Ordering::Relaxed) >= 2 * reserve_len + segment_len
    }
}

impl File for Watched<Box<dyn File>> {
    fn read_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.inner.read_at(buffer, offset)
    }

    fn write_at(&self, bytes: &[u8], offset: u64) -> io::Result<()> {
        self.volume.change(false, || self.inner.write_at(bytes, offset))?;
        self.volume.note_written(bytes.len() as u64);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        self.volume.change(true, || self.inner.sync())
    }

    fn size(&self) -> io::Result<u64> {
        self.inner.size()
    }

    fn shrink(&self, size: u64) -> io::Result<()> {
        self.volume.change(false, || self.inner.shrink(size))
    }
}
