//! Memory that many connections draw on.
//!
//! A connection may hold no more than is still free. So one takes at most half, n take at most n/(n+1), and one that
//! holds nothing finds room whatever the others do.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::time::Duration;

/// What a connection that holds nothing may take, even from an empty budget.
const FLOOR_LEN: usize = 5 << 10;
/// The largest claim that counts as small. A larger one must leave a quarter of the budget free, or half if its
/// connection is untrusted.
const SMALL_LEN_MAX: usize = 64 << 10;

/// The pause before the next look for room. It grows with the wait, since thousands may be waiting.
pub fn look_interval(waited: Duration) -> Duration {
    (waited / 2).clamp(Duration::from_millis(25), Duration::from_millis(500))
}

#[derive(Clone, Debug)]
pub struct Budget(Arc<Pool>);

#[derive(Debug)]
struct Pool {
    limit: usize,
    used: AtomicUsize,
    refusals: AtomicU64,
    is_overdrawn: AtomicBool,
}

impl Budget {
    pub fn new(limit: usize) -> Self {
        Self(Arc::new(Pool { limit, used: 0.into(), refusals: 0.into(), is_overdrawn: false.into() }))
    }

    /// Makes the share of one connection.
    pub fn share(&self) -> Share {
        Share(Arc::new(Usage { budget: self.clone(), held: 0.into(), releases: 0.into(), is_untrusted: false.into() }))
    }

    pub fn limit(&self) -> usize {
        self.0.limit
    }

    /// The memory in use. It can exceed the limit by what was taken without asking for room.
    pub fn used(&self) -> usize {
        self.0.used.load(Relaxed)
    }

    pub fn free(&self) -> usize {
        self.limit().saturating_sub(self.used())
    }

    pub fn is_tight(&self) -> bool {
        self.used() > self.limit() / 2
    }

    /// Counts a request that was turned away, or a connection that was closed, for lack of room.
    pub fn note_refusal(&self) {
        self.0.refusals.fetch_add(1, Relaxed);
    }

    pub fn refusals(&self) -> u64 {
        self.0.refusals.load(Relaxed)
    }
}

/// One connection's part of a budget.
#[derive(Clone, Debug)]
pub struct Share(Arc<Usage>);

#[derive(Debug)]
struct Usage {
    budget: Budget,
    held: AtomicUsize,
    releases: AtomicU64,
    is_untrusted: AtomicBool,
}

impl Share {
    pub fn budget(&self) -> &Budget {
        &self.0.budget
    }

    pub fn held(&self) -> usize {
        self.0.held.load(Relaxed)
    }

    /// A counter that rises whenever memory is given back, and so shows progress.
    pub fn releases(&self) -> u64 {
        self.0.releases.load(Relaxed)
    }

    /// The most that one [`try_take`](Self::try_take) would get.
    pub fn room(&self) -> usize {
        let (budget, held) = (self.budget(), self.held());
        let fair = budget.free().saturating_sub(held);
        let floor = if held == 0 { FLOOR_LEN } else { 0 };
        let reserve = budget.limit() / if self.0.is_untrusted.load(Relaxed) { 2 } else { 4 };
        fair.min(SMALL_LEN_MAX).max(fair.saturating_sub(reserve)).max(floor)
    }

    pub fn try_take(&self, len: usize) -> Option<Charge> {
        (len <= self.room()).then(|| self.take(len))
    }

    /// Marks the connection as untrusted, which it is until a request on it has been let in.
    pub fn set_untrusted(&self, is_untrusted: bool) {
        self.0.is_untrusted.store(is_untrusted, Relaxed);
    }

    /// Takes memory beyond the budget, for a request that can be neither refused nor given room. One at a time gets it,
    /// so that such waiters never deadlock.
    pub fn overdraw(&self, len: usize) -> Option<Charge> {
        let is_granted = !self.0.is_untrusted.load(Relaxed) && !self.budget().0.is_overdrawn.swap(true, Relaxed);
        let mut charge = is_granted.then(|| self.take(len))?;
        charge.is_overdraft = true;
        Some(charge)
    }

    /// Takes memory without asking for room, because it is in use already.
    pub fn take(&self, len: usize) -> Charge {
        let mut charge = Charge { share: self.clone(), len: 0, is_overdraft: false };
        charge.resize(len);
        charge
    }
}

/// Memory that counts against its share until this is dropped.
#[derive(Debug)]
pub struct Charge {
    share: Share,
    len: usize,
    is_overdraft: bool,
}

impl Charge {
    pub fn share(&self) -> &Share {
        &self.share
    }

    pub fn amount(&self) -> usize {
        self.len
    }

    /// Changes the amount without asking for room.
    pub fn resize(&mut self, len: usize) {
        let (holding, old) = (&self.share.0, std::mem::replace(&mut self.len, len));
        let counters = [&holding.held, &holding.budget.0.used];
        if len > old {
            counters.iter().for_each(|counter| _ = counter.fetch_add(len - old, Relaxed));
        } else if len < old {
            counters.iter().for_each(|counter| _ = counter.fetch_sub(old - len, Relaxed));
            holding.releases.fetch_add(1, Relaxed);
        }
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.resize(0);
        if self.is_overdraft {
            self.share.budget().0.is_overdrawn.store(false, Relaxed);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(share: &Share, len: usize) -> Vec<Charge> {
        std::iter::from_fn(|| share.try_take(len)).collect()
    }

    #[test]
    fn the_greedy_leave_room_for_the_next() {
        let budget = Budget::new(64 << 20);
        let first = fill(&budget.share(), 1 << 10);
        assert_eq!(budget.used(), 32 << 20);
        let others = Vec::from_iter((0..100).map(|_| fill(&budget.share(), 1 << 10)));
        assert!(budget.used() < budget.limit() + 100 * FLOOR_LEN);
        assert!(budget.share().try_take(FLOOR_LEN).is_some());
        drop((first, others));
        assert_eq!(budget.used(), 0);
    }

    #[test]
    fn untrusted_leave_room_for_a_known_client_and_one_at_a_time_overdraws() {
        let (budget, len) = (Budget::new(64 << 20), 4 << 20);
        let untrusted = Vec::from_iter((0..100).map(|_| budget.share()).inspect(|share| share.set_untrusted(true)));
        let _claims = Vec::from_iter(untrusted.iter().map(|share| share.try_take(len)));
        assert!(budget.share().try_take(len).is_some() && untrusted[0].overdraw(len).is_none());
        let overdraft = budget.share().overdraw(64 << 20).unwrap();
        assert!(budget.share().overdraw(len).is_none());
        drop(overdraft);
        assert!(budget.share().overdraw(len).is_some());
    }

    #[test]
    fn large_claims_leave_a_quarter_for_the_small() {
        let budget = Budget::new(64 << 20);
        let _claims = Vec::from_iter((0..100).map(|_| budget.share().try_take(1 << 20)));
        assert_eq!(budget.free(), 16 << 20);
        assert_eq!(budget.share().room(), SMALL_LEN_MAX);
    }
}
