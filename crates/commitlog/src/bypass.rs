//! Decides when writes go past the page cache.
//!
//! That takes less than half the processor time, and evicts nothing. It pays only for large writes, and only while the
//! newest files are not read, as on a follower or with consumers that keep up.

const LARGE_LEN_MAX: usize = 64 << 10;

pub(crate) struct Bypass {
    /// The usual length of a write from which the cache is bypassed. It is smaller with small segments, so that tests
    /// take both ways.
    large_len: usize,
    /// How much goes through the cache after a read from a file.
    read_len: usize,
    /// A moving average of the writes' lengths, since each change of way costs a trip to the disk.
    usual_len: usize,
    /// How much must still go through the cache because of the last read.
    owed_len: usize,
}

impl Bypass {
    pub fn new(segment_len: usize) -> Self {
        let large_len = LARGE_LEN_MAX.min(segment_len / 1024);
        Self { large_len, read_len: 2 * segment_len, usual_len: 0, owed_len: 0 }
    }

    /// Decides whether one write bypasses the cache. It must be called for every write. `was_read` says whether one of
    /// the newest files has been read since the last one.
    pub fn suits(&mut self, len: usize, was_read: bool) -> bool {
        self.usual_len = (7 * self.usual_len + len) / 8;
        self.owed_len = if was_read { self.read_len } else { self.owed_len.saturating_sub(len) };
        self.usual_len >= self.large_len && self.owed_len == 0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_run_of_large_writes_that_nobody_reads_goes_past_the_cache() {
        let mut bypass = Bypass::new(64 << 20);
        assert!((0..100).all(|_| !bypass.suits(32 << 10, false)));
        assert!(bypass.suits(1 << 20, false) && bypass.suits(100, false));
        assert!(!bypass.suits(1 << 20, true));
        assert_eq!((0..200).position(|_| bypass.suits(1 << 20, false)), Some(127));
    }
}
