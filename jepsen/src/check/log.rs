//! Queues are logs: each offset holds one message for ever, and each message that is owed has one.

use std::collections::BTreeMap;

use super::index::{Index, QueueOffset, Story};
use super::{Findings, Guarantees, Highest, Kind as Anomaly};
use crate::history::{Event, Kind, Op};
use crate::names::{Id, Queue};

pub(super) fn check(ops: &[Op], index: &Index<'_>, guarantees: Guarantees, found: &mut Findings) {
    let mut holders = BTreeMap::new();
    for (&id, story) in &index.messages {
        for (&at, &op) in offsets(story).iter().chain(&story.dead_letters) {
            if let Some((other, first)) = holders.insert(at, (id, op)) {
                let summary = format!("is at offset {} of {}, and so is message {other}", at.1, at.0);
                found.about(id, Anomaly::InconsistentOffset, summary, &[first, op]);
            }
        }
        check_copies(id, story, guarantees, found);
        check_presence(id, story, index, guarantees, found);
    }
    ops.iter().for_each(|op| check_cursor(op, found));
    check_real_time(ops, index, found);
}

/// Returns the offsets that reads and acknowledgements give a message. A gRPC acknowledgement names no queue, so that
/// comes from the reads.
fn offsets<'a>(story: &Story<'a>) -> BTreeMap<QueueOffset, &'a Op> {
    let mut offsets = story.copies.clone();
    for &send in &story.sends {
        if let Event::Send { queue, offset: Some(offset), .. } = send.event
            && let Some(queue) = queue.or(story.copies.keys().next().map(|at| at.0))
        {
            offsets.entry((queue, offset)).or_insert(send);
        }
    }
    offsets
}

fn check_copies(id: Id, story: &Story<'_>, guarantees: Guarantees, found: &mut Findings) {
    let tries = story.sends.iter().filter(|send| send.may_have_happened()).map(|send| match send.event {
        Event::Send { tries, .. } => tries,
        _ => 0,
    });
    let allowed = tries.sum::<usize>().min(if guarantees.deduplicates { 1 } else { usize::MAX });
    let offsets = offsets(story);
    if let Some(sight) = story.first_sight().filter(|_| allowed == 0) {
        found.about(id, Anomaly::AbortedRead, "was refused, and then read", &[story.sends[0], sight]);
    } else if offsets.len() > allowed {
        let kind = if matches!(story.kind, Kind::Timer { .. }) { Anomaly::TimerFiredTwice } else { Anomaly::Duplicate };
        let evidence = Vec::from_iter(offsets.values().copied().take(allowed + 1));
        found.about(id, kind, format_args!("is at {} offsets, and may be at {allowed}", offsets.len()), &evidence);
    }
}

fn check_presence(id: Id, story: &Story<'_>, index: &Index<'_>, guarantees: Guarantees, found: &mut Findings) {
    let Some(send) = story.owed() else { return };
    if story.copies.is_empty() {
        // Without its queue, it is lost only once every queue of its group has been read that far.
        let (queue, offset) = match send.event {
            Event::Send { queue, offset, .. } => (queue, offset),
            _ => (None, None),
        };
        let queues = (0..crate::client::QUEUES).map(|id| Queue { group: send.group, id, ..Queue::default() });
        let queues = queue.map_or_else(|| queues.collect(), |queue| vec![queue]);
        let passing = |queue| Some(*index.reads.range((queue, offset?)..=(queue, u64::MAX)).next()?.1);
        match queues.into_iter().map(passing).collect::<Option<Vec<_>>>() {
            Some(reads) => {
                let summary = "was acknowledged and never read, though its offset or a later one was";
                found.about(id, Anomaly::LostWrite, summary, &[&[send], &reads[..]].concat());
            }
            None => found.about(id, Anomaly::Unseen, "was acknowledged, and is unread after the drain", &[send]),
        }
    } else if guarantees.delivers && story.deliveries.is_empty() {
        found.about(id, Anomaly::Unseen, "was acknowledged, and has not reached the stock consumer", &[send]);
    }
}

fn check_cursor(op: &Op, found: &mut Findings) {
    let Event::Read { queue, from, pinned, ref messages, moved_to } = op.event else { return };
    let steps = messages.iter().map(|seen| seen.offset).chain(moved_to);
    let Some((next, expected)) = steps.zip(from..).find(|(next, expected)| next != expected) else { return };
    let summary = format!("a reader of {queue} was taken from offset {expected} to {next}");
    if next < expected {
        found.add(Anomaly::StepBack, summary, &[op]);
    } else if pinned || !messages.is_empty() {
        found.add(Anomaly::Skip, summary, &[op]);
    }
}

/// Whatever begins after a send has been acknowledged comes after it in the queue. That covers one producer's order.
fn check_real_time(ops: &[Op], index: &Index<'_>, found: &mut Findings) {
    let mut stored = BTreeMap::<Queue, Vec<_>>::new();
    for (&id, story) in &index.messages {
        if let Some(send) = story.acknowledged().filter(|_| matches!(story.kind, Kind::Plain | Kind::Keyed(_)))
            && let [(queue, offset)] = Vec::from_iter(offsets(story).into_keys())[..]
        {
            stored.entry(queue).or_default().push((id, offset, story.sends[0], send));
        }
    }
    for (queue, stored) in stored {
        let highest = Highest::of(stored.iter().map(|&(_, offset, _, send)| (offset, send)));
        for &(id, offset, first_try, _) in &stored {
            if let Some((other, earlier)) = highest.before(first_try.start).filter(|&(other, _)| other > offset) {
                let summary = format!("is at offset {offset} of {queue}, and an earlier send at {other}");
                found.about(id, Anomaly::SendOrder, summary, &[earlier, first_try]);
            }
        }
        for op in ops {
            if let Event::End { queue: asked, offset: Some(end) } = op.event
                && let Some((offset, send)) = highest.before(op.start).filter(|it| asked == queue && it.0 >= end)
            {
                let summary = format!("{queue} was said to end at {end}, after a send to offset {offset}");
                found.add(Anomaly::StaleEnd, summary, &[send, op]);
            }
        }
    }
}
