//! Answers that must reflect everything that was complete before they were asked for.

use std::collections::BTreeMap;

use super::require;
use crate::checks::Verdict;
use crate::history::{History, Moment, Outcome};

pub(super) fn check_bounds(history: &History) -> Verdict {
    // Each says that a queue had reached an end by a moment.
    let receipts = history.sends.iter().filter_map(|it| Some((it.queue, it.offset? + 1, it.outcome.done_at()?)));
    let sightings = history.sightings.iter().map(|it| (it.slot.0, it.slot.1 + 1, it.at));
    let answers = history.bounds.iter().map(|it| (it.queue, it.end, it.ended));
    let known = Vec::from_iter(receipts.chain(sightings).chain(answers));
    for bounds in &history.bounds {
        let earlier = known.iter().filter(|&&(queue, _, at)| queue == bounds.queue && at < bounds.began);
        let end = earlier.map(|&(_, end, _)| end).max().unwrap_or(0);
        require!(bounds.end >= end, "stale read: the queue was known to reach {end} before {bounds:?}");
    }
    Ok(())
}

/// The calls with one value must fit into one stretch of time in which the offset has that value. Two values cannot
/// if each has a call that ends before one of the other's begins.
pub(super) fn check_offsets(history: &History) -> Verdict {
    let (calls, never) = (&history.offset_calls, Moment::MAX);
    // For each value: when its commit began, the first end of a call with it, and the last beginning.
    let mut values = BTreeMap::from([(0, (0, 0, 0))]);
    for commit in calls.iter().filter(|call| call.is_commit && call.outcome != Outcome::Refused) {
        values.insert(commit.value, (commit.began, commit.outcome.done_at().unwrap_or(never), commit.began));
    }
    for query in calls.iter().filter(|call| !call.is_commit) {
        let ended = query.outcome.done_at().unwrap_or(never);
        let value = values.get_mut(&query.value).filter(|(committed, ..)| *committed < ended);
        let (_, first_end, last_start) = value.ok_or_else(|| format!("phantom: nobody has committed {query:?}"))?;
        (*first_end, *last_start) = (ended.min(*first_end), query.began.max(*last_start));
    }
    for (one, (_, one_end, one_start)) in &values {
        for (other, (_, other_end, other_start)) in values.range(one + 1..) {
            require!(
                one_end >= other_start || other_end >= one_start,
                "stale read: the committed offset has gone back and forth between {one} and {other}"
            );
        }
    }
    Ok(())
}

pub(super) fn check_leases(history: &History) -> Verdict {
    for (slot, began) in &history.leases {
        require!(history.acks.get(slot).is_none_or(|acked| acked > began), "delivery after ack: of {slot:?}");
    }
    Ok(())
}
