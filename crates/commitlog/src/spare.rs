//! The next segment, filled with zeros ahead of time: a sync into written blocks has no metadata to write.
//!
//! That is worth writing every byte twice only while syncs are small. While they are large, the filling waits.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, RwLock};

use crate::frame::Salt;
use crate::segment::{Segment, SegmentHeader, SegmentId};
use crate::{Error, File, FileSystem};

pub(crate) const NAME: &str = "spare";
/// The zeros that are written at a time, which are few enough that the log's own syncs never queue long behind them.
const STEP_LEN: usize = 1 << 20;
static ZEROS: [u8; STEP_LEN] = [0; STEP_LEN];
const LARGE_SYNC_LEN: i64 = 48 << 10;
const PAUSE: Duration = Duration::from_millis(250);

pub(crate) struct Spare {
    fs: Arc<dyn FileSystem>,
    dir: PathBuf,
    path: PathBuf,
    segment_len: usize,
    state: Mutex<State>,
    taken: Condvar,
    /// By how much the log's syncs since the last look exceeded `LARGE_SYNC_LEN`. It is positive if they were large on
    /// average.
    excess_len: AtomicI64,
}

#[derive(Default)]
struct State {
    /// The spare file, with the length that is written and synced.
    file: Option<(Box<dyn File>, usize)>,
    /// Whether the file is full or filling it has failed. It stays so until the spare is taken.
    resting: bool,
    closed: bool,
}

impl Spare {
    pub fn new(fs: Arc<dyn FileSystem>, dir: &Path, segment_len: usize) -> Self {
        let (state, taken, excess_len) = Default::default();
        Self { fs, dir: dir.to_owned(), path: dir.join(NAME), segment_len, state, taken, excess_len }
    }

    pub fn note_sync(&self, len: usize) {
        self.excess_len.fetch_add(len as i64 - LARGE_SYNC_LEN, Ordering::Relaxed);
    }

    /// Keeps a spare ready until `close`.
    pub fn keep_filled(&self) {
        let mut state = self.state.lock();
        while !state.closed {
            if state.resting {
                self.taken.wait(&mut state);
            } else if self.excess_len.swap(0, Ordering::Relaxed) > 0 || !self.fs.has_room_to_spare() {
                self.taken.wait_for(&mut state, PAUSE);
            } else if let Err(error) = self.step(&mut state) {
                tracing::warn!(%error, "the next segment will not be pre-written");
                state.resting = true;
            }
            parking_lot::MutexGuard::bump(&mut state);
        }
    }

    pub fn fill(&self) -> Result<(), Error> {
        let mut state = self.state.lock();
        while !state.resting {
            self.step(&mut state)?;
        }
        Ok(())
    }

    pub fn close(&self) {
        self.state.lock().closed = true;
        self.taken.notify_one();
    }

    pub fn remove(&self) -> Result<(), Error> {
        self.fs.remove_if_there(&self.path).map_err(Error::io("remove", &self.path))
    }

    /// Turns the spare into a durable segment. It never waits for the filling, and leaves the rest sparse.
    ///
    /// The segment has its whole length at once, `len_min` or more. Were it to grow, losing its end would look like a
    /// write that a power loss had cut short.
    pub fn take(&self, id: SegmentId, log_start: u64, len_min: usize) -> Result<Segment, Error> {
        let mut state = self.state.lock();
        let (file, filled) = self.file(&mut state)?;
        let len = self.segment_len.max(len_min);
        if filled < len {
            file.write_at(&[0], len as u64 - 1).map_err(Error::io("write", &self.path))?;
        }
        let header = SegmentHeader { id, salt: Salt(rand::random()), log_start, initial_len: len as u32 };
        file.write_at(&header.encode(), 0).map_err(Error::io("write", &self.path))?;
        file.sync().map_err(Error::io("sync", &self.path))?;
        let path = id.path(&self.dir);
        self.fs.rename(&self.path, &path).map_err(Error::io("create", &path))?;
        self.fs.sync_dir(&self.dir).map_err(Error::io("sync", &self.dir))?;
        state.resting = false;
        self.taken.notify_one();
        Ok(Segment { header, path, file, table: RwLock::default() })
    }

    fn step(&self, state: &mut State) -> Result<(), Error> {
        let (file, filled) = self.file(state)?;
        let len = STEP_LEN.min(self.segment_len - filled);
        file.write_at(&ZEROS[..len], filled as u64).map_err(Error::io("write", &self.path))?;
        file.sync().map_err(Error::io("sync", &self.path))?;
        state.file = Some((file, filled + len));
        state.resting = filled + len == self.segment_len;
        Ok(())
    }

    /// Takes the file out of `state`, so that one which fails is not used again.
    fn file(&self, state: &mut State) -> Result<(Box<dyn File>, usize), Error> {
        match state.file.take() {
            Some(file) => Ok(file),
            None => Ok((self.fs.create(&self.path).map_err(Error::io("create", &self.path))?, 0)),
        }
    }
}
