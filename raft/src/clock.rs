//! The time that a leader stamps on entries. Applied time never goes back, so one stamp from next year would be
//! there for good: a leader stamps only a time that a majority's clocks have reached.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::ReplicaId;

/// A peer's reading is as old as its trip here, so clocks this close count as agreeing.
const TOLERANCE_MILLIS: u64 = 1000;
/// A leader that is further than this from a majority hands over.
const SKEW_MAX_MILLIS: u64 = 5000;

/// Unix milliseconds.
pub type WallClock = Arc<dyn Fn() -> u64 + Send + Sync>;

pub(crate) fn system_clock() -> WallClock {
    Arc::new(|| SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_millis() as u64))
}

pub(crate) struct Clocks {
    own: WallClock,
    /// The clocks of other members do not count.
    voters: Mutex<BTreeSet<ReplicaId>>,
    /// Each peer's last reading, with when it came.
    readings: Mutex<BTreeMap<ReplicaId, (u64, Instant)>>,
}

impl Clocks {
    pub fn new(own: WallClock) -> Self {
        Self { own, voters: Mutex::default(), readings: Mutex::default() }
    }

    pub fn set_voters(&self, voters: BTreeSet<ReplicaId>) {
        *self.voters.lock() = voters;
    }

    fn majority(&self) -> usize {
        self.voters.lock().len() / 2 + 1
    }

    pub fn own_millis(&self) -> u64 {
        (self.own)()
    }

    pub fn record(&self, peer: ReplicaId, millis: u64) {
        self.readings.lock().insert(peer, (millis, Instant::now()));
    }

    /// Whether the peer has answered this node within `period`.
    pub fn heard_within(&self, peer: ReplicaId, period: Duration) -> bool {
        self.readings.lock().get(&peer).is_some_and(|(_, at)| at.elapsed() < period)
    }

    pub fn stamp_millis(&self) -> u64 {
        let own = self.own_millis();
        let mut clocks = self.peers_now();
        clocks.push(own);
        clocks.sort_unstable_by(|a, b| b.cmp(a));
        // The votes that made this node leader came with readings, so there is a majority of them.
        let reached = clocks[self.majority().min(clocks.len()) - 1];
        if reached.abs_diff(own) <= TOLERANCE_MILLIS { own } else { reached }
    }

    /// Whether a majority is far ahead of this node, or far behind.
    pub fn is_outlier(&self) -> bool {
        let (own, peers) = (self.own_millis(), self.peers_now());
        let ahead = peers.iter().filter(|peer| peer.saturating_sub(own) > SKEW_MAX_MILLIS).count();
        let behind = peers.iter().filter(|&&peer| own.saturating_sub(peer) > SKEW_MAX_MILLIS).count();
        ahead.max(behind) >= self.majority()
    }

    /// Whether any peer is far from this node.
    pub fn is_disputed(&self) -> bool {
        let own = self.own_millis();
        self.peers_now().iter().any(|peer| peer.abs_diff(own) > SKEW_MAX_MILLIS)
    }

    fn peers_now(&self) -> Vec<u64> {
        let (voters, readings) = (self.voters.lock(), self.readings.lock());
        voters
            .iter()
            .filter_map(|voter| readings.get(voter))
            .map(|(millis, at)| millis.saturating_add(at.elapsed().as_millis() as u64))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: u64 = 1_800_000_000_000;
    const YEAR: u64 = 365 * 86_400_000;

    #[tokio::test(start_paused = true)]
    async fn one_wrong_clock_never_moves_the_stamp_forward() {
        for (own, peers, stamp, outlier) in [
            (NOW, &[NOW - 20, NOW - 30][..], NOW, false),
            (NOW + YEAR, &[NOW, NOW], NOW, true),
            (NOW - YEAR, &[NOW, NOW], NOW, true),
            (NOW, &[NOW + YEAR, NOW], NOW, false),
            (NOW, &[NOW - YEAR, NOW], NOW, false),
            // With one peer heard from, nobody knows who is right, and only an early stamp can be made up for.
            (NOW + YEAR, &[NOW], NOW, false),
            (NOW, &[NOW + YEAR], NOW, false),
        ] {
            let clocks = Clocks::new(Arc::new(move || own));
            clocks.set_voters((0..3).map(ReplicaId).collect());
            clocks.record(ReplicaId(9), NOW + YEAR);
            (1..).zip(peers).for_each(|(peer, &millis)| clocks.record(ReplicaId(peer), millis));
            assert_eq!((clocks.stamp_millis(), clocks.is_outlier()), (stamp, outlier), "{own} beside {peers:?}");
        }
    }
}
