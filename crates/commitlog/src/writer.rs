//! The one writer of a log's files. After any error it must not be used again.

use std::ops::Range;
use std::sync::Arc;

use crate::bypass::Bypass;
use crate::frame::{self, Header};
use crate::fs::BLOCK_LEN;
use crate::segment::{self, Segment, SegmentId};
use crate::segment_set::SegmentSet;
use crate::spare::Spare;
use crate::staging::Staging;
use crate::{Error, File, Record};

/// Frames are written out in pieces of about this size.
const BUFFER_LEN: usize = 1 << 20;

/// Where a new segment begins, and so which records the log keeps.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Roll {
    /// The new segment begins at the end, so every record stays.
    Seal,
    /// The new segment begins at this earlier index, and overrides the records from there on.
    Truncate(u64),
    /// The new segment begins at this index, and no record stays.
    Restart(u64),
}

pub(crate) struct Writer {
    pub files: Arc<SegmentSet>,
    pub spare: Arc<Spare>,
    active: Arc<Segment>,
    /// A second handle of the active segment, while writes go past the page cache.
    uncached: Option<Box<dyn File>>,
    bypass: Bypass,
    staging: Staging,
    end: u64,
    /// The index below which every record is durable. It is never above `end`.
    synced_end: u64,
    unsynced_len: usize,
}

impl Writer {
    /// Continues `active`, which is durable up to where `staging` begins.
    pub fn new(files: SegmentSet, spare: Spare, active: Arc<Segment>, staging: Staging, bypass: Bypass) -> Self {
        let end = active.end();
        let (files, spare) = (Arc::new(files), Arc::new(spare));
        Self { files, spare, active, uncached: None, bypass, staging, end, synced_end: end, unsynced_len: 0 }
    }

    pub fn range(&self) -> Range<u64> {
        self.files.start()..self.end
    }

    pub fn append(&mut self, record: &Record) -> Result<(), Error> {
        let len = record.stored_len();
        if self.staging.end() + len > self.active.header.initial_len as usize {
            self.roll_with_room(Roll::Seal, len)?;
        }
        self.active.table.write().push(self.staging.end() as u32);
        frame::encode(record, self.end, self.synced_end, self.active.header.salt, self.staging.add(len));
        self.end += 1;
        if self.staging.unwritten().len() >= BUFFER_LEN { self.write_out() } else { Ok(()) }
    }

    /// Whether the last write went past the page cache. A mark then has to read its block from the disk.
    pub fn is_uncached(&self) -> bool {
        self.uncached.is_some()
    }

    pub fn sync(&mut self) -> Result<(), Error> {
        if self.synced_end < self.end {
            self.write_out()?;
            self.active.sync()?;
            self.synced_end = self.end;
            self.spare.note_sync(std::mem::take(&mut self.unsynced_len));
        }
        Ok(())
    }

    /// Notes behind the last frame that it was synced, so that recovery can tell damage to it from a torn write.
    /// The next frame overwrites the note, and says the same.
    pub fn mark(&mut self) -> Result<(), Error> {
        assert_eq!(self.synced_end, self.end, "a mark follows a sync");
        self.active.write_at(&Header::mark(self.end).encode(self.active.header.salt), self.staging.written())
    }

    /// Begins a new segment, atomically.
    pub fn roll(&mut self, roll: Roll) -> Result<(), Error> {
        self.roll_with_room(roll, 0)
    }

    fn roll_with_room(&mut self, roll: Roll, room: usize) -> Result<(), Error> {
        self.sync()?;
        let files = self.files.clone();
        let _reshaping = files.reshaping.lock();
        let range = match roll {
            Roll::Seal => self.range(),
            Roll::Truncate(end) => files.start()..end.clamp(files.start(), self.end),
            Roll::Restart(start) => start..start,
        };
        let id = SegmentId { serial: self.active.header.id.serial + 1, first: range.end };
        let next = Arc::new(self.spare.take(id, range.start, segment::HEADER_LEN + room)?);
        let previous = std::mem::replace(&mut self.active, next.clone());
        let previous_len = self.staging.written();
        self.staging.restart(&next.header.encode(), segment::HEADER_LEN);
        (self.end, self.synced_end, self.uncached) = (range.end, range.end, None);

        let SegmentSet { fs, dir, .. } = &*self.files;
        previous.save_table(&**fs, dir)?;
        previous.file.shrink(previous_len as u64).map_err(Error::io("shrink", &previous.path))?;
        self.files.activate(next).into_iter().try_for_each(|overridden| overridden.remove(&**fs, dir))?;
        fs.sync_dir(dir).map_err(Error::io("sync", dir))
    }

    fn write_out(&mut self) -> Result<(), Error> {
        let (len, Segment { header, path, .. }) = (self.staging.unwritten().len(), &*self.active);
        if len == 0 {
            return Ok(());
        }
        let suits = self.bypass.suits(len, self.files.take_was_read());
        let fits = self.staging.end().next_multiple_of(BLOCK_LEN) <= header.initial_len as usize;
        // If the file cannot be opened again, for want of a descriptor say, the write goes through the cache.
        let open = || self.files.fs.open_uncached(path).ok();
        self.uncached = if suits && fits { self.uncached.take().or_else(open) } else { None };
        match &self.uncached {
            Some(file) => {
                let (blocks, at) = self.staging.as_blocks();
                file.write_at(blocks, at as u64).map_err(Error::io("write", path))?;
            }
            None => self.active.write_at(self.staging.unwritten(), self.staging.written())?,
        }
        self.unsynced_len += len;
        self.staging.note_written();
        Ok(())
    }
}
