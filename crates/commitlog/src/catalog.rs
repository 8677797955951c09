//! Finds the segment that holds an index, keeping a bounded number of them open.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::segment::{Segment, SegmentId};
use crate::{Error, FileSystem};

const OPEN_SEALED_MAX: usize = 64;

pub(crate) struct Catalog {
    pub fs: Arc<dyn FileSystem>,
    pub dir: PathBuf,
    segments: Mutex<Segments>,
}

struct Segments {
    /// In the order of the log.
    sealed: Vec<SegmentId>,
    active: Arc<Segment>,
    /// Sealed segments, the most recently used last.
    open: VecDeque<Arc<Segment>>,
}

impl Segments {
    fn keep_open(&mut self, segment: Arc<Segment>) {
        if self.open.len() == OPEN_SEALED_MAX {
            self.open.pop_front();
        }
        self.open.push_back(segment);
    }
}

impl Catalog {
    pub fn new(fs: Arc<dyn FileSystem>, dir: PathBuf, sealed: Vec<SegmentId>, active: Arc<Segment>) -> Self {
        Self { fs, dir, segments: Mutex::new(Segments { sealed, active, open: VecDeque::new() }) }
    }

    /// `None` if no segment holds the index.
    pub fn segment_of(&self, index: u64) -> Result<Option<Arc<Segment>>, Error> {
        let mut segments = self.segments.lock();
        if index >= segments.active.header.id.first {
            let active = &segments.active;
            let end = active.header.id.first + active.table.read().len() as u64;
            return Ok((index < end).then(|| active.clone()));
        }
        let after = segments.sealed.partition_point(|id| id.first <= index);
        let Some(&id) = after.checked_sub(1).and_then(|place| segments.sealed.get(place)) else { return Ok(None) };
        let place = segments.open.iter().rposition(|segment| segment.header.id == id);
        if let Some(segment) = place.and_then(|place| segments.open.remove(place)) {
            segments.keep_open(segment.clone());
            return Ok(Some(segment));
        }
        let end = segments.sealed.get(after).unwrap_or(&segments.active.header.id).first;
        drop(segments);

        let opened = Segment::open_sealed(&*self.fs, &self.dir, id, end - id.first).map(Arc::new);
        let mut segments = self.segments.lock();
        if segments.sealed.binary_search(&id).is_err() {
            return Ok(None);
        }
        let segment = opened?;
        segments.keep_open(segment.clone());
        Ok(Some(segment))
    }

    /// Makes `next` the active segment, and returns the segments that it overrides entirely.
    pub fn activate(&self, next: Arc<Segment>) -> Vec<SegmentId> {
        let header = next.header;
        let mut segments = self.segments.lock();
        let previous = std::mem::replace(&mut segments.active, next);
        segments.sealed.push(previous.header.id);
        segments.keep_open(previous);
        let survives = |id: &SegmentId| (header.log_start..header.id.first).contains(&id.first);
        segments.open.retain(|segment| survives(&segment.header.id));
        segments.sealed.extract_if(.., |id| !survives(id)).collect()
    }
}
