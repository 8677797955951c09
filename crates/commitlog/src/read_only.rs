//! Reads a log without changing any of its files, for offline tools.

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use crate::layout::Layout;
use crate::segment_set::SegmentSet;
use crate::{Error, FileSystem, Record};

pub struct ReadOnlyLog {
    pub range: Range<u64>,
    pub segments: usize,
    /// What would keep the log from opening. Damage to older segments shows when they are read.
    pub damage: Option<Error>,
    files: SegmentSet,
}

impl ReadOnlyLog {
    pub fn new(fs: Arc<dyn FileSystem>, dir: &Path) -> Result<Self, Error> {
        let Layout { start, sealed, active, hole, loss, .. } = Layout::find(&fs, dir)?;
        Ok(Self {
            range: start..active.end(),
            segments: sealed.len() + 1,
            damage: loss.or(hole),
            files: SegmentSet::new(fs, dir.to_owned(), start, sealed, Arc::new(active)),
        })
    }

    /// Reads a record, or returns `None` outside the range.
    pub fn read(&self, index: u64) -> Result<Option<Record>, Error> {
        self.files.read(index)
    }
}
