//! The log as its users see it: appends that are readable at once and synced in groups on a thread of their own.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{self, Sender};
use std::thread::{self, JoinHandle};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};

use crate::segment::Segment;
use crate::segment_set::SegmentSet;
use crate::spare::Spare;
use crate::syncer::{Request, Syncer};
use crate::tail::Tail;
use crate::writer::{Roll, Writer};
use crate::{Error, FileSystem, Patch, Record, Stepper, recovery, stepper};

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// The length of a segment, at most 1 GiB. A record that is larger gets a segment of its own.
    pub segment_len: usize,
    /// The memory for synced records at the end of the log.
    pub cache_len: usize,
}

/// One task at a time may change the log; any number may read it.
///
/// After a failed write or sync, that request and every later one fail with the same error.
pub struct CommitLog {
    tail: Arc<RwLock<Tail>>,
    files: Arc<SegmentSet>,
    spare: Arc<Spare>,
    segment_len: usize,
    appended_len: AtomicU64,
    /// The queue to the syncer, which is `None` only while the log is dropped.
    requests: Option<Sender<Request>>,
    threads: Vec<JoinHandle<()>>,
    /// The syncer, if a simulation steps it and there are no threads.
    stepped: Option<Arc<Mutex<Syncer>>>,
}

impl CommitLog {
    /// Makes an empty log. Opening never does, so that a lost directory is not taken for a new one.
    pub fn create(fs: Arc<dyn FileSystem>, dir: &Path, options: Options) -> Result<(), Error> {
        recovery::create(fs, dir, options.segment_len)
    }

    /// Whether [`create`](Self::create) would destroy nothing.
    pub fn is_blank(fs: &Arc<dyn FileSystem>, dir: &Path) -> Result<bool, Error> {
        recovery::is_blank(fs, dir)
    }

    /// Opens a log, and refuses one that is damaged. Every record of the opened log is durable.
    pub fn open(fs: Arc<dyn FileSystem>, dir: &Path, options: Options) -> Result<Self, Error> {
        Self::start(recovery::open(fs, dir, options.segment_len)?, options)
    }

    /// Opens a log even if it is damaged, with holes where records cannot be read, and returns the first hole in its
    /// newest segment. If its last records may be gone, `on_loss` runs before the evidence is.
    pub fn salvage(
        fs: Arc<dyn FileSystem>,
        dir: &Path,
        options: Options,
        on_loss: impl FnMut(&Error) -> Result<(), Error>,
    ) -> Result<(Self, Option<u64>), Error> {
        let (writer, hole) = recovery::salvage(fs, dir, options.segment_len, on_loss)?;
        Ok((Self::start(writer, options)?, hole))
    }

    fn start(writer: Writer, options: Options) -> Result<Self, Error> {
        assert!(options.segment_len <= 1 << 30, "frames are addressed by 32 bits");
        let (requests, queue) = mpsc::channel();
        let mut log = Self {
            tail: Arc::new(RwLock::new(Tail::empty(writer.range().end))),
            files: writer.files.clone(),
            spare: writer.spare.clone(),
            segment_len: options.segment_len,
            appended_len: AtomicU64::new(0),
            requests: Some(requests),
            threads: Vec::new(),
            stepped: None,
        };
        let (syncer, spare) = (Syncer::new(writer, queue, log.tail.clone(), options.cache_len), log.spare.clone());
        if let Some(adopt) = stepper::adopter() {
            adopt(Stepper(Arc::downgrade(log.stepped.insert(Arc::new(Mutex::new(syncer))))));
            return Ok(log);
        }
        log.spawn("log-sync", move || syncer.run())?;
        log.spawn("log-spare", move || spare.keep_filled())?;
        Ok(log)
    }

    /// The indexes of the log's records, synced or not.
    pub fn range(&self) -> Range<u64> {
        let start = self.files.start();
        start..self.tail.read().end.max(start)
    }

    /// Adds records at the end, without blocking. `synced` runs on the log's thread, in the order of the appends,
    /// once these and all earlier records are durable. The caller bounds how much it leaves waiting for that.
    pub fn append(&self, records: Vec<Record>, synced: impl FnOnce(Result<(), Error>) + Send + 'static) {
        let mut tail = self.tail.write();
        for record in &records {
            assert!(record.meta.len() + record.data.len() <= Record::MAX_LEN, "the record is too long");
            tail.push(record.clone());
        }
        drop(tail);
        self.appended_len.fetch_add(records.iter().map(Record::stored_len).sum::<usize>() as u64, Ordering::Relaxed);
        self.send(Request::Append(records, Box::new(synced)));
    }

    /// Removes the records from `end` on, atomically. Nothing may be appended until `done` has run.
    pub fn truncate(&self, end: u64, done: impl FnOnce(Result<(), Error>) + Send + 'static) {
        self.send(Request::Roll(Roll::Truncate(end), Box::new(done)));
    }

    /// Removes every record, and numbers the next one `start`. Nothing may be appended until `done` has run.
    pub fn restart_at(&self, start: u64, done: impl FnOnce(Result<(), Error>) + Send + 'static) {
        self.send(Request::Roll(Roll::Restart(start), Box::new(done)));
    }

    /// Gives up the records before `start`, which must be synced, and deletes the files that hold no others. It blocks
    /// on the disk.
    pub fn discard_before(&self, start: u64) -> Result<(), Error> {
        self.files.discard_before(start.min(self.range().end))
    }

    /// Whether [`discard_before`](Self::discard_before) would delete a file.
    pub fn frees_a_segment(&self, start: u64) -> bool {
        self.files.frees_a_segment(start)
    }

    /// The first record of the segment before the one with `index`, or zero if there is none.
    pub fn previous_segment_start(&self, index: u64) -> u64 {
        self.files.previous_segment_start(index)
    }

    /// The bytes that have been appended since it was opened.
    pub fn appended_len(&self) -> u64 {
        self.appended_len.load(Ordering::Relaxed)
    }

    /// The index of the oldest among the newest records that fit in `len_max` bytes. It blocks on the disk.
    pub fn first_within(&self, len_max: u64) -> Result<u64, Error> {
        Ok(self.files.newest_within(len_max)?.0)
    }

    /// The approximate bytes in the log's segments. It blocks on the disk.
    pub fn stored_len(&self) -> u64 {
        self.files.newest_within(u64::MAX).map_or(0, |(_, len)| len)
    }

    /// Reads a synced record from its file, even if it is in memory too. It blocks on the disk.
    pub fn read_stored(&self, index: u64) -> Result<Option<Record>, Error> {
        self.files.read(index)
    }

    /// Starts to replace a damaged record, unless the log no longer holds it. Only one patch at a time may be under
    /// way. It blocks on the disk.
    pub fn patch(&self, index: u64) -> Result<Option<Patch>, Error> {
        if self.range().contains(&index) && self.files.span(index).is_none() {
            let (done, sealed) = mpsc::channel();
            self.send(Request::Roll(Roll::Seal, Box::new(move |result| drop(done.send(result)))));
            self.step();
            sealed.recv().unwrap_or(Err(Error::Stopped))?;
        }
        Ok(Patch::new(self.files.clone(), index, self.segment_len))
    }

    /// Deletes the segments that [`salvage`](Self::salvage) could make nothing of. It blocks on the disk.
    pub fn remove_unreadable(&self) -> Result<(), Error> {
        let SegmentSet { fs, dir, .. } = &*self.files;
        let names = fs.list(dir).map_err(Error::io("list", dir))?;
        let mut paths = names.iter().filter(|name| name.ends_with(recovery::SET_ASIDE)).map(|name| dir.join(name));
        paths.try_for_each(|path| fs.remove(&path).map_err(Error::io("remove", &path)))
    }

    /// Closes a log that will only be read afterwards, and deletes its spare segment. It blocks on the disk.
    pub fn close_for_good(self) -> Result<(), Error> {
        let spare = self.spare.clone();
        drop(self);
        spare.remove()
    }

    /// The record, if it is in memory. It never blocks on the disk.
    pub fn cached(&self, index: u64) -> Option<Record> {
        self.tail.read().get(index).filter(|_| index >= self.files.start()).cloned()
    }

    /// Reads a record, or returns `None` if the log has no such index. It may block on the disk.
    pub fn read(&self, index: u64) -> Result<Option<Record>, Error> {
        match self.cached(index) {
            Some(record) => Ok(Some(record)),
            None => self.segment_for_reader(index)?.map(|segment| segment.read(index)).transpose(),
        }
    }

    /// A part of a record's data, if it is in memory. It never blocks on the disk.
    pub fn cached_data(&self, index: u64, range: Range<usize>) -> Option<Bytes> {
        let tail = self.tail.read();
        let data = &tail.get(index).filter(|_| index >= self.files.start())?.data;
        data.get(range).map(|part| data.slice_ref(part))
    }

    /// Reads a part of a record's data. The record's checksum is not checked, so the part needs one of its own. It may
    /// block on the disk.
    pub fn read_data(&self, index: u64, range: Range<usize>) -> Result<Option<Bytes>, Error> {
        match self.cached_data(index, range.clone()) {
            Some(data) => Ok(Some(data)),
            None => self.segment_for_reader(index)?.map(|segment| segment.read_data(index, range)).transpose(),
        }
    }

    fn segment_for_reader(&self, index: u64) -> Result<Option<Arc<Segment>>, Error> {
        self.files.note_read(index);
        self.files.segment_of(index)
    }

    fn send(&self, request: Request) {
        if let Some(Err(mpsc::SendError(Request::Append(_, done) | Request::Roll(_, done)))) =
            self.requests.as_ref().map(|requests| requests.send(request))
        {
            done(Err(Error::Stopped));
        }
    }

    /// Without threads, whoever waits for a request has to serve it.
    fn step(&self) {
        self.stepped.iter().for_each(|syncer| syncer.lock().step());
    }

    fn spawn(&mut self, name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
        let thread = thread::Builder::new().name(name.to_owned()).spawn(work);
        self.threads.push(thread.map_err(Error::io("start a thread for", &self.files.dir))?);
        Ok(())
    }
}

impl Drop for CommitLog {
    fn drop(&mut self) {
        self.requests = None;
        self.step();
        self.spare.close();
        for thread in self.threads.drain(..) {
            // A panic in the thread has been reported already.
            let _ = thread.join();
        }
    }
}
