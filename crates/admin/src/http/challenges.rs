//! The challenges that keep a signed call from being replayed. They need no wall clock, so an operator can reach a node
//! whose clock is wrong.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// How long a challenge is good for.
const LIFE: Duration = Duration::from_mins(1);
/// The most calls that are remembered. Beyond it the oldest challenges end early, and their holders fetch new ones.
const SPENT_MAX: usize = 65_536;

/// A challenge is a random number of this process, and the microsecond of its life in which it was issued.
pub struct Challenges {
    process: String,
    start: Instant,
    spent: Mutex<Spent>,
}

#[derive(Default)]
struct Spent {
    /// The challenge's time and the signature of each call that was let in.
    calls: BTreeSet<(u64, Box<str>)>,
    /// Calls with earlier challenges may have been forgotten, so those challenges have ended.
    floor: u64,
}

impl Default for Challenges {
    fn default() -> Self {
        Self { process: format!("{:032x}.", rand::random::<u128>()), start: Instant::now(), spent: Mutex::default() }
    }
}

impl Challenges {
    pub fn issue(&self) -> String {
        format!("{}{}", self.process, self.now())
    }

    /// When the challenge was issued, if it is this process's and has not ended.
    pub fn current(&self, challenge: &str) -> Option<u64> {
        let issued = challenge.strip_prefix(&self.process)?.parse().ok()?;
        (self.oldest().max(self.spent.lock().floor)..=self.now()).contains(&issued).then_some(issued)
    }

    /// Whether this is the call's first arrival. Its signature must have been checked.
    pub fn spend(&self, issued: u64, signature: &str) -> bool {
        let (oldest, Spent { calls, floor }) = (self.oldest(), &mut *self.spent.lock());
        let is_first = issued >= *floor && calls.insert((issued, signature.into()));
        while let Some(&(first, _)) = calls.first().filter(|(first, _)| *first < oldest || calls.len() > SPENT_MAX) {
            *floor = first + 1;
            calls.pop_first();
        }
        is_first
    }

    fn now(&self) -> u64 {
        self.start.elapsed().as_micros() as u64
    }

    fn oldest(&self) -> u64 {
        self.now().saturating_sub(LIFE.as_micros() as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_challenge_holds_only_in_its_process_and_its_minute() {
        let challenges = Challenges::default();
        let challenge = challenges.issue();
        assert!(challenges.current(&challenge).is_some() && Challenges::default().current(&challenge).is_none());
        assert!(challenges.current(&format!("{}{}", challenges.process, u64::MAX)).is_none());
        let later = Challenges { start: challenges.start - 2 * LIFE, ..challenges };
        assert!(later.current(&challenge).is_none());
    }

    #[test]
    fn a_call_that_is_forgotten_for_lack_of_room_still_cannot_be_repeated() {
        let challenges = Challenges::default();
        let challenge = challenges.issue();
        let issued = challenges.current(&challenge).unwrap();
        assert!(challenges.spend(issued, "first") && !challenges.spend(issued, "first"));
        assert!((0..SPENT_MAX).all(|call| challenges.spend(issued + 1, &call.to_string())));
        assert!(!challenges.spend(issued, "first") && challenges.current(&challenge).is_none());
        assert_eq!(challenges.spent.lock().calls.len(), SPENT_MAX);
    }
}
