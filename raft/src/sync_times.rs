//! How long a disk's syncs have taken lately, and when that counts as slow.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// A disk whose syncs usually take this long is slow.
pub const SLOW_SYNC: Duration = Duration::from_millis(100);
/// One disk is slower than another only by this factor, so that leadership stays put among disks that are alike.
const SLOWER_FACTOR: u32 = 3;
const PERIOD: Duration = Duration::from_secs(1);
const PERIODS_MAX: usize = 5;

pub(crate) fn is_slower(sync_time: Duration, other: Duration) -> bool {
    sync_time >= SLOW_SYNC.max(other.saturating_mul(SLOWER_FACTOR))
}

/// The last periods in which a sync has ended, oldest first.
#[derive(Default)]
pub(crate) struct SyncTimes(Mutex<VecDeque<Period>>);

struct Period {
    start: Instant,
    total: Duration,
    count: u32,
}

impl Period {
    fn mean(&self) -> Duration {
        self.total / self.count
    }
}

impl SyncTimes {
    pub fn note(&self, sync_time: Duration, now: Instant) {
        let mut periods = self.0.lock();
        match periods.back_mut().filter(|period| now < period.start + PERIOD) {
            Some(period) => (period.total, period.count) = (period.total + sync_time, period.count + 1),
            None => periods.push_back(Period { start: now, total: sync_time, count: 1 }),
        }
        if periods.len() > PERIODS_MAX {
            periods.pop_front();
        }
    }

    /// The mean that most of the periods have reached, so a hiccup does not count.
    pub fn usual(&self) -> Duration {
        let mut means = Vec::from_iter(self.0.lock().iter().map(Period::mean));
        means.sort_unstable();
        means.into_iter().nth_back(PERIODS_MAX / 2).unwrap_or_default()
    }

    /// The mean of the last period.
    pub fn latest(&self) -> Duration {
        self.0.lock().back().map(Period::mean).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slowness_counts_once_it_has_lasted() {
        let (times, mut now) = (SyncTimes::default(), Instant::now());
        let seconds = [&[900][..], &[1, 1], &[2, 4], &[700, 700], &[0, 0, 0, 800], &[1], &[700], &[1], &[1]];
        let seen = seconds.map(|syncs| {
            now += PERIOD;
            syncs.iter().for_each(|&millis| times.note(Duration::from_millis(millis), now));
            times.usual().as_millis()
        });
        assert_eq!(seen, [0, 0, 1, 3, 200, 3, 200, 200, 1]);
    }

    #[test]
    fn only_a_slow_disk_is_slower_and_only_by_far() {
        let is_slower = |(own, other)| is_slower(Duration::from_millis(own), Duration::from_millis(other));
        assert_eq!([(700, 1), (700, 200), (700, 300), (90, 1)].map(is_slower), [true, true, false, false]);
    }
}
