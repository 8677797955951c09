//! Reads everything now and then, so that damage is found while the peers still have good copies.

use std::sync::atomic::Ordering;

use ferrymq_commitlog::Record;
use tokio::time::{Instant, sleep_until};

use super::Repairer;
use crate::Error;
use crate::consensus::Core;
use crate::host::blocking;
use crate::log_access::read_run;
use crate::transfer::Pace;

/// What a record costs beyond its bytes, so that small ones do not take a whole core.
const READ_COST: usize = 1024;

/// Scrubs at every interval, once the node has caught up. Returns only if the state or a file cannot be repaired in
/// this run.
pub(crate) async fn keep_scrubbing(core: &Core, repairer: &Repairer) -> Error {
    // The sender lives in `core`, so this cannot fail.
    _ = core.status.subscribe().wait_for(|status| status.caught_up).await;
    loop {
        let next = Instant::now() + core.peers.options.scrub_interval;
        if let Err(error) = scrub(core, repairer).await {
            return error;
        }
        repairer.scrubs.fetch_add(1, Ordering::Relaxed);
        sleep_until(next).await;
    }
}

async fn scrub(core: &Core, repairer: &Repairer) -> Result<(), Error> {
    let disk = core.disk.clone();
    let files = blocking(move || [disk.identity.scrub(), disk.hard_state.scrub(), disk.snapshots.current.scrub()]);
    for was_damaged in files.await {
        if was_damaged? {
            repairer.repairs.fetch_add(1, Ordering::Relaxed);
        }
    }

    let (mut pace, mut cursor) = (Pace::new(core.peers.options.scrub_rate), Some(Vec::new()));
    while let Some(from) = cursor {
        cursor = core.applier.verify(from, pace.piece_len()).await.map_err(|cause| core.disk.state_failed(&cause))?;
        pace.spend(pace.piece_len()).await;
    }

    // The scrub starts at a random entry, so that a node which restarts often still reads all of its log.
    let (start, end) = (core.disk.log.range().start, core.applier.applied_end());
    let middle = rand::random_range(start.min(end)..=end);
    for mut indexes in [middle..end, start..middle] {
        loop {
            let log = core.disk.log.clone();
            indexes.start = indexes.start.max(log.range().start).max(core.applier.floor());
            if indexes.is_empty() {
                break;
            }
            let (range, len_max) = (indexes.clone(), pace.piece_len());
            let read = blocking(move || read_run(range, len_max, |index| log.read_stored(index))).await;
            if read.is_err() {
                repairer.repair(indexes.start).await;
            }
            let records = read.unwrap_or_default();
            indexes.start += records.len().max(1) as u64;
            pace.spend(records.iter().map(Record::stored_len).sum::<usize>() + READ_COST * records.len().max(1)).await;
        }
    }
    Ok(())
}
