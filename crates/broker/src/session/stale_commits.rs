//! Commits that may be left over from before a client was moved back.
//!
//! Lite, pull and C++ consumers keep their old offset when they are moved, and repeat it until their application has
//! consumed something. They also fetch ahead, so the old offset soon lies within what they were served. If it counted,
//! a rebalance or a crash would lose what they have only fetched. Nothing tells it from a new one, so it has to wait.

use ferrymq_model::{QueueOffset, Timestamp};

/// The shortest round of commits. Stock clients commit every 5 s, and the C++ client with each pull too.
const ROUND_MILLIS: u64 = 4_000;
/// How many rounds of commits are held back. A lite consumer needs one to note what it has polled, and one to send
/// that. Rounds are counted, and not the time, since a paused client gets no further.
const ROUNDS: u8 = 3;

#[derive(Clone, Copy)]
pub(crate) struct StaleCommits {
    /// The offset at which the client was before the move. No commit beyond it is stale.
    end: QueueOffset,
    rounds: u8,
    next_round: Timestamp,
}

impl StaleCommits {
    /// Expects stale commits from a client that is moved away from `offset`, and may still have `earlier` ones.
    pub fn up_to(offset: QueueOffset, earlier: Option<Self>) -> Self {
        Self { end: earlier.map_or(offset, |it| it.end.max(offset)), rounds: 0, next_round: Timestamp(0) }
    }

    /// Takes a commit of something that was served since the move. Returns `None` if that commit counts.
    pub fn after_commit(self, offset: QueueOffset, now: Timestamp) -> Option<Self> {
        match now >= self.next_round {
            _ if offset > self.end => None,
            false => Some(self),
            true if self.rounds == ROUNDS => None,
            true => Some(Self { rounds: self.rounds + 1, next_round: now.plus_millis(ROUND_MILLIS), ..self }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether the last of these commits counts, each an offset and a second, from a client that was at 100.
    fn counts(commits: &[(u64, u64)]) -> bool {
        let commit =
            |it: StaleCommits, &(offset, second)| it.after_commit(QueueOffset(offset), Timestamp(second * 1000));
        commits.iter().try_fold(StaleCommits::up_to(QueueOffset(100), None), commit).is_none()
    }

    #[test]
    fn a_commit_counts_beyond_the_old_offset_or_after_three_rounds() {
        assert_eq!([counts(&[(100, 0)]), counts(&[(101, 0)])], [false, true]);
        assert!(!counts(&[(95, 0), (98, 5), (20, 10)]));
        assert!(counts(&[(95, 0), (98, 5), (20, 10), (20, 15)]));
    }

    #[test]
    fn neither_a_burst_nor_a_pause_makes_up_for_rounds() {
        assert!(!counts(&[(95, 0), (95, 1), (95, 2), (95, 3), (95, 3)]));
        assert!(!counts(&[(95, 0), (95, 600), (95, 600)]));
    }
}
