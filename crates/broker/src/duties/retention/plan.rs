//! Decides how far it pays to trim when unconsumed messages stay.
//!
//! Those have to be copied forward. So a long backlog is left where it is, and holds the log after it until more can be
//! freed there than has to be copied.

use std::sync::Arc;

use ferrymq_model::names;
use ferrymq_state::{Demand, KEEPING_LEVEL, TopicId, Want};
use tokio::time::Instant;

use super::expire::STEPS_MAX;
use crate::{Lane, Log, Reader, Result};

/// The approximate bytes that an entry takes beside its messages.
const ENTRY_LEN: u64 = 64;

/// A scan may read the index of the whole log, so the planner keeps fruitless scans to a small share of the time.
#[derive(Default)]
pub(super) struct TrimPlanner {
    rest_until: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Terms {
    /// The scan ends once its best cut has reached this index.
    enough: u64,
    end: u64,
    /// The number of bytes that it is worth copying to free one.
    copies_per_byte: u64,
    /// Whether the command level allows unconsumed messages to be copied.
    may_keep: bool,
}

/// The state of one scan. The best cut is where what is freed most exceeds the cost of copying the rest.
#[derive(Clone, Default)]
struct CostScan {
    next: u64,
    gain: i64,
    best: (u64, i64),
    first_wanted: Option<(TopicId, Want)>,
    is_done: bool,
}

impl CostScan {
    fn new(floor: u64) -> Self {
        Self { next: floor, best: (floor, 0), ..Self::default() }
    }

    /// Passes the entries before `end`.
    fn pass(&mut self, end: u64, freed_len: u64, live_len: u64, terms: &Terms) {
        let freed_len = freed_len + (end - self.next) * ENTRY_LEN;
        self.gain += (freed_len * terms.copies_per_byte).cast_signed() - live_len.cast_signed();
        self.next = end;
        if self.gain > self.best.1 {
            self.best = (end, self.gain);
        }
        self.is_done = self.best.0 >= terms.enough || end >= terms.end;
    }

    fn step(&mut self, reader: &Reader, reply_topic: &str, terms: &Terms) -> Result<()> {
        let mut steps = 0;
        for contents in reader.state.entry_contents(self.next..terms.end, Some(Demand::new(&reader.state, reply_topic)))
        {
            let contents = contents?;
            self.pass(contents.index, 0, 0, terms);
            let wanted = contents.wanted.first().map(|it| (TopicId(it.record.topic), it.want.clone()));

            self.is_done |= wanted.is_some() && !terms.may_keep;
            self.first_wanted = self.first_wanted.take().or(wanted);
            if !self.is_done {
                self.pass(
                    contents.index + 1,
                    contents.len.saturating_sub(contents.live_len()),
                    contents.live_len(),
                    terms,
                );
            }
            steps += contents.steps;
            if self.is_done || steps >= STEPS_MAX as usize {
                return Ok(());
            }
        }
        self.pass(terms.end, 0, 0, terms);
        Ok(())
    }
}

impl TrimPlanner {
    /// Returns how far to trim towards `by_age`. The scan is cut short while `is_pressed`, since room comes first.
    pub async fn for_age(&mut self, log: &Log, by_age: u64, is_pressed: impl Fn() -> bool) -> Result<u64> {
        let terms = Terms { end: by_age, copies_per_byte: 1, ..room_terms(log, by_age) };
        Ok(self.plan(log, terms, 20, is_pressed).await?.best.0)
    }

    /// Returns how far to trim to get past `needed`, and the topic of the oldest message that is still wanted.
    pub async fn for_room(&mut self, log: &Log, needed: u64) -> Result<(u64, Option<(Arc<str>, Want)>)> {
        let scan = self.plan(log, room_terms(log, needed), 2, || false).await?;
        let name = |topic| log.catalog().topic_by_id(topic).map(|(name, _)| name.clone());
        Ok((scan.best.0, scan.first_wanted.and_then(|(topic, want)| Some((name(topic)?, want)))))
    }

    /// After a scan that has wasted time, the planner rests for `rest` times as long, and its scans are greedy.
    async fn plan(&mut self, log: &Log, terms: Terms, rest: u32, hurry: impl Fn() -> bool) -> Result<CostScan> {
        let start = Instant::now();
        let is_resting = self.rest_until.is_some_and(|until| start < until);
        let (scan, is_complete) = run_scan(log, terms, || is_resting || hurry()).await?;
        if is_complete {
            // Only the time that has gained nothing is wasted, and a scan that ends at its best has wasted none.
            self.rest_until = (scan.best.0 < scan.next).then(|| Instant::now() + rest * start.elapsed());
        }
        Ok(scan)
    }
}

/// Whether a greedy scan finds that it pays to trim as far as `needed`.
pub(super) async fn gains_all_the_way(log: &Log, needed: u64) -> Result<bool> {
    Ok(run_scan(log, room_terms(log, needed), || true).await?.0.best.0 >= needed)
}

fn room_terms(log: &Log, needed: u64) -> Terms {
    let end = log.replica.applied_index().unwrap_or(0).max(needed);
    Terms { enough: needed, end, copies_per_byte: 3, may_keep: log.replica.level() >= KEEPING_LEVEL }
}

/// Returns the scan, and whether it is complete. While `is_greedy`, it stops at the first step that gains nothing.
async fn run_scan(log: &Log, terms: Terms, is_greedy: impl Fn() -> bool) -> Result<(CostScan, bool)> {
    let mut scan = CostScan::new(log.state.floor());
    while !scan.is_done && scan.next < terms.end {
        let (reply_topic, best) = (names::reply_topic(log.cluster()), scan.best);
        scan = log.read(Lane::Duty, move |reader| scan.step(reader, &reply_topic, &terms).map(|()| scan)).await?;
        if scan.best == best && is_greedy() {
            return Ok((scan, false));
        }
    }
    Ok((scan, true))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each letter is an entry of 10,000 bytes: consumed, or wanted.
    fn cut(entries: &str, enough: u64, copies_per_byte: u64) -> u64 {
        let (mut scan, end) = (CostScan::new(0), entries.len() as u64);
        let terms = Terms { enough, end, copies_per_byte, may_keep: true };
        for (index, letter) in (0..).zip(entries.chars()) {
            let live_len = if letter == 'W' { 10_000 } else { 0 };
            if !scan.is_done {
                scan.pass(index + 1, 10_000 - live_len, live_len, &terms);
            }
        }
        scan.best.0
    }

    #[test]
    fn wanted_messages_are_copied_only_where_more_is_freed_behind_them() {
        assert_eq!(cut("cccWWW", 6, 1), 3, "nothing is gained by the last three");
        assert_eq!(cut("Wccccc", 6, 1), 6);
        assert_eq!(cut("WWWWcc", 6, 1), 0);
        assert_eq!(cut("WWWWcc", 6, 3), 6, "room is worth more");
        assert_eq!(cut("WWcccccc", 1, 1), 4, "it goes on until the copies have paid");
        assert_eq!(cut("cccccc", 2, 1), 2, "no more goes than is needed");
    }
}
