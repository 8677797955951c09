//! A committed offset is a linearizable register.
//!
//! No value is committed twice, so the operations on one value must stand together in any order that explains the
//! history. Two values cannot if each has an operation that ended before one of the other's began.

use std::collections::BTreeMap;

use super::{Findings, Highest, Kind as Anomaly};
use crate::history::{Event, Op};
use crate::names::Queue;

/// The operations on one value that began last and that ended first.
struct Zone<'a> {
    last_start: &'a Op,
    /// `None` for a commit with an unknown outcome that no query has seen.
    first_end: Option<&'a Op>,
}

pub(super) fn check(ops: &[Op], found: &mut Findings) {
    let (mut zones, mut commits) = (BTreeMap::<Queue, BTreeMap<u64, Zone<'_>>>::new(), BTreeMap::new());
    for op in ops.iter().filter(|op| op.may_have_happened()) {
        if let Event::Commit { queue, offset } = op.event {
            commits.insert((queue, offset), op);
            let zone = Zone { last_start: op, first_end: Some(op).filter(|op| op.is_ok()) };
            zones.entry(queue).or_default().insert(offset, zone);
        }
    }
    let mut empty = Vec::new();
    for op in ops.iter().filter(|op| op.is_ok()) {
        match op.event {
            Event::Query { queue, offset: None } => empty.push((queue, op)),
            Event::Query { queue, offset: Some(offset) } => {
                if commits.get(&(queue, offset)).is_none_or(|commit| commit.start > op.end) {
                    let summary = format!("{queue} had the offset {offset}, which nobody had committed");
                    found.add(Anomaly::GarbageRead, summary, &[op]);
                } else if let Some(zone) = zones.get_mut(&queue).and_then(|zones| zones.get_mut(&offset)) {
                    zone.last_start = if op.start > zone.last_start.start { op } else { zone.last_start };
                    zone.first_end = zone.first_end.filter(|first| first.end <= op.end).or(Some(op));
                }
            }
            _ => {}
        }
    }
    for (queue, zones) in &zones {
        let seen = Vec::from_iter(zones.iter().filter_map(|(&value, it)| Some((value, it.first_end?, it.last_start))));
        check_zones(*queue, &seen, found);
        let any = Highest::of(seen.iter().map(|&(value, first, _)| (value, first)));
        for &(_, query) in empty.iter().filter(|(asked, _)| asked == queue) {
            if let Some((value, earlier)) = any.before(query.start) {
                found.add(Anomaly::OffsetWentBack, format!("{queue} had no offset after {value}"), &[earlier, query]);
            }
        }
    }
}

fn check_zones(queue: Queue, zones: &[(u64, &Op, &Op)], found: &mut Findings) {
    for &(value, first, last) in zones.iter().filter(|(_, first, last)| first.end < last.start) {
        let is_between =
            |other: &&(u64, &Op, &Op)| other.0 != value && first.end < other.2.start && other.1.end < last.start;
        if let Some(&(other, other_first, other_last)) = zones.iter().find(is_between) {
            let mut evidence = vec![first, other_first, other_last, last];
            evidence.dedup_by(|one, other| std::ptr::eq(*one, *other));
            let summary = format!("the offset of {queue} was {value}, then {other}, then {value} again");
            found.add(Anomaly::OffsetWentBack, summary, &evidence);
        }
    }
}
