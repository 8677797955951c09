//! Decides how long a sender without room is held back, and when it is told that the node is busy.
//!
//! Holding back costs nothing, and slows a sender that waits for its answers. One that does not would queue without
//! end on its own side, until all that it sends is stale. So when patience runs out, requests without room are
//! refused for a second, and then the sender is held back again.

use std::time::Duration;

use ferrymq_model::budget::{Budget, look_interval};
use tokio::time::Instant;

const REFUSING_FOR: Duration = Duration::from_secs(1);
/// A sender has been caught up with only if its socket stays empty for this long. Even a busy sender's socket runs
/// empty for moments, while its TCP window reopens.
const RELIEF_MIN: Duration = Duration::from_millis(200);

/// A refusal for lack of memory. Its text is what a sender is told.
#[derive(Debug, thiserror::Error)]
#[error("this node is busy, and has stored nothing of the request: flow.request_memory is {limit} bytes")]
pub struct Busy {
    limit: usize,
}

impl Busy {
    /// Makes a refusal, and counts it in the budget's metric.
    pub fn count(budget: &Budget) -> Self {
        budget.note_refusal();
        Self { limit: budget.limit() }
    }
}

pub struct Backpressure {
    patience: Duration,
    held_since: Option<Instant>,
    drained_at: Option<Instant>,
    refusing_until: Option<Instant>,
}

impl Backpressure {
    pub(super) fn new(patience: Duration) -> Self {
        Self { patience, held_since: None, drained_at: None, refusing_until: None }
    }

    /// Whether a request that finds no room is refused. If not, it is held back.
    pub(super) fn refuses(&mut self, now: Instant) -> bool {
        if self.refusing_until.is_some_and(|until| now < until) {
            return true;
        }
        let is_spent = self.hold(now) >= self.patience;
        if is_spent {
            (self.held_since, self.refusing_until) = (None, Some(now + REFUSING_FOR));
        }
        is_spent
    }

    /// Notes that the sender is being held back, and returns for how long that has lasted.
    pub fn hold(&mut self, now: Instant) -> Duration {
        if self.drained_at.take().is_some_and(|at| now.duration_since(at) >= RELIEF_MIN) {
            self.held_since = None;
        }
        now.duration_since(*self.held_since.get_or_insert(now))
    }

    /// Notes that everything the peer has sent has been read.
    pub fn relieve(&mut self, now: Instant) {
        self.drained_at.get_or_insert(now);
    }

    /// When patience runs out, if that is still to come.
    pub(super) fn patience_ends(&self, now: Instant) -> Option<Instant> {
        self.held_since?.checked_add(self.patience).filter(|&at| at > now)
    }

    /// When to try for room again. Memory that other connections give back wakes nobody.
    pub(super) fn next_attempt(&self, now: Instant) -> Instant {
        let attempt_at = now + look_interval(now - self.held_since.unwrap_or(now));
        self.patience_ends(now).map_or(attempt_at, |end| end.min(attempt_at))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn holding_back_and_refusing_take_turns_until_the_sender_is_caught_up_with() {
        let (mut pressure, start) = (Backpressure::new(Duration::from_millis(500)), Instant::now());
        let at = |millis| start + Duration::from_millis(millis);
        let refusals = [0, 499, 500, 1499, 1500, 1999].map(|millis| pressure.refuses(at(millis)));
        assert_eq!(refusals, [false, false, true, true, false, false]);
        pressure.relieve(at(2000));
        assert!(!pressure.refuses(at(2400)));
        pressure.relieve(at(2800));
        assert!(pressure.refuses(at(2900)));
    }
}
