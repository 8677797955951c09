//! The time of the log, as apply computes it from the leaders' stamps.

use std::ops::Range;
use std::time::Duration;

/// A group in service writes more often than this, so a longer silence is a gap.
pub const GAP_MIN: Duration = Duration::from_mins(2);
const GAPS_MAX: usize = 16;

/// A leader's time on an entry. Within an era, applied time never goes back. A new era begins when an operator brings
/// it back, and its stamps override all of earlier eras, so that none which was still on its way can undo that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp {
    pub era: u32,
    pub millis: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct AppliedTime {
    pub now: Stamp,
    /// The times in which the group was stopped, or which its clocks have jumped over. Each is later and shorter
    /// than the one before, since one that is followed by a longer one no longer matters.
    pub gaps: Vec<Range<u64>>,
}

impl AppliedTime {
    /// Returns how far time has gone back.
    pub fn advance(&mut self, stamp: Stamp) -> u64 {
        let (old, new) = (self.now.millis, stamp.max(self.now));
        self.now = new;
        if new.millis < old {
            self.gaps.retain(|gap| gap.end <= new.millis);
        } else if old > 0 && Duration::from_millis(new.millis - old) > GAP_MIN {
            self.gaps.retain(|gap| gap.end - gap.start > new.millis - old);
            self.gaps.truncate(GAPS_MAX - 1);
            self.gaps.push(old..new.millis);
        }
        old.saturating_sub(new.millis)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: u64 = 60_000;

    #[test]
    fn time_goes_back_only_with_a_new_era_and_long_silences_are_remembered() {
        let mut time = AppliedTime::default();
        let mut advance = |era, minutes| {
            let back = time.advance(Stamp { era, millis: minutes * MINUTE }) / MINUTE;
            let gaps = Vec::from_iter(time.gaps.iter().map(|gap| (gap.start / MINUTE, gap.end / MINUTE)));
            (time.now.millis / MINUTE, back, gaps)
        };
        assert_eq!(advance(0, 100), (100, 0, vec![]), "a new group has had no gap");
        assert_eq!(advance(0, 99), (100, 0, vec![]));
        assert_eq!(advance(0, 102), (102, 0, vec![]));
        assert_eq!(advance(0, 110), (110, 0, vec![(102, 110)]));
        assert_eq!(advance(0, 200), (200, 0, vec![(110, 200)]));
        assert_eq!(advance(0, 205), (205, 0, vec![(110, 200), (200, 205)]));
        assert_eq!(advance(1, 201), (201, 4, vec![(110, 200)]));
        assert_eq!(advance(0, 206), (201, 0, vec![(110, 200)]), "a stamp of the old era was still on its way");
    }
}
