//! Retention, as far as the log is concerned. The state machine decides on a floor; the files follow it.

use std::time::Duration;

use openraft::LogIdOptionExt;
use openraft::async_runtime::WatchReceiver;
use tokio::time::sleep;

use crate::Error;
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
