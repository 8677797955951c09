//! One node's wall clock, without its jumps. Clocks that are wrong together outvote nobody, so only the monotonic clock
//! can tell that no time has passed.

use std::time::Duration;

use super::SKEW_MAX_MILLIS;

/// A jump of a node's wall clock that the node does not go by yet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Jump {
    /// The size of the jump, which is negative if the clock has gone back.
    pub millis: i64,
    /// The jump is accepted if it lasts this much longer.
    pub left: Duration,
}

/// Both clocks at one moment, in milliseconds.
#[derive(Clone, Copy)]
pub(super) struct Reading {
    pub wall: u64,
    pub uptime: u64,
}

impl Reading {
    /// A wall clock that runs true keeps this constant.
    fn offset(self) -> i64 {
        self.wall.wrapping_sub(self.uptime).cast_signed()
    }
}

pub(super) struct Steady {
    hold_millis: u64,
    /// The offset that the node goes by.
    offset: i64,
    /// The first reading after the jump that is held back.
    held: Option<Reading>,
}

impl Steady {
    pub fn new(first: Reading, hold: Duration) -> Self {
        Self { hold_millis: hold.as_millis() as u64, offset: first.offset(), held: None }
    }

    /// Returns the time to go by. `expected` is the time of the group: a clock that jumps to that has been corrected,
    /// and is believed at once.
    pub fn read(&mut self, now: Reading, expected: Option<u64>) -> u64 {
        let is_near = |offset: i64| now.offset().abs_diff(offset) <= SKEW_MAX_MILLIS;
        let since = self.held.filter(|held| is_near(held.offset())).unwrap_or(now);
        let has_lasted = now.uptime.saturating_sub(since.uptime) >= self.hold_millis;
        let is_corrected = expected.is_some_and(|time| time.abs_diff(now.wall) <= SKEW_MAX_MILLIS);
        if is_near(self.offset) || has_lasted || is_corrected {
            self.accept(now);
        } else {
            self.held = Some(since);
        }
        now.uptime.saturating_add_signed(self.offset)
    }

    pub fn accept(&mut self, now: Reading) {
        (self.offset, self.held) = (now.offset(), None);
    }

    /// The jump that is held back, as of the last [`read`](Self::read).
    pub fn jump(&self, uptime: u64) -> Option<Jump> {
        self.held.map(|held| Jump {
            millis: held.offset().saturating_sub(self.offset),
            left: Duration::from_millis((held.uptime + self.hold_millis).saturating_sub(uptime)),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: u64 = 1_800_000_000_000;
    const MONTH: i64 = 30 * 86_400_000;

    /// Reads a clock that is `off` by so much at `uptime`, and returns by how much the result is off.
    fn read(steady: &mut Steady, uptime: u64, off: i64, expected: Option<u64>) -> i64 {
        let wall = (NOW + uptime).saturating_add_signed(off);
        steady.read(Reading { wall, uptime }, expected).cast_signed() - (NOW + uptime).cast_signed()
    }

    fn steady() -> Steady {
        Steady::new(Reading { wall: NOW, uptime: 0 }, Duration::from_secs(60))
    }

    #[test]
    fn a_jump_counts_only_once_it_has_lasted() {
        for jump in [MONTH, -MONTH, 6000] {
            let mut steady = steady();
            assert_eq!(read(&mut steady, 1000, jump, None), 0);
            assert_eq!(steady.jump(11_000), Some(Jump { millis: jump, left: Duration::from_secs(50) }));
            assert_eq!((read(&mut steady, 13_000, 0, None), steady.jump(13_000)), (0, None), "it has come back");
            assert_eq!(read(&mut steady, 20_000, jump, None), 0);
            assert_eq!(read(&mut steady, 70_000, 2 * jump, None), 0, "another jump begins its own wait");
            assert_eq!(read(&mut steady, 129_000, 2 * jump, None), 0);
            assert_eq!(read(&mut steady, 130_000, 2 * jump, None), 2 * jump);
        }
    }

    #[test]
    fn a_small_step_and_a_correction_count_at_once() {
        let mut steady = steady();
        assert_eq!(read(&mut steady, 1000, 3000, None), 3000);
        assert_eq!(read(&mut steady, 2000, MONTH, Some(NOW + 2000)), 3000);
        assert_eq!(read(&mut steady, 3000, MONTH, Some(NOW + 3000 + MONTH as u64)), MONTH);
    }
}
