//! The time that a leader stamps on entries. What fires or expires at a wrong time cannot be taken back, so a leader
//! stamps only a time that a majority's clocks have reached, and each node holds back the jumps of its own.

mod applied;
mod steady;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};
use tokio::time::Instant;

pub(crate) use self::applied::AppliedTime;
pub use self::applied::{GAP_MIN, Stamp};
pub use self::steady::Jump;
use self::steady::{Reading, Steady};
use crate::ReplicaId;

/// A peer's reading is as old as its trip here, so clocks this close count as agreeing.
const TOLERANCE_MILLIS: u64 = 1000;
/// A leader that is further than this from a majority hands over, and a larger step of a clock is a jump.
const SKEW_MAX_MILLIS: u64 = 5000;
/// An operator's request to bring time back holds for this long, within which its node writes an entry.
const REWIND_MILLIS: u64 = 5000;

/// A clock that reads in milliseconds.
pub type Clock = Arc<dyn Fn() -> u64 + Send + Sync>;

pub(crate) fn system_clock() -> Clock {
    Arc::new(|| SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_millis() as u64))
}

/// A monotonic clock. Unlike `Instant`, it counts the time that the machine is suspended, so waking up is no jump.
pub(crate) fn uptime() -> Clock {
    Arc::new(|| Duration::try_from(clock_gettime(ClockId::Boottime)).map_or(0, |time| time.as_millis() as u64))
}

pub(crate) struct Clocks {
    wall: Clock,
    uptime: Clock,
    own: Mutex<Own>,
    /// The voters, whose clocks are the only ones that count.
    voters: Mutex<BTreeSet<ReplicaId>>,
    /// Each peer's last reading, with when it came.
    readings: Mutex<BTreeMap<ReplicaId, (u64, Instant)>>,
}

struct Own {
    steady: Steady,
    /// A time that was applied, and the uptime at that moment. While applied time is ahead of the clocks, it runs on
    /// from here, so that leases and delays still end.
    applied: Option<(Stamp, u64)>,
    /// An era that is to begin, and the uptime until which that holds.
    rewind: Option<(u32, u64)>,
}

impl Own {
    fn running(&self, uptime: u64) -> Option<Stamp> {
        self.applied.map(|(stamp, at)| Stamp { millis: stamp.millis + uptime.saturating_sub(at), ..stamp })
    }
}

impl Clocks {
    pub fn new(wall: Clock, uptime: Clock, jump_hold: Duration) -> Self {
        let steady = Steady::new(Reading { wall: wall(), uptime: uptime() }, jump_hold);
        let own = Mutex::new(Own { steady, applied: None, rewind: None });
        Self { wall, uptime, own, voters: Mutex::default(), readings: Mutex::default() }
    }

    pub fn set_voters(&self, voters: BTreeSet<ReplicaId>) {
        *self.voters.lock() = voters;
    }

    fn majority(&self) -> usize {
        self.voters.lock().len() / 2 + 1
    }

    fn read(&self) -> Reading {
        Reading { wall: (self.wall)(), uptime: (self.uptime)() }
    }

    /// This node's wall clock, without a jump that is held back.
    pub fn own_millis(&self) -> u64 {
        let (mut own, now) = (self.own.lock(), self.read());
        let expected = own.running(now.uptime).map(|stamp| stamp.millis);
        own.steady.read(now, expected)
    }

    pub fn jump(&self) -> Option<Jump> {
        self.own_millis();
        self.own.lock().steady.jump((self.uptime)())
    }

    pub fn accept_jump(&self) {
        self.own.lock().steady.accept(self.read());
    }

    /// Has this leader's next stamps bring applied time back to the clocks.
    pub fn rewind(&self) {
        let mut own = self.own.lock();
        own.rewind = own.applied.map(|(stamp, _)| (stamp.era + 1, (self.uptime)() + REWIND_MILLIS));
    }

    /// Takes note of applied time. Apply calls it whenever that changes.
    pub fn note_applied(&self, time: Stamp) {
        let (agreed, uptime) = (self.agreed_millis(), (self.uptime)());
        let mut own = self.own.lock();
        // An entry is applied some time after its stamp. Starting over from each would lose that time again and again.
        // But a monotonic clock that runs fast must not carry it far from the stamps.
        let is_kept = |running: Stamp| {
            time <= running && (agreed + TOLERANCE_MILLIS..time.millis + TOLERANCE_MILLIS).contains(&running.millis)
        };
        if !own.running(uptime).is_some_and(is_kept) {
            own.applied = Some((time, uptime));
        }
    }

    pub fn record(&self, peer: ReplicaId, millis: u64) {
        self.readings.lock().insert(peer, (millis, Instant::now()));
    }

    pub fn forget(&self, peer: ReplicaId) {
        self.readings.lock().remove(&peer);
    }

    /// Whether the peer has answered this node within `period`.
    pub fn heard_within(&self, peer: ReplicaId, period: Duration) -> bool {
        self.readings.lock().get(&peer).is_some_and(|(_, at)| at.elapsed() < period)
    }

    /// The time that this node would put on an entry as leader.
    pub fn stamp(&self) -> Stamp {
        let (agreed, uptime, own) = (self.agreed_millis(), (self.uptime)(), self.own.lock());
        let running = own.running(uptime).unwrap_or_default();
        match own.rewind {
            Some((era, until)) if era > running.era && uptime < until => Stamp { era, millis: agreed },
            _ if running.millis > agreed + TOLERANCE_MILLIS => running,
            _ => Stamp { millis: agreed, ..running },
        }
    }

    /// How far applied time is ahead of every clock that this node knows of. Zero if it is close to one.
    pub fn lead_millis(&self) -> u64 {
        let latest = self.peers_now().into_iter().fold(self.own_millis(), u64::max);
        let lead = self.own.lock().running((self.uptime)()).map_or(0, |it| it.millis.saturating_sub(latest));
        if lead > TOLERANCE_MILLIS { lead } else { 0 }
    }

    /// How long it is until a time that a sender has named, if applied time is ahead of that sender's clock.
    pub fn delay_until(&self, millis: u64) -> Option<u64> {
        let back = self.jump().map_or(0, |jump| jump.millis.min(0).unsigned_abs());
        let wall = self.own_millis().saturating_sub(back);
        let ahead = self.own.lock().running((self.uptime)()).map_or(0, |it| it.millis.saturating_sub(wall));
        // A step back that is held may be a correction. The sender is taken to go by the nearer of the two times.
        if back > 0 && ahead > SKEW_MAX_MILLIS && millis < wall + ahead / 2 {
            return Some(millis.saturating_sub(wall));
        }
        // Just after a start, the only clock that this node knows is its own, which may be the one that is behind.
        let is_alone = self.voters.lock().len() == 1;
        let (lead, is_known) = (self.lead_millis(), is_alone || !self.peers_now().is_empty());
        (lead > 0 && is_known).then(|| millis.saturating_add(lead).saturating_sub(self.stamp().millis))
    }

    /// The latest time that a majority's clocks have reached, or this node's own if it is close to that.
    fn agreed_millis(&self) -> u64 {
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

    /// The other voters' last readings, each advanced by its age.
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

    fn clocks_at(wall: impl Fn() -> u64 + Send + Sync + 'static) -> Clocks {
        let start = Instant::now();
        let uptime = Arc::new(move || start.elapsed().as_millis() as u64);
        Clocks::new(Arc::new(wall), uptime, Duration::from_mins(15))
    }

    #[tokio::test(start_paused = true)]
    async fn applied_time_that_is_ahead_runs_on_until_it_is_brought_back() {
        let start = Instant::now();
        let clocks = clocks_at(move || NOW + start.elapsed().as_millis() as u64);
        clocks.note_applied(Stamp { era: 0, millis: NOW + YEAR });
        for step in 1..=100 {
            let stamp = clocks.stamp();
            tokio::time::advance(Duration::from_millis(10)).await;
            clocks.note_applied(stamp);
            assert_eq!((clocks.stamp().millis, clocks.lead_millis()), (NOW + YEAR + 10 * step, YEAR));
        }
        tokio::time::advance(Duration::from_secs(2)).await;
        clocks.note_applied(Stamp { era: 0, millis: NOW + YEAR + 1001 });
        assert_eq!(clocks.stamp().millis, NOW + YEAR + 1001, "it stays close to the leader's stamps");
        let late = clocks.stamp();
        clocks.rewind();
        clocks.note_applied(late);
        assert_eq!(clocks.stamp(), Stamp { era: 1, millis: NOW + 3000 });
        clocks.note_applied(clocks.stamp());
        tokio::time::advance(Duration::from_secs(60)).await;
        assert_eq!((clocks.stamp(), clocks.lead_millis()), (Stamp { era: 1, millis: NOW + 63_000 }, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn a_named_time_becomes_a_delay_only_if_applied_time_is_ahead_too() {
        for (applied, delay) in [(Some(NOW + YEAR), Some(5000)), (Some(NOW - 9000), None), (None, None)] {
            let wall = Arc::new(Mutex::new(NOW + YEAR));
            let read = wall.clone();
            let clocks = clocks_at(move || *read.lock());
            applied.into_iter().for_each(|millis| clocks.note_applied(Stamp { era: 0, millis }));
            *wall.lock() = NOW;
            assert_eq!((clocks.delay_until(NOW + 5000), clocks.delay_until(NOW + YEAR + 5000)), (delay, None));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn one_clock_that_is_behind_delays_no_timer() {
        for (peer, delay) in [(None, None), (Some(NOW), None), (Some(NOW - YEAR), Some(YEAR + 5000))] {
            let clocks = clocks_at(|| NOW - YEAR);
            clocks.set_voters((0..3).map(ReplicaId).collect());
            clocks.note_applied(Stamp { era: 0, millis: NOW });
            peer.into_iter().for_each(|millis| clocks.record(ReplicaId(1), millis));
            assert_eq!(clocks.delay_until(NOW + 5000), delay, "beside {peer:?}");
        }
    }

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
            let clocks = clocks_at(move || own);
            clocks.set_voters((0..3).map(ReplicaId).collect());
            clocks.record(ReplicaId(9), NOW + YEAR);
            (1..).zip(peers).for_each(|(peer, &millis)| clocks.record(ReplicaId(peer), millis));
            assert_eq!((clocks.stamp().millis, clocks.is_outlier()), (stamp, outlier), "{own} beside {peers:?}");
        }
    }
}
