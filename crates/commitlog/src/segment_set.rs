//! The set of a log's segments. It finds the one that holds an index, and keeps a bounded number of them open.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::Mutex;

use crate::layout::{Floor, surviving};
use crate::scan::Scan;
use crate::segment::{Segment, SegmentId};
use crate::{Error, FileSystem, Record};

const OPEN_SEALED_MAX: usize = 64;
/// How many sealed segments may follow one that counts as near the end.
const NEAR_SEGMENTS: usize = 3;

pub(crate) struct SegmentSet {
    pub fs: Arc<dyn FileSystem>,
    pub dir: PathBuf,
    /// A lock that is held while the set of files changes.
    pub reshaping: Mutex<()>,
    /// Whether a reader near the end has had to read a file since the writer last asked.
    was_read: AtomicBool,
    start: AtomicU64,
    segments: Mutex<Listing>,
}

struct Listing {
    /// The segments before the active one, in the order of the log.
    sealed: Vec<SegmentId>,
    active: Arc<Segment>,
    /// The sealed segments that are open, with the most recently used last.
    open: VecDeque<Arc<Segment>>,
    /// The lengths of the sealed segments that have been measured.
    lens: BTreeMap<SegmentId, u64>,
    /// A count of the patches, by which a reader notices that the file it has just opened may have been replaced.
    patches: u64,
}

/// The sealed segment that holds an index, and the segment after it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Span {
    /// The segment with the index, or `None` if the oldest segment is missing.
    pub holder: Option<SegmentId>,
    pub next: SegmentId,
}

impl Listing {
    fn keep_open(&mut self, segment: Arc<Segment>) {
        if self.open.len() == OPEN_SEALED_MAX {
            self.open.pop_front();
        }
        self.open.push_back(segment);
    }

    fn span(&self, index: u64) -> Span {
        let after = self.sealed.partition_point(|id| id.first <= index);
        let next = *self.sealed.get(after).unwrap_or(&self.active.header.id);
        Span { holder: after.checked_sub(1).map(|nth| self.sealed[nth]), next }
    }

    /// Takes out the segments that hold nothing from `start` on.
    fn shed(&mut self, start: u64) -> Vec<SegmentId> {
        let kept = surviving(&self.sealed, self.active.header.id, start);
        let is_kept = |id: &SegmentId| kept.binary_search(id).is_ok();
        self.open.retain(|segment| is_kept(&segment.header.id));
        self.lens.retain(|id, _| is_kept(id));
        self.sealed.extract_if(.., |id| !is_kept(id)).collect()
    }
}

impl SegmentSet {
    pub fn new(
        fs: Arc<dyn FileSystem>,
        dir: PathBuf,
        start: u64,
        sealed: Vec<SegmentId>,
        active: Arc<Segment>,
    ) -> Self {
        let segments = Mutex::new(Listing { sealed, active, open: VecDeque::new(), lens: BTreeMap::new(), patches: 0 });
        Self { fs, dir, reshaping: Mutex::new(()), was_read: false.into(), start: start.into(), segments }
    }

    pub fn start(&self) -> u64 {
        self.start.load(Ordering::Acquire)
    }

    /// Notes a read from a file, if it is near the end. A reader that is further back would find little of what is
    /// written now still cached.
    pub fn note_read(&self, index: u64) {
        let sealed = &self.segments.lock().sealed;
        if sealed.iter().nth_back(NEAR_SEGMENTS).is_none_or(|older| index >= older.first) {
            self.was_read.store(true, Ordering::Relaxed);
        }
    }

    /// Whether a file near the end has been read since the last call.
    pub fn take_was_read(&self) -> bool {
        self.was_read.swap(false, Ordering::Relaxed)
    }

    /// Finds the segment with the index, or returns `None` if the index is outside the log.
    pub fn segment_of(&self, index: u64) -> Result<Option<Arc<Segment>>, Error> {
        loop {
            let mut segments = self.segments.lock();
            if index < self.start() {
                return Ok(None);
            }
            if index >= segments.active.header.id.first {
                return Ok((index < segments.active.end()).then(|| segments.active.clone()));
            }
            let (span, patches) = (segments.span(index), segments.patches);
            let missing = || Error::damaged(&self.dir, format!("the segment with record {index} is missing"));
            let id = span.holder.ok_or_else(missing)?;
            let nth = segments.open.iter().rposition(|segment| segment.header.id == id);
            if let Some(segment) = nth.and_then(|nth| segments.open.remove(nth)) {
                segments.keep_open(segment.clone());
                return Ok(Some(segment));
            }
            drop(segments);

            let opened = self.open_sealed(id, span.next.first - id.first).map(Arc::new);
            let mut segments = self.segments.lock();
            if segments.patches == patches && segments.sealed.binary_search(&id).is_ok() {
                let segment = opened?;
                segments.keep_open(segment.clone());
                return Ok(Some(segment));
            }
        }
    }

    /// Opens a sealed segment that should hold `count` records. A scan replaces a saved table that has fewer.
    fn open_sealed(&self, id: SegmentId, count: u64) -> Result<Segment, Error> {
        let segment = Segment::open(&*self.fs, &self.dir, id)?;
        let saved = segment.saved_table(&*self.fs, &self.dir).filter(|table| table.len() as u64 >= count);
        *segment.table.write() = saved.map_or_else(|| Scan::of(&segment).map(|scan| scan.table), Ok)?;
        Ok(segment)
    }

    /// Reads a record from its file, or returns `None` if the index is outside the log.
    pub fn read(&self, index: u64) -> Result<Option<Record>, Error> {
        self.segment_of(index)?.map(|segment| segment.read(index)).transpose()
    }

    /// Returns `None` unless the index is in the log and before its active segment.
    pub fn span(&self, index: u64) -> Option<Span> {
        let segments = self.segments.lock();
        (self.start()..segments.active.header.id.first).contains(&index).then(|| segments.span(index))
    }

    /// Makes `next` the active segment, and returns the segments that it overrides entirely.
    pub fn activate(&self, next: Arc<Segment>) -> Vec<SegmentId> {
        let start = next.header.log_start;
        let mut segments = self.segments.lock();
        let previous = std::mem::replace(&mut segments.active, next);
        segments.sealed.push(previous.header.id);
        segments.keep_open(previous);
        self.start.store(start, Ordering::Release);
        segments.shed(start)
    }

    pub fn add_patch(&self, id: SegmentId) {
        let mut segments = self.segments.lock();
        if let Err(nth) = segments.sealed.binary_search(&id) {
            segments.sealed.insert(nth, id);
        }
        segments.open.retain(|segment| segment.header.id != id);
        segments.lens.remove(&id);
        segments.patches += 1;
    }

    pub fn frees_a_segment(&self, start: u64) -> bool {
        let segments = self.segments.lock();
        segments.sealed.first().is_some_and(|oldest| segments.span(oldest.first).next.first <= start)
    }

    pub fn previous_segment_start(&self, index: u64) -> u64 {
        let segments = self.segments.lock();
        let begun = segments.sealed.partition_point(|id| id.first <= index);
        let begun = begun + usize::from(segments.active.header.id.first <= index);
        begun.checked_sub(2).map_or(0, |nth| segments.sealed[nth].first)
    }

    pub fn discard_before(&self, start: u64) -> Result<(), Error> {
        let reshaping = self.reshaping.lock();
        if start <= self.start() {
            return Ok(());
        }
        let serial = self.segments.lock().active.header.id.serial;
        Floor::new(self.fs.clone(), &self.dir).write(serial, start)?;
        self.start.store(start, Ordering::Release);
        let shed = self.segments.lock().shed(start);
        drop(reshaping);
        shed.into_iter().try_for_each(|id| id.remove(&*self.fs, &self.dir))
    }

    /// Returns the first index of the newest records that take at most `len_max` bytes, and the bytes that they take.
    /// The very last record is not counted.
    pub fn newest_within(&self, len_max: u64) -> Result<(u64, u64), Error> {
        let (sealed, active) = {
            let segments = self.segments.lock();
            (segments.sealed.clone(), segments.active.clone())
        };
        let active_len = active.table.read().last().map_or(0, |&start| start.into());
        let (mut len, mut end) = (0, u64::MAX);
        for id in [active.header.id].into_iter().chain(sealed.into_iter().rev()) {
            let own_len = if id == active.header.id { active_len } else { self.len_of(id) };
            if let Some(excess) = (len + own_len).checked_sub(len_max).filter(|&excess| excess > 0) {
                return Ok((self.first_from_byte(id.first..end, excess)?, len_max));
            }
            (len, end) = (len + own_len, id.first);
        }
        Ok((self.start(), len))
    }

    fn first_from_byte(&self, records: Range<u64>, byte: u64) -> Result<u64, Error> {
        let segment = match self.segment_of(records.start.max(self.start())) {
            Err(error) if error.is_damage() => None,
            segment => segment?.filter(|segment| segment.header.id.first == records.start),
        };
        let before =
            segment.map_or(0, |segment| segment.table.read().partition_point(|&start| u64::from(start) < byte));
        Ok((records.start + before as u64).min(records.end).max(self.start()))
    }

    /// The length of a sealed segment's file, or zero if it is gone.
    fn len_of(&self, id: SegmentId) -> u64 {
        if let Some(&len) = self.segments.lock().lens.get(&id) {
            return len;
        }
        let Ok(len) = self.fs.open(&id.path(&self.dir)).and_then(|file| file.size()) else { return 0 };
        self.segments.lock().lens.insert(id, len);
        len
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{SEGMENT_LEN, dir, formatted, record};
    use crate::recovery;

    #[test]
    fn only_a_read_near_the_end_is_noted() {
        let mut writer = recovery::open(Arc::new(formatted()), dir(), SEGMENT_LEN).unwrap();
        // Each record gets a segment of its own.
        (0..10).for_each(|label| writer.append(&record(label, SEGMENT_LEN * 3 / 4)).unwrap());
        writer.sync().unwrap();
        let is_noted = |&index: &u64| {
            writer.files.note_read(index);
            writer.files.take_was_read()
        };
        assert_eq!(Vec::from_iter((0..10).rev().filter(is_noted)), [9, 8, 7, 6, 5]);
    }
}
