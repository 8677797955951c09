//! Retention, as far as the log is concerned. The state machine decides on a floor; the files follow it.

use std::time::Duration;

use ferrymq_commitlog::CommitLog;
use openraft::async_runtime::WatchReceiver;
use openraft::{EntryPayload, LogIdOptionExt};
use tokio::time::sleep;

use crate::Error;
use crate::codec::decode_record;
use crate::host::blocking;
use crate::replica::Core;
use crate::snapshot::floor_of;

const IDLE_PAUSE: Duration = Duration::from_millis(250);
const STEP_PAUSE: Duration = Duration::from_millis(25);

/// Returns only a failure.
pub(crate) async fn keep_trimming(core: &Core) -> Error {
    // The log may have forgotten where it starts, along with a damaged file.
    let disk = core.peers.disk.clone();
    let start = disk.snapshots.current.look(floor_of).min(disk.snapshots.pinned_floor()).min(disk.purged_end());
    // A crash may have left a checkpoint that nothing names.
    if let Err(error) = blocking(move || disk.log.discard_before(start).and_then(|()| disk.snapshots.sweep())).await {
        return error.into();
    }
    loop {
        match step(core).await {
            Ok(is_busy) => sleep(if is_busy { STEP_PAUSE } else { IDLE_PAUSE }).await,
            Err(error) => return error,
        }
    }
}

/// A file goes once a snapshot has a floor above it, Raft has purged it, and no reader has it pinned.
async fn step(core: &Core) -> Result<bool, Error> {
    let (log, snapshots) = (core.peers.disk.log.clone(), core.peers.disk.snapshots.clone());
    if snapshots.expire_pins() {
        let snapshots = snapshots.clone();
        blocking(move || snapshots.sweep()).await?;
    }
    // In this order, since a pin takes the floor of the current snapshot.
    let saved = snapshots.current.look(floor_of);
    let wanted = core.applier.floor().min(snapshots.pinned_floor());
    if !log.frees_a_segment(wanted) {
        return Ok(false);
    }
    let floor = saved.min(wanted);
    let (snapshot_end, purged_end) = {
        let metrics = core.raft.data_metrics();
        let metrics = metrics.borrow_watched();
        (metrics.snapshot.next_index(), metrics.purged.next_index())
    };
    let purged_end = purged_end.min(core.peers.disk.purged_end());
    if !log.frees_a_segment(floor) || snapshot_end < floor {
        core.raft.trigger().snapshot().await.map_err(Error::fatal)?;
    } else if purged_end < floor {
        core.raft.trigger().purge_log(floor - 1).await.map_err(Error::fatal)?;
    }
    // A follower that is slow to take its entries holds up the purge, and so the newer of the files.
    let start = floor.min(purged_end);
    if log.frees_a_segment(start) {
        blocking(move || log.discard_before(start)).await?;
    }
    Ok(true)
}

pub(crate) async fn retention_floor(core: &Core, since_millis: u64, len_max: Option<u64>) -> Result<u64, Error> {
    let (log, floor, end) = (core.peers.disk.log.clone(), core.applier.floor(), *core.applier.applied_end().borrow());
    blocking(move || {
        let by_size = len_max.map_or(Ok(0), |len_max| log.first_within(len_max))?;
        let (mut start, mut end) = (floor.max(log.range().start).max(by_size).min(end), end);
        // Usually little has expired since the last look, so the search gallops from there.
        let mut step = 1;
        while start < end {
            let middle = (start + step - 1).min(start.midpoint(end));
            match next_stamp(&log, middle..end) {
                Some((index, stamp)) if stamp < since_millis => (start, step) = (index + 1, 2 * step),
                _ => end = middle,
            }
        }
        Ok(start)
    })
    .await
}

/// Of the first entry that has one and can be read.
fn next_stamp(log: &CommitLog, mut indexes: std::ops::Range<u64>) -> Option<(u64, u64)> {
    indexes.find_map(|index| match decode_record(log.read(index).ok()??).ok()?.payload {
        EntryPayload::Normal(batch) => Some((index, batch.stamp_millis)),
        _ => None,
    })
}
