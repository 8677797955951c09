//! Where in the log a given age or length begins.

use std::ops::Range;

use ferrymq_commitlog::CommitLog;
use openraft::EntryPayload;

use crate::Error;
use crate::codec::decode_record;
use crate::host::blocking;
use crate::replica::Core;

/// The entries that retention may still take.
fn retained(core: &Core) -> Range<u64> {
    let (floor, end) = (core.applier.floor(), *core.applier.applied_end().borrow());
    floor.max(core.peers.disk.log.range().start).min(end)..end
}

pub(crate) async fn first_within(core: &Core, len_max: u64) -> Result<u64, Error> {
    let (log, entries) = (core.peers.disk.log.clone(), retained(core));
    blocking(move || Ok(log.first_within(len_max)?.clamp(entries.start, entries.end))).await
}

pub(crate) async fn first_young(core: &Core, is_old: impl Fn(u64, u64) -> bool + Send + 'static) -> u64 {
    let (log, Range { mut start, mut end }) = (core.peers.disk.log.clone(), retained(core));
    blocking(move || {
        // Usually little has expired since the last look, so the search gallops from there.
        let mut step = 1;
        while start < end {
            let middle = (start + step - 1).min(start.midpoint(end));
            match next_stamp(&log, middle..end) {
                Some((index, stamp)) if is_old(index, stamp) => (start, step) = (index + 1, 2 * step),
                _ => end = middle,
            }
        }
        start
    })
    .await
}

/// Of the first entry that has one and can be read.
fn next_stamp(log: &CommitLog, mut indexes: Range<u64>) -> Option<(u64, u64)> {
    indexes.find_map(|index| match decode_record(log.read(index).ok()??).ok()?.payload {
        EntryPayload::Normal(batch) => Some((index, batch.stamp_millis)),
        _ => None,
    })
}
