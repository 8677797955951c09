//! Replaces damaged records. A patch is a new segment that overrides the damaged one from the first bad record on,
//! so the damaged file stays as it is until the patch is durable.

use std::sync::Arc;

use parking_lot::RwLock;

use crate::frame::{self, Salt};
use crate::segment::{Segment, SegmentHeader, SegmentId};
use crate::segment_set::{SegmentSet, Span};
use crate::{Error, Record};

/// A replacement segment that is being put together. Every method but [`push`](Self::push) blocks on the disk.
pub struct Patch {
    files: Arc<SegmentSet>,
    span: Span,
    header: SegmentHeader,
    segment_len: usize,
    bytes: Vec<u8>,
    table: Vec<u32>,
}

impl Patch {
    /// Starts a patch at `index`, if that is in a sealed segment.
    pub(crate) fn new(files: Arc<SegmentSet>, index: u64, segment_len: usize) -> Option<Self> {
        let span = files.span(index)?;
        let id = SegmentId { serial: span.holder.unwrap_or(span.next).serial, first: index };
        let header = SegmentHeader { id, salt: Salt(rand::random()), log_start: files.start(), initial_len: 0 };
        Some(Self { files, span, header, segment_len, bytes: header.encode(), table: Vec::new() })
    }

    fn next_index(&self) -> u64 {
        self.header.id.first + self.table.len() as u64
    }

    /// Takes in the records that are whole, and returns the index of the next that is not. It returns `None` once the
    /// patch is ready to be applied.
    pub fn wanted(&mut self) -> Result<Option<u64>, Error> {
        while self.next_index() < self.span.next.first {
            let index = self.next_index();
            match self.files.read(index) {
                Ok(Some(record)) => self.push(&record),
                Ok(None) => break,
                // Several segments may be missing in a row. The rest is then left to the next patch.
                Err(error) if error.is_damage() && self.is_last_held(index) && self.bytes.len() >= self.segment_len => {
                    break;
                }
                Err(error) if error.is_damage() => return Ok(Some(index)),
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    /// Whether nothing that can still be read comes after the index.
    fn is_last_held(&self, index: u64) -> bool {
        let segment = self.files.segment_of(index).ok().flatten();
        segment.is_none_or(|segment| index + 1 >= segment.end())
    }

    /// Whether what is left of the wanted record shows that it was this one.
    pub fn recognizes(&self, record: &Record) -> bool {
        let index = self.next_index();
        let segment = self.files.segment_of(index).ok().flatten();
        segment.is_some_and(|segment| segment.frame_header(index).is_ok_and(|header| header.describes(index, record)))
    }

    /// Adds the wanted record.
    pub fn push(&mut self, record: &Record) {
        let (index, start) = (self.next_index(), self.bytes.len());
        self.table.push(start as u32);
        self.bytes.resize(start + record.stored_len(), 0);
        // The file is synced before it counts, so each frame can vouch for those before it.
        frame::encode(record, index, index, self.header.salt, &mut self.bytes[start..]);
    }

    /// Makes the patch durable and part of the log. It does nothing if the log has been truncated there meanwhile.
    pub fn apply(mut self) -> Result<(), Error> {
        let files = self.files.clone();
        let (SegmentSet { fs, dir, .. }, id) = (&*files, self.header.id);
        self.bytes.extend_from_slice(&frame::Header::mark(self.next_index()).encode(self.header.salt));
        let (draft, path) = (dir.join("patch"), id.path(dir));
        let file = fs.create(&draft).map_err(Error::io("create", &draft))?;
        file.write_at(&self.bytes, 0).and_then(|()| file.sync()).map_err(Error::io("write", &draft))?;

        let _reshaping = files.reshaping.lock();
        if self.table.is_empty() || files.span(id.first) != Some(self.span) {
            return fs.remove(&draft).map_err(Error::io("remove", &draft));
        }
        fs.rename(&draft, &path).map_err(Error::io("create", &path))?;
        fs.sync_dir(dir).map_err(Error::io("sync", dir))?;
        files.add_patch(id);
        Segment { header: self.header, path, file, table: RwLock::new(self.table) }.save_table(&**fs, dir)?;
        fs.sync_dir(dir).map_err(Error::io("sync", dir))
    }
}
