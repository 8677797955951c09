//! Opens a log after any kind of stop. Only the newest segment is read, so the time does not grow with the log.
//!
//! | Behind the last whole record | Verdict |
//! |---|---|
//! | Zeros, perhaps after a mark | A clean end: append there |
//! | A frame that says a missing record had been synced | Damage: refuse to open, or leave a hole to be patched |
//! | A frame with a sector that was never written | A torn write, never acknowledged: continue in a new segment |
//! | Anything else | Damage, as above |

use std::path::Path;
use std::sync::Arc;

use crate::bypass::Bypass;
use crate::layout::{self, Floor, Layout};
use crate::segment::SegmentId;
use crate::segment_set::SegmentSet;
use crate::spare::{self, Spare};
use crate::staging::Staging;
use crate::writer::{Roll, Writer};
use crate::{Error, FileSystem};

/// The file extension of a segment that was set aside because nothing in it could be read.
pub(crate) const SET_ASIDE: &str = "damaged";
const FIRST: SegmentId = SegmentId { serial: 0, first: 0 };

/// Makes an empty log, in place of whatever an interrupted attempt left.
pub(crate) fn create(fs: Arc<dyn FileSystem>, dir: &Path, segment_len: usize) -> Result<(), Error> {
    fs.create_dir(dir).map_err(Error::io("create", dir))?;
    layout::list(&*fs, dir, ".idx")?.into_iter().try_for_each(|id| id.remove(&*fs, dir))?;
    let spare = Spare::new(fs, dir, segment_len);
    spare.fill()?;
    spare.take(FIRST, 0, 0).map(drop)
}

/// Whether the directory holds no more than [`create`] leaves, even if it is interrupted.
pub(crate) fn is_blank(fs: &Arc<dyn FileSystem>, dir: &Path) -> Result<bool, Error> {
    let names = match fs.list(dir) {
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => return Ok(true),
        names => names.map_err(Error::io("list", dir))?,
    };
    let paths = Vec::from_iter(names.iter().filter(|name| *name != spare::NAME).map(|name| dir.join(name)));
    if paths != [FIRST.path(dir)] {
        return Ok(paths.is_empty());
    }
    match Layout::find(fs, dir) {
        Ok(Layout { scan, hole, loss, .. }) => Ok(scan.table.is_empty() && !scan.is_torn && hole.or(loss).is_none()),
        Err(error) if error.is_damage() => Ok(false),
        Err(error) => Err(error),
    }
}

pub(crate) fn open(fs: Arc<dyn FileSystem>, dir: &Path, segment_len: usize) -> Result<Writer, Error> {
    let layout = find(&fs, dir)?;
    match layout.loss.as_ref().or(layout.hole.as_ref()) {
        Some(damage) => Err(damage.clone()),
        None => resume(fs, dir, segment_len, layout),
    }
}

/// Opens a log with all that can be read, and also returns the first hole in its newest segment.
pub(crate) fn salvage(
    fs: Arc<dyn FileSystem>,
    dir: &Path,
    segment_len: usize,
    mut on_loss: impl FnMut(&Error) -> Result<(), Error>,
) -> Result<(Writer, Option<u64>), Error> {
    loop {
        let error = match find(&fs, dir) {
            Ok(layout) => {
                layout.loss.iter().try_for_each(&mut on_loss)?;
                let hole = layout.scan.hole;
                return Ok((resume(fs, dir, segment_len, layout)?, hole));
            }
            Err(error) if error.is_damage() => error,
            Err(error) => return Err(error),
        };
        on_loss(&error)?;
        fs.create_dir(dir).map_err(Error::io("create", dir))?;
        match layout::list(&*fs, dir, ".log")?.pop().map(|newest| newest.path(dir)) {
            Some(path) => fs.rename(&path, &path.with_extension(SET_ASIDE)).map_err(Error::io("rename", &path))?,
            None => create(fs.clone(), dir, segment_len)?,
        }
    }
}

fn find(fs: &Arc<dyn FileSystem>, dir: &Path) -> Result<Layout, Error> {
    // A killed process may have left a rename that is visible but not durable.
    fs.sync_dir(dir).map_err(|cause| match cause.kind() {
        std::io::ErrorKind::NotFound => Error::reading(dir)(cause),
        _ => Error::io("sync", dir)(cause),
    })?;
    Layout::find(fs, dir)
}

fn resume(fs: Arc<dyn FileSystem>, dir: &Path, segment_len: usize, layout: Layout) -> Result<Writer, Error> {
    let Layout { start, sealed, active, scan, stale, hole, loss } = layout;
    // The last records may exist only in the page cache. They are written again rather than just synced, because
    // after a failed sync the kernel counts their pages as clean.
    if !scan.unvouched.is_empty() {
        active.write_at(&scan.contents[scan.unvouched.clone()], scan.unvouched.start)?;
    }
    active.sync()?;
    stale.into_iter().try_for_each(|id| id.remove(&*fs, dir))?;
    // A crash may have come before the previous segment's table was saved, whose name shows that the newest segment
    // exists. An empty table shows that too.
    if let Some(table) = sealed.last().map(|id| id.table_path(dir)).filter(|table| fs.open(table).is_err()) {
        fs.create(&table).map_err(Error::io("create", &table))?;
    }
    fs.sync_dir(dir).map_err(Error::io("sync", dir))?;

    let active = Arc::new(active);
    let files = SegmentSet::new(fs.clone(), dir.to_owned(), start, sealed, active.clone());
    let (staging, bypass) = (Staging::new(&scan.contents, scan.end), Bypass::new(segment_len));
    let mut writer = Writer::new(files, Spare::new(fs, dir, segment_len), active, staging, bypass);
    let damage = loss.or(hole);
    match &damage {
        Some(cause) => tracing::error!(%cause, "the log is damaged"),
        None if scan.is_torn => {
            tracing::warn!(next_index = writer.range().end, "the log ends in a torn write, which is dropped");
        }
        None => {}
    }
    if damage.is_some() || scan.is_torn {
        // Appending in place could bring a frame from behind the hole back to life.
        writer.roll(Roll::Seal)?;
    }
    if damage.is_some() {
        Floor::new(writer.files.fs.clone(), dir).remove()?;
    }
    writer.mark()?;
    Ok(writer)
}
