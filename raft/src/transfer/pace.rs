//! Spreads work out to a number of bytes a second.

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

use super::PIECE_LEN_MAX;

pub(crate) struct Pace {
    rate: u64,
    /// When the work so far has been paid for.
    next: Instant,
    /// Bytes that are allowed beyond the rate, and have not been used.
    extra_len: u64,
}

impl Pace {
    pub fn new(rate: u64) -> Self {
        Self { rate: rate.max(1), next: Instant::now(), extra_len: 0 }
    }

    /// How much to do at a time, which is little enough that a slow pace is an even one.
    pub fn piece_len(&self) -> usize {
        (self.rate / 8).saturating_add(self.extra_len).clamp(4096, PIECE_LEN_MAX as u64) as usize
    }

    pub async fn spend(&mut self, len: usize) {
        self.charge(len);
        sleep_until(self.next).await;
    }

    pub(super) fn charge(&mut self, len: usize) {
        let free_len = self.extra_len.min(len as u64);
        self.extra_len -= free_len;
        self.next = (self.next + self.time_for(len as u64 - free_len)).max(Instant::now());
    }

    /// Allows `len` bytes beyond the rate. They first pay for the work so far.
    pub(super) fn allow(&mut self, len: u64) {
        let owed = self.next.saturating_duration_since(Instant::now());
        let paid_len = len.min((owed.as_secs_f64() * self.rate as f64) as u64);
        self.next -= self.time_for(paid_len).min(owed);
        self.extra_len = self.extra_len.saturating_add(len - paid_len);
    }

    /// Waits for at most `patience`, and returns whether the work so far has been paid for.
    pub(super) async fn wait(&self, patience: Duration) -> bool {
        let (now, end) = (Instant::now(), Instant::now() + patience);
        if self.next > now {
            sleep_until(self.next.min(end)).await;
        }
        self.next <= end
    }

    fn time_for(&self, len: u64) -> Duration {
        Duration::from_secs_f64(len as f64 / self.rate as f64)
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

    #[tokio::test(start_paused = true)]
    async fn what_is_allowed_pays_for_earlier_work_and_then_for_later() {
        let (mut pace, start) = (Pace::new(1000), Instant::now());
        pace.charge(5000);
        assert!(!pace.wait(Duration::from_secs(1)).await);
        pace.allow(7000);
        pace.spend(5000).await;
        assert_eq!(start.elapsed().as_secs(), 3);
    }
}
