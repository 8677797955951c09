//! When a sender that finds no room is held back, and when it is told that the node is busy.
//!
//! Holding back costs nothing, and slows a sender that waits for its answers. One that does not would queue without
//! end on its own side, until all that it sends is stale. So a long spell of the first is followed by the second.

use std::time::Duration;

use tokio::time::Instant;

const REFUSING_FOR: Duration = Duration::from_secs(1);
/// A full sender's socket runs empty for moments, while its window reopens.
const RELIEF_MIN: Duration = Duration::from_millis(200);

pub struct Pressure {
    patience: Duration,
    held_since: Option<Instant>,
    drained_at: Option<Instant>,
    refusing_until: Option<Instant>,
}

impl Pressure {
    pub fn new(patience: Duration) -> Self {
        Self { patience, held_since: None, drained_at: None, refusing_until: None }
    }

    /// For a request that finds no room.
    pub fn refuses(&mut self, now: Instant) -> bool {
        if self.refusing_until.is_some_and(|until| now < until) {
            return true;
        }
        let is_spent = self.hold(now) >= self.patience;
        if is_spent {
            (self.held_since, self.refusing_until) = (None, Some(now + REFUSING_FOR));
        }
        is_spent
    }

    /// Returns for how long the sender has been held back.
    pub fn hold(&mut self, now: Instant) -> Duration {
        if self.drained_at.take().is_some_and(|at| now.duration_since(at) >= RELIEF_MIN) {
            self.held_since = None;
        }
        now.duration_since(*self.held_since.get_or_insert(now))
    }

    pub fn held_for(&self, now: Instant) -> Duration {
        self.held_since.map_or(Duration::ZERO, |since| now.duration_since(since))
    }

    /// All that the peer has sent is taken in.
    pub fn relieve(&mut self, now: Instant) {
        self.drained_at.get_or_insert(now);
    }

    pub fn patience_ends(&self) -> Option<Instant> {
        self.held_since?.checked_add(self.patience)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holding_back_and_refusing_take_turns_until_the_sender_is_caught_up_with() {
        let (mut pressure, start) = (Pressure::new(Duration::from_millis(500)), Instant::now());
        let at = |millis| start + Duration::from_millis(millis);
        let refusals = [0, 499, 500, 1499, 1500, 1999].map(|millis| pressure.refuses(at(millis)));
        assert_eq!(refusals, [false, false, true, true, false, false]);
        pressure.relieve(at(2000));
        assert!(!pressure.refuses(at(2400)));
        pressure.relieve(at(2800));
        assert!(pressure.refuses(at(2900)));
    }
}
