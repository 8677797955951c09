//! Opens a log after any kind of stop. Only the newest segment is read, so the time does not grow with the log.
//!
//! | Behind the last whole record | Verdict |
//! |---|---|
//! | Zeros, perhaps after a mark | A clean end: append there |
//! | A frame that says a missing record had been synced | Damage: refuse to open |
//! | Anything else | A torn write, never acknowledged: continue in a new segment |

use std::path::Path;
use std::sync::Arc;

use crate::catalog::Catalog;
use crate::frame::{self, Header};
use crate::segment::{Scan, Segment, SegmentId};
use crate::spare::Spare;
use crate::writer::Writer;
use crate::{Error, FileSystem};

/// Makes an empty log, in place of whatever an interrupted attempt left.
pub(crate) fn create(fs: Arc<dyn FileSystem>, dir: &Path, segment_len: usize) -> Result<(), Error> {
    fs.create_dir(dir).map_err(Error::io("create", dir))?;
    let spare = Spare::new(fs, dir, segment_len);
    spare.fill()?;
    spare.take(SegmentId { serial: 0, first: 0 }, 0).map(drop)
}

pub(crate) fn open(fs: Arc<dyn FileSystem>, dir: &Path, segment_len: usize) -> Result<Writer, Error> {
    // A killed process may have left a rename that is visible but not durable.
    fs.sync_dir(dir).map_err(Error::io("open", dir))?;
    let names = fs.list(dir).map_err(Error::io("list", dir))?;
    let ids_with = |suffix| -> Vec<SegmentId> {
        names.iter().filter_map(|name| name.strip_suffix(suffix).and_then(SegmentId::parse)).collect()
    };
    let (mut ids, tables) = (ids_with(".log"), ids_with(".idx"));
    ids.sort_unstable();
    let newest = ids.pop().ok_or_else(|| Error::damaged(dir, "it holds no segment"))?;
    // A table is saved only once the next segment is durable.
    if tables.iter().any(|table| table.serial >= newest.serial) {
        return Err(Error::damaged(dir, "its newest segment is missing"));
    }

    let active = Segment::open(&*fs, dir, newest)?;
    let sealed = surviving(&ids, newest, active.header.log_start);
    if sealed.first().unwrap_or(&newest).first != active.header.log_start {
        return Err(Error::damaged(dir, format!("the segment with record {} is missing", active.header.log_start)));
    }
    let scan = active.scan()?;
    let torn = is_torn(&active, &scan)?;
    make_durable(&active, &scan)?;

    let overridden = |id: &&SegmentId| sealed.binary_search(id).is_err();
    let segment_paths = ids.iter().filter(overridden).map(|id| id.path(dir));
    for path in segment_paths.chain(tables.iter().filter(overridden).map(|id| id.table_path(dir))) {
        fs.remove(&path).map_err(Error::io("remove", &path))?;
    }

    *active.table.write() = scan.table;
    let active = Arc::new(active);
    let catalog = Catalog::new(fs.clone(), dir.to_owned(), sealed, active.clone());
    let mut writer = Writer::new(catalog, Spare::new(fs, dir, segment_len), segment_len, active, scan.end);
    if torn {
        tracing::warn!(next_index = writer.range().end, "the log ends in a torn write, which is dropped");
        // Appending in place could bring a frame from behind the hole back to life.
        writer.begin_segment(writer.range())?;
    }
    writer.mark()?;
    Ok(writer)
}

/// The older segments that no later one overrides entirely.
fn surviving(older: &[SegmentId], newest: SegmentId, log_start: u64) -> Vec<SegmentId> {
    let mut end = newest.first;
    let mut sealed = Vec::new();
    for &id in older.iter().rev() {
        if (log_start..end).contains(&id.first) {
            end = id.first;
            sealed.push(id);
        }
    }
    sealed.reverse();
    sealed
}

fn is_torn(segment: &Segment, scan: &Scan) -> Result<bool, Error> {
    if scan.contents.len() < segment.header.initial_len as usize {
        return Err(Error::damaged(&segment.path, "it has been cut short"));
    }
    let salt = segment.header.salt;
    let next_index = segment.header.id.first + scan.table.len() as u64;
    let mut rest = scan.contents.get(scan.end..).unwrap_or_default();
    if Header::decode(rest, salt).is_some_and(|header| header.is_mark() && header.index == next_index) {
        rest = &rest[frame::HEADER_LEN..];
    }
    if rest.chunks(4096).all(|chunk| chunk.iter().fold(0, |bits, byte| bits | byte) == 0) {
        return Ok(false);
    }
    let mut headers =
        (0..rest.len()).step_by(frame::ALIGNMENT).filter_map(|start| Header::decode(&rest[start..], salt));
    // A segment holds fewer than 2^32 frames. The bound rules out a chance match of the checksum.
    if headers.any(|header| header.synced_end > next_index && header.index - next_index <= u64::from(u32::MAX)) {
        let detail = format!("record {next_index}, at byte {}, was synced and is no longer whole", scan.end);
        return Err(Error::damaged(&segment.path, detail));
    }
    Ok(true)
}

/// The last records may exist only in the page cache. They are written again rather than just synced, because
/// after a failed sync the kernel counts their pages as clean.
fn make_durable(segment: &Segment, scan: &Scan) -> Result<(), Error> {
    if let Some(&start) = scan.table.get((scan.synced_end - segment.header.id.first) as usize) {
        segment.write_at(&scan.contents[start as usize..scan.end.min(scan.contents.len())], start as usize)?;
    }
    segment.sync()
}
