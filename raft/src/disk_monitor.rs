//! Watches the disk of a node: how much room it has, and whether it still takes writes.

use std::convert::Infallible;
use std::time::Duration;

use ferrymq_commitlog as commitlog;
use tokio::time::{Instant, sleep, timeout};

use crate::health::Health;
use crate::host::blocking;
use crate::{Disk, Error, Room, Usage};

const SPACE_INTERVAL: Duration = Duration::from_millis(100);
/// How often the log and the index are measured, which costs more than a look at the free space.
const USAGE_INTERVAL: Duration = Duration::from_millis(300);
/// How often the disk is probed. An idle node would otherwise not notice that its disk has failed.
const PROBE_INTERVAL: Duration = Duration::from_secs(2);

/// Measures the free space, adjusts the reserve, and tells the peers at once when room gets short.
pub(crate) async fn keep_measuring(health: &Health) -> Infallible {
    let (disk, index_len) = (&health.peers.disk, health.peers.options.index_len);
    let (mut known, mut usage_at, mut last_len_max) = (Room::Ample, Instant::now(), None);
    loop {
        let (shared, is_measured) = (disk.clone(), usage_at <= Instant::now());
        // A volume that cannot even be measured fails the probe too.
        let usage = blocking(move || {
            _ = shared.volume.adjust();
            is_measured.then(|| shared.volume.usage_with(shared.log.stored_len(), index_len(&shared.dir)))
        });
        let mut is_short = false;
        if let Some(usage) = usage.await {
            usage_at = Instant::now() + USAGE_INTERVAL;
            // A segment leaves the log a moment before its room is free, so only two low readings in a row count.
            let both = usage.log_len_max.zip(std::mem::replace(&mut last_len_max, usage.log_len_max));
            let log_len_max = both.map(|(now, before)| now.max(before));
            is_short = log_len_max.is_some_and(|len_max| len_max < usage.log_len);
            *disk.volume.usage.lock() = Usage { log_len_max, ..usage };
        }
        let (room, dir, free) = (disk.volume.room(), disk.dir.display(), disk.volume.free_len());
        let earlier = std::mem::replace(&mut known, room);
        match (earlier, room) {
            (old, new) if old == new => {}
            (_, Room::Ample) => tracing::info!(%dir, free, "the disk has room again"),
            (Room::Ample, _) => {
                let room = room.as_str_name();
                tracing::error!(%dir, free, room, "the disk is full, so the group refuses sends until there is room");
            }
            (_, room) => tracing::error!(%dir, free, room = room.as_str_name(), "the disk is down to its reserve"),
        }
        if is_short || room != earlier {
            health.update_group_view();
            health.peers.greet_soon();
        }
        _ = timeout(SPACE_INTERVAL, disk.volume.outdated.notified()).await;
    }
}

/// Writes and syncs a small file now and then, and returns once that fails.
pub(crate) async fn keep_probing(disk: &Disk) -> Error {
    loop {
        sleep(PROBE_INTERVAL).await;
        let (fs, path) = (disk.fs.clone(), disk.dir.join("probe"));
        let probe = blocking(move || {
            let file = fs.open(&path).or_else(|_| fs.create(&path));
            let synced = file.and_then(|file| file.write_at(b"probe", 0).and_then(|()| file.sync()));
            synced.map_err(commitlog::Error::io("write", &path))
        });
        if let Err(error) = probe.await {
            return Error::DiskFailed(error.to_string());
        }
    }
}
