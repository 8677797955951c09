//! Leases: one holder at a time, in order within a key, until an ack or the dead-letter queue.

use std::collections::BTreeMap;

use super::index::{Index, Lease, Story};
use super::{Findings, Guarantees, Kind as Anomaly};
use crate::history::{Event, Kind, Micros, Op};
use crate::names::Id;

/// The allowance for nodes, which count in whole milliseconds.
const ROUNDING: Micros = 2000;

pub(super) fn check(index: &Index<'_>, guarantees: Guarantees, found: &mut Findings) {
    if guarantees.leases {
        for (&id, story) in &index.messages {
            check_leases(id, story, guarantees, found);
            check_ending(id, story, guarantees, found);
        }
        check_order(index, found);
    }
}

fn check_leases(id: Id, story: &Story<'_>, guarantees: Guarantees, found: &mut Findings) {
    let first_ack = story.acks.iter().map(|&(ack, _)| ack).filter(|ack| ack.is_ok()).min_by_key(|ack| ack.end);
    for (count, &Lease { receive, attempt, until }) in story.leases.iter().enumerate() {
        // A poll may have been parked since before the ack, but a lease that ends with an ack has no successor.
        let in_time = in_time_ack(story, guarantees).filter(|&(_, acked)| attempt > acked).map(|(ack, _)| ack);
        if let Some(ack) = first_ack.filter(|ack| ack.end < receive.start).or(in_time) {
            found.about(id, Anomaly::DeliveryAfterAck, "was delivered after its ack", &[ack, receive]);
        }
        let overlaps =
            |other: &&Lease<'_>| other.receive.end + ROUNDING < until && receive.end + ROUNDING < other.until;
        if let Some(other) = story.leases[..count].iter().find(overlaps).filter(|_| !guarantees.has_wrong_clocks) {
            found.about(id, Anomaly::TwoLeases, "was leased twice at one time", &[other.receive, receive]);
        }
        if guarantees.attempts_max.is_some_and(|max| attempt > max || count >= max as usize) {
            found.about(id, Anomaly::TooManyAttempts, "was delivered more often than its limit", &[receive]);
        }
    }
}

/// One that succeeded before its lease could run out, with its attempt. A late one succeeds whoever has settled the
/// message.
fn in_time_ack<'a>(story: &Story<'a>, guarantees: Guarantees) -> Option<(&'a Op, u32)> {
    let is_in_time = |&(ack, attempt): &(&Op, u32)| {
        let mut leases = story.leases.iter().filter(|lease| lease.attempt == attempt).peekable();
        ack.is_ok() && leases.peek().is_some() && leases.all(|lease| ack.end + ROUNDING < lease.until)
    };
    story.acks.iter().copied().find(is_in_time).filter(|_| !guarantees.has_wrong_clocks)
}

fn check_ending(id: Id, story: &Story<'_>, guarantees: Guarantees, found: &mut Findings) {
    match (&Vec::from_iter(story.dead_letters.values().copied())[..], story.owed()) {
        ([], Some(send)) if !story.acks.iter().any(|(ack, _)| ack.may_have_happened()) => {
            match story.leases.iter().find(|lease| Some(lease.attempt) == guarantees.attempts_max) {
                Some(last) => {
                    let summary = "has had its last attempt, and is no dead letter";
                    found.about(id, Anomaly::DeadLetterMissing, summary, &[last.receive]);
                }
                None => found.about(id, Anomaly::Unsettled, "is neither acked nor delivered again", &[send]),
            }
        }
        ([], _) => {}
        ([read], _) => {
            // Each attempt that was left would have taken a lease's time.
            let is_early = |lease: &&Lease<'_>| {
                let left = u64::from(guarantees.attempts_max.unwrap_or(u32::MAX).saturating_sub(lease.attempt));
                read.end + (left + 1) * ROUNDING < lease.until + left * (lease.until - lease.receive.start)
            };
            if let Some(lease) = story.leases.iter().find(is_early).filter(|_| !guarantees.has_wrong_clocks) {
                let summary = "is a dead letter before its attempts could have run out";
                found.about(id, Anomaly::EarlyDeadLetter, summary, &[lease.receive, read]);
            }
            if let Some((ack, _)) = in_time_ack(story, guarantees) {
                found.about(id, Anomaly::DeliveryAfterAck, "is a dead letter, though acked in time", &[ack, read]);
            }
        }
        ([first, second, ..], _) => {
            found.about(id, Anomaly::DeadLetterDoubled, "is two dead letters", &[first, second])
        }
    }
}

/// A message is not leased until each one before it with the same key has been acked, or is before it in the same batch.
fn check_order(index: &Index<'_>, found: &mut Findings) {
    let mut keyed = BTreeMap::new();
    for (&id, story) in &index.messages {
        if let Kind::Keyed(key) = story.kind {
            keyed.extend(story.copies.keys().map(|&(queue, offset)| ((queue, key, offset), (id, story))));
        }
    }
    for (&(queue, key, offset), &(id, story)) in &keyed {
        let Some(first) = story.leases.iter().map(|lease| lease.receive).min_by_key(|receive| receive.end) else {
            continue;
        };
        let Event::Receive { leases, .. } = &first.event else { continue };
        let run = || leases.iter().map(|lease| lease.id).take_while(|&other| other != Some(id));
        let has_passed = |&&(earlier, story): &&(Id, &Story<'_>)| {
            story.acks.iter().any(|(ack, _)| ack.may_have_happened() && ack.start < first.end)
                || run().any(|other| other == Some(earlier))
        };
        let mut ahead = keyed.range((queue, key, 0)..(queue, key, offset)).rev().map(|(_, earlier)| earlier);
        if let Some((earlier, earlier_story)) = ahead.find(|earlier| !has_passed(earlier)) {
            let summary = format!("was delivered before message {earlier}, which is ahead of it, was acked");
            found.about(id, Anomaly::OutOfOrder, summary, &[earlier_story.sends[0], story.sends[0], first]);
        }
    }
}
