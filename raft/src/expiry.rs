//! Searches of the log for retention: where a given age or length begins. They never return an entry below the floor,
//! or past the applied ones.

use std::ops::Range;
use std::sync::Arc;

use ferrymq_commitlog::CommitLog;
use openraft::EntryPayload;

use crate::Error;
use crate::applier::Applier;
use crate::codec::decode_record;
use crate::host::blocking;

/// The entries that retention may still take.
fn retained(log: &CommitLog, applier: &Applier) -> Range<u64> {
    let (floor, end) = (applier.floor(), applier.applied_end());
    floor.max(log.range().start).min(end)..end
}

pub(crate) async fn first_within(log: Arc<CommitLog>, applier: &Applier, len_max: u64) -> Result<u64, Error> {
    let entries = retained(&log, applier);
    blocking(move || Ok(log.first_within(len_max)?.clamp(entries.start, entries.end))).await
}

pub(crate) async fn first_young(
    log: Arc<CommitLog>,
    applier: &Applier,
    is_old: impl Fn(u64, u64) -> bool + Send + 'static,
) -> u64 {
    let Range { mut start, mut end } = retained(&log, applier);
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

/// The index and the stamp of the first entry that has a stamp and can be read.
fn next_stamp(log: &CommitLog, mut indexes: Range<u64>) -> Option<(u64, u64)> {
    indexes.find_map(|index| match decode_record(log.read(index).ok()??).ok()?.payload {
        EntryPayload::Normal(batch) => Some((index, batch.stamp_millis)),
        _ => None,
    })
}
