//! Retention, as far as the log is concerned. The state machine decides on a floor; the files follow it.
//!
//! Followers and transfers that are behind the floor are waited for, but only until it is a whole segment ahead.

use std::time::Duration;

use openraft::LogIdOptionExt;
use openraft::async_runtime::WatchReceiver;
use tokio::time::{Instant, sleep, timeout};

use crate::Error;
use crate::codec::encode_log_id;
use crate::consensus::Core;
use crate::host::blocking;
use crate::snapshot::floor_of;

const IDLE_PAUSE: Duration = Duration::from_millis(250);
const STEP_PAUSE: Duration = Duration::from_millis(25);
/// The least time between two renewals of the checkpoint. One flushes the index, and takes a moment to show in its
/// length.
const RENEWAL_PAUSE: Duration = Duration::from_secs(10);

/// Deletes the log's files as the floor passes them. Returns only if the disk or Raft fails.
pub(crate) async fn keep_trimming(core: &Core) -> Error {
    // The log may have forgotten where it starts, along with a damaged file.
    let disk = core.disk.clone();
    let start = disk.snapshots.current.look(floor_of).min(disk.snapshots.pinned_floor()).min(disk.purged_end());
    // A crash may have left a checkpoint that nothing names.
    if let Err(error) = blocking(move || disk.log.discard_before(start).and_then(|()| disk.snapshots.sweep())).await {
        return error.into();
    }
    let mut renewed = Instant::now();
    loop {
        match step(core).await {
            Ok(true) => sleep(STEP_PAUSE).await,
            Ok(false) if renewed.elapsed() >= RENEWAL_PAUSE && is_checkpoint_outdated(core) => {
                renewed = Instant::now();
                if let Err(error) = core.raft.trigger().snapshot().await {
                    return Error::fatal(error);
                }
            }
            Ok(false) => _ = timeout(IDLE_PAUSE, core.trim_wanted.notified()).await,
            Err(error) => return error,
        }
    }
}

/// Whether the checkpoint should be renewed. It keeps the tables that compaction has replaced, and their room would be
/// taken from the log.
fn is_checkpoint_outdated(core: &Core) -> bool {
    let (usage, is_read) = (*core.disk.volume.usage.lock(), core.disk.snapshots.pinned_floor() < u64::MAX);
    usage.index_len.outdated > usage.segment_len && !is_read
}

/// Whether there are files that not even a reader can hold.
pub(crate) fn is_overdue(core: &Core) -> bool {
    core.disk.log.frees_a_segment(start_min(core, core.applier.floor()))
}

/// No entry before this one is kept for a reader.
fn start_min(core: &Core, floor: u64) -> u64 {
    let disk = &core.disk;
    if disk.volume.is_full() { floor } else { disk.log.previous_segment_start(floor) }
}

/// Where the log should start: at the floor, or earlier for a follower or a transfer that is close behind it.
fn wanted_start(core: &Core) -> u64 {
    let (floor, reports) = (core.applier.floor(), core.peers.reports());
    let (start_min, matched) = (start_min(core, floor), core.raft.data_metrics().borrow_watched().replication.clone());
    let followers = matched.into_iter().flatten().filter_map(|(replica, matched)| {
        let (peer, next) = (reports.last(replica).filter(|peer| peer.is_fresh())?, matched.next_index());
        // One that has not caught up may be fetching a snapshot, and will go on from the end of that.
        (next >= start_min || !peer.report.caught_up).then_some(next)
    });
    followers.fold(core.disk.snapshots.pinned_floor(), u64::min).max(start_min).min(floor)
}

/// Takes the next step towards deleting a file, and returns whether there was one. A file goes once a snapshot has a
/// floor above it, and Raft has purged it.
async fn step(core: &Core) -> Result<bool, Error> {
    let (log, snapshots) = (core.disk.log.clone(), core.disk.snapshots.clone());
    if snapshots.expire_pins() {
        let snapshots = snapshots.clone();
        blocking(move || snapshots.sweep()).await?;
    }
    // The snapshot is read before the pins, since a new pin takes the floor of the current snapshot.
    let saved = snapshots.current.look(floor_of);
    let wanted = wanted_start(core);
    if !log.frees_a_segment(wanted) {
        return Ok(false);
    }
    let floor = saved.min(wanted);
    let (snapshot_end, purged) = (core.raft.data_metrics().borrow_watched().snapshot.next_index(), core.log.purged());
    if !log.frees_a_segment(floor) || snapshot_end < floor {
        core.raft.trigger().snapshot().await.map_err(Error::fatal)?;
    } else if purged.next_index() < floor {
        core.raft.trigger().purge_log(floor - 1).await.map_err(Error::fatal)?;
        core.peers.purge_end.send_if_modified(|end| std::mem::replace(end, floor.max(*end)) < floor);
    }
    let (disk, start) = (core.disk.clone(), floor.min(purged.next_index()));
    if log.frees_a_segment(start) {
        blocking(move || {
            if disk.purged_end() < start {
                disk.hard_state.change(|state| state.purged = purged.map(encode_log_id))?;
            }
            log.discard_before(start)
        })
        .await?;
    }
    Ok(true)
}
