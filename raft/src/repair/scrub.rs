//! Reads everything now and then, so that damage is found while the peers still have good copies.

use std::sync::atomic::Ordering;

use ferrymq_commitlog::Record;
use tokio::time::{Instant, sleep_until};

use crate::Error;
use crate::host::blocking;
use crate::log_access::gather;
use crate::replica::Core;
use crate::transfer::Pace;

/// What a record costs beyond its bytes, so that small ones do not take a whole core.
const READ_COST: usize = 1024;

/// Returns only a failure.
pub(crate) async fn keep_scrubbing(core: &Core) -> Error {
    // The sender is in `core`.
    _ = core.status.subscribe().wait_for(|status| status.caught_up).await;
    loop {
        let next = Instant::now() + core.local.options.scrub_interval;
        if let Err(error) = scrub(core).await {
            return error;
        }
        core.local.scrubs.fetch_add(1, Ordering::Relaxed);
        sleep_until(next).await;
    }
}

async fn scrub(core: &Core) -> Result<(), Error> {
    let (local, disk) = (&core.local, core.peers.disk.clone());
    let files = blocking(move || [disk.identity.scrub(), disk.hard_state.scrub(), disk.snapshots.current.scrub()]);
    for was_damaged in files.await {
        if was_damaged? {
            local.mender.count_repair();
        }
    }

    let (mut pace, mut place) = (Pace::new(local.options.scrub_rate), Some(Vec::new()));
    while let Some(from) = place {
        place = core.applier.verify(from, pace.piece_len()).await.map_err(|cause| local.state_failed(&cause))?;
        pace.spend(pace.piece_len()).await;
    }

    // From a random place, so that a node which restarts often still reads all of it.
    let (start, end) = (local.disk().log.range().start, *core.applier.applied_end().borrow());
    let middle = rand::random_range(start.min(end)..=end);
    for mut indexes in [middle..end, start..middle] {
        loop {
            let log = local.disk().log.clone();
            indexes.start = indexes.start.max(log.range().start).max(core.applier.floor());
            if indexes.is_empty() {
                break;
            }
            let (range, len_max) = (indexes.clone(), pace.piece_len());
            let read = blocking(move || gather(range, len_max, |index| log.read_stored(index))).await;
            if read.is_err() {
                local.mender.mend(indexes.start).await;
            }
            let records = read.unwrap_or_default();
            indexes.start += records.len().max(1) as u64;
            pace.spend(records.iter().map(Record::stored_len).sum::<usize>() + READ_COST * records.len().max(1)).await;
        }
    }
    Ok(())
}
