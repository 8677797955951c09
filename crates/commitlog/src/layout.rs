//! Finds the files that make up a log, and what is wrong with them. It changes nothing, and reads only the newest
//! segment.

use std::path::Path;
use std::sync::Arc;

use bytes::{Buf, BufMut};

use crate::scan::Scan;
use crate::segment::{Segment, SegmentId};
use crate::{Error, FileSystem, Register};

/// Holds a serial and an index: while the segment of that serial is the newest, the log starts at that index.
pub(crate) struct Floor(Register);

impl Floor {
    pub fn new(fs: Arc<dyn FileSystem>, dir: &Path) -> Self {
        Self(Register::new(fs, dir, "floor"))
    }

    pub fn write(&self, serial: u64, start: u64) -> Result<(), Error> {
        let mut bytes = Vec::new();
        bytes.put_u64_le(serial);
        bytes.put_u64_le(start);
        self.0.write(&bytes)
    }

    pub fn remove(&self) -> Result<(), Error> {
        self.0.remove()
    }

    fn read(&self, newest: SegmentId) -> Result<Option<u64>, Error> {
        let Some(mut bytes) = self.0.read()?.filter(|bytes| bytes.len() == 16) else { return Ok(None) };
        Ok((bytes.get_u64_le() == newest.serial).then(|| bytes.get_u64_le()))
    }
}

pub(crate) struct Layout {
    pub start: u64,
    pub sealed: Vec<SegmentId>,
    /// The newest segment, with its table filled in.
    pub active: Segment,
    pub scan: Scan,
    /// The segments that are overridden, or lie below the start.
    pub stale: Vec<SegmentId>,
    /// Damage after which the log's end is still known.
    pub hole: Option<Error>,
    /// Damage that may have taken the last records with it.
    pub loss: Option<Error>,
}

pub(crate) fn list(fs: &dyn FileSystem, dir: &Path, suffix: &str) -> Result<Vec<SegmentId>, Error> {
    let names = fs.list(dir).map_err(Error::reading(dir))?;
    let mut ids = Vec::from_iter(names.iter().filter_map(|name| name.strip_suffix(suffix).and_then(SegmentId::parse)));
    ids.sort_unstable();
    Ok(ids)
}

impl Layout {
    pub fn find(fs: &Arc<dyn FileSystem>, dir: &Path) -> Result<Self, Error> {
        let (mut ids, tables) = (list(&**fs, dir, ".log")?, list(&**fs, dir, ".idx")?);
        let newest = ids.pop().ok_or_else(|| Error::damaged(dir, "it holds no segment"))?;
        let active = Segment::open(&**fs, dir, newest)?;
        let scan = Scan::of(&active)?;
        active.table.write().clone_from(&scan.table);

        // A table is saved only once the next segment is durable.
        let loss = if tables.iter().any(|table| *table >= newest) {
            Some(Error::damaged(dir, "its newest segment is missing"))
        } else if scan.has_damaged_end {
            Some(Error::damaged(&active.path, "the header of one of its last records is no longer whole"))
        } else {
            let is_short = scan.contents.len() < active.header.initial_len as usize;
            is_short.then(|| Error::damaged(&active.path, "it has been cut short"))
        };
        let (floor, unread_floor) = match Floor::new(fs.clone(), dir).read(newest) {
            Err(error) if error.is_damage() => (None, Some(error)),
            floor => (floor?, None),
        };
        let start = floor.unwrap_or(active.header.log_start).min(active.end());
        let sealed = surviving(&ids, newest, start);
        let is_headless = sealed.first().unwrap_or(&newest).first > start;
        let hole = unread_floor
            .or(is_headless.then(|| Error::damaged(dir, format!("the segment with record {start} is missing"))))
            .or(scan.hole.map(|index| {
                Error::damaged(&active.path, format!("record {index} was written and is no longer whole"))
            }));
        let stale = ids.into_iter().chain(tables).filter(|id| *id != newest && sealed.binary_search(id).is_err());
        Ok(Self { start, stale: stale.collect(), sealed, active, scan, hole, loss })
    }
}

/// Returns those of the older segments that still hold a record from `start` on, in order.
pub(crate) fn surviving(older: &[SegmentId], newest: SegmentId, start: u64) -> Vec<SegmentId> {
    let mut end = newest.first;
    let mut sealed = Vec::new();
    for &id in older.iter().rev() {
        if id.first.max(start) < end {
            end = id.first;
            sealed.push(id);
        }
    }
    sealed.reverse();
    sealed
}
