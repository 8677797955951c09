//! Snapshots between nodes. The receiver asks for each piece, so it alone keeps the pace and the place, and a
//! backup is fetched in the same way.

mod fetch;
mod offer;
mod serve;

use std::time::Duration;

pub use ferrymq_proto::raft::report::Progress;
pub(crate) use fetch::{Failure, Fetch, Target, read_records};
pub(crate) use offer::{answer_offer, offer};
pub(crate) use serve::{open_snapshot, read_log, read_snapshot};
use tokio::time::{Instant, sleep_until};

/// Of one answer. A single entry may be larger.
const PIECE_LEN_MAX: usize = 2 << 20;

/// Spreads work out to a number of bytes a second.
pub(crate) struct Pace {
    rate: u64,
    next: Instant,
}

impl Pace {
    pub fn new(rate: u64) -> Self {
        Self { rate: rate.max(1), next: Instant::now() }
    }

    /// Small enough that a slow pace is an even one.
    pub fn piece_len(&self) -> usize {
        (self.rate / 8).clamp(4096, PIECE_LEN_MAX as u64) as usize
    }

    pub async fn spend(&mut self, len: usize) {
        self.next = (self.next + Duration::from_secs_f64(len as f64 / self.rate as f64)).max(Instant::now());
        sleep_until(self.next).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_pace_saves_nothing_up() {
        let mut pace = Pace::new(1000);
        tokio::time::advance(Duration::from_secs(100)).await;
        let start = Instant::now();
        for _ in 0..5 {
            pace.spend(500).await;
        }
        assert_eq!(start.elapsed().as_secs(), 2);
    }
}
