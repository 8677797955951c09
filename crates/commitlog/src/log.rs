//! The log as its users see it: appends that are readable at once and synced in groups on a thread of their own.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use bytes::Bytes;
use parking_lot::RwLock;

use crate::catalog::Catalog;
use crate::spare::Spare;
use crate::tail::Tail;
use crate::writer::Writer;
use crate::{Error, FileSystem, Record, recovery};

/// One sync covers at most this many requests, so that the first of them is not held up without end.
const GROUP_MAX: usize = 1024;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    /// At most 1 GiB. A record that is larger gets a segment of its own.
    pub segment_len: usize,
    /// Memory for synced records at the end of the log.
    pub cache_len: usize,
}

type Done = Box<dyn FnOnce(Result<(), Error>) + Send>;

enum Request {
    Append(Vec<Record>, Done),
    Keep(Range<u64>, Done),
}

/// One task at a time may change the log; any number may read it.
///
/// After a failed write or sync, that request and every later one fail with the same error.
pub struct CommitLog {
    tail: Arc<RwLock<Tail>>,
    catalog: Arc<Catalog>,
    spare: Arc<Spare>,
    /// `None` only while dropping.
    requests: Option<Sender<Request>>,
    threads: Vec<JoinHandle<()>>,
}

impl CommitLog {
    /// Makes an empty log. Opening never does, so that a lost directory is not taken for a new one.
    pub fn create(fs: Arc<dyn FileSystem>, dir: &Path, options: Options) -> Result<(), Error> {
        recovery::create(fs, dir, options.segment_len)
    }

    /// Every record of the opened log is durable.
    pub fn open(fs: Arc<dyn FileSystem>, dir: &Path, options: Options) -> Result<Self, Error> {
        assert!(options.segment_len <= 1 << 30, "frames are addressed by 32 bits");
        let writer = recovery::open(fs, dir, options.segment_len)?;
        let (requests, queue) = mpsc::channel();
        let mut log = Self {
            tail: Arc::new(RwLock::new(Tail::empty(writer.range()))),
            catalog: writer.catalog.clone(),
            spare: writer.spare.clone(),
            requests: Some(requests),
            threads: Vec::new(),
        };
        let (tail, spare) = (log.tail.clone(), log.spare.clone());
        log.spawn("log-sync", move || serve(writer, &queue, &tail, options.cache_len))?;
        log.spawn("log-spare", move || spare.keep_filled())?;
        Ok(log)
    }

    /// The indexes that it holds, synced or not.
    pub fn range(&self) -> Range<u64> {
        self.tail.read().range()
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
        self.send(Request::Append(records, Box::new(synced)));
    }

    /// Removes the records from `end` on, atomically. Nothing may be appended until `done` has run.
    pub fn truncate(&self, end: u64, done: impl FnOnce(Result<(), Error>) + Send + 'static) {
        let range = self.range();
        self.send(Request::Keep(range.start..end.clamp(range.start, range.end), Box::new(done)));
    }

    /// Removes every record, and numbers the next one `start`. Nothing may be appended until `done` has run.
    pub fn restart_at(&self, start: u64, done: impl FnOnce(Result<(), Error>) + Send + 'static) {
        self.send(Request::Keep(start..start, Box::new(done)));
    }

    /// The record, if it is in memory. Never blocks on the disk.
    pub fn cached(&self, index: u64) -> Option<Record> {
        self.tail.read().get(index).cloned()
    }

    /// Blocks on the disk. `None` if the log has no such index.
    pub fn read(&self, index: u64) -> Result<Option<Record>, Error> {
        match self.cached(index) {
            Some(record) => Ok(Some(record)),
            None => self.catalog.segment_of(index)?.map(|segment| segment.read(index)).transpose(),
        }
    }

    /// A part of a record's data, if it is in memory. Never blocks on the disk.
    pub fn cached_data(&self, index: u64, range: Range<usize>) -> Option<Bytes> {
        let tail = self.tail.read();
        let data = &tail.get(index)?.data;
        data.get(range).map(|part| data.slice_ref(part))
    }

    /// A part of a record's data, which needs a checksum of its own: the record's is not checked. Blocks on the disk.
    pub fn read_data(&self, index: u64, range: Range<usize>) -> Result<Option<Bytes>, Error> {
        match self.cached_data(index, range.clone()) {
            Some(data) => Ok(Some(data)),
            None => self.catalog.segment_of(index)?.map(|segment| segment.read_data(index, range)).transpose(),
        }
    }

    fn send(&self, request: Request) {
        if let Some(Err(mpsc::SendError(Request::Append(_, done) | Request::Keep(_, done)))) =
            self.requests.as_ref().map(|requests| requests.send(request))
        {
            done(Err(Error::Stopped));
        }
    }

    fn spawn(&mut self, name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
        let thread = thread::Builder::new().name(name.to_owned()).spawn(work);
        self.threads.push(thread.map_err(Error::io("start a thread for", &self.catalog.dir))?);
        Ok(())
    }
}

impl Drop for CommitLog {
    fn drop(&mut self) {
        self.requests = None;
        self.spare.close();
        for thread in self.threads.drain(..) {
            // A panic there has been reported already.
            let _ = thread.join();
        }
    }
}

fn serve(mut writer: Writer, queue: &Receiver<Request>, tail: &RwLock<Tail>, cache_len: usize) {
    let mut health = Ok(());
    let mut waiting = Vec::new();
    let mut next = queue.recv().ok();
    while let Some(first) = next {
        for request in [first].into_iter().chain(queue.try_iter()).take(GROUP_MAX) {
            match request {
                Request::Append(records, done) => {
                    health = health.and_then(|()| records.iter().try_for_each(|record| writer.append(record)));
                    waiting.push(done);
                }
                Request::Keep(range, done) => {
                    if range != writer.range() {
                        health = health.and_then(|()| writer.begin_segment(range.clone()));
                        *tail.write() = Tail::empty(range);
                    }
                    waiting.push(done);
                }
            }
        }
        health = health.and_then(|()| writer.sync());
        waiting.drain(..).for_each(|done| done(health.clone()));
        if health.is_ok() {
            tail.write().evict(writer.range().end, cache_len);
        }
        next = queue.try_recv().ok();
        if next.is_none() {
            health = health.and_then(|()| writer.mark());
            next = queue.recv().ok();
        }
    }
}
