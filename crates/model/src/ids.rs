//! The numbers that name messages and times. Each has a type of its own, so that they cannot be mixed up.

use std::fmt;
use std::ops::Add;
use std::time::Duration;

/// A queue's number within its topic.
pub type QueueId = u32;

/// A message's address in its group's log: RocketMQ's commit log offset. It is the same on every replica and in every
/// release.
///
/// It is the entry's index, followed by the message's ordinal among those in the entry.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position(pub u64);

impl Position {
    const ORDINAL_BITS: u32 = 18;

    /// Returns `None` if the position would not fit in 63 bits. At 10,000 entries a second the indexes last for 111
    /// years.
    pub fn new(index: u64, ordinal: u32) -> Option<Self> {
        let fits = index < 1 << (63 - Self::ORDINAL_BITS) && ordinal < 1 << Self::ORDINAL_BITS;
        fits.then(|| Self(index << Self::ORDINAL_BITS | u64::from(ordinal)))
    }

    pub fn index(self) -> u64 {
        self.0 >> Self::ORDINAL_BITS
    }

    pub fn ordinal(self) -> u32 {
        (self.0 & ((1 << Self::ORDINAL_BITS) - 1)) as u32
    }
}

/// A message's number in its queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct QueueOffset(pub u64);

impl QueueOffset {
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }
}

/// A time in Unix milliseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Timestamp(pub u64);

impl Timestamp {
    pub const MAX: Self = Self(u64::MAX);

    pub fn plus_millis(self, millis: u64) -> Self {
        Self(self.0.saturating_add(millis))
    }

    /// The time since `earlier`, or zero if that is later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

impl Add<Duration> for Timestamp {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        self.plus_millis(duration.as_millis().try_into().unwrap_or(u64::MAX))
    }
}

macro_rules! display_as_number {
    ($($name:ty),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )*};
}

display_as_number!(Position, QueueOffset, Timestamp);

#[cfg(test)]
mod tests {
    use super::*;

    /// Clients store positions, so these values hold in every release.
    #[test]
    fn a_position_is_an_index_and_an_ordinal() {
        assert_eq!(Position::new(3, 5), Some(Position(786_437)));
        assert_eq!((Position(786_437).index(), Position(786_437).ordinal()), (3, 5));
        assert_eq!(Position::new((1 << 45) - 1, (1 << 18) - 1), Some(Position(i64::MAX as u64)));
        assert_eq!(Position::new(1 << 45, 0), None);
        assert_eq!(Position::new(0, 1 << 18), None);
    }
}
