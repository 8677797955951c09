//! An ordered queue has one owner at a time.

use std::collections::BTreeMap;

use super::{Findings, Kind as Anomaly};
use crate::history::{Event, Micros, Op, SECOND};
use crate::names::Queue;

/// How long a stock client relies on a lock. Nodes grant twice that.
const TRUSTED: Micros = 30 * SECOND;

/// Checks that no two owners hold a queue at once. A lock is held from its answer until its owner starts to unlock.
pub(super) fn check(ops: &[Op], found: &mut Findings) {
    let mut unlocks = BTreeMap::new();
    for op in ops.iter().filter(|op| op.may_have_happened()) {
        if let Event::Unlock { queue, owner } = op.event {
            unlocks.entry((queue, owner)).or_insert(op.start);
        }
    }
    let mut answers = Vec::from_iter(ops.iter().filter(|op| op.is_ok()));
    answers.sort_by_key(|op| op.end);
    let mut holders = BTreeMap::<Queue, (u64, Micros, &Op)>::new();
    for op in answers {
        let Event::Lock { queue, owner, granted } = op.event else { continue };
        let until = unlocks.get(&(queue, owner)).map_or(Micros::MAX, |&start| start).min(op.start + TRUSTED);
        match holders.get(&queue).filter(|&&(_, until, _)| op.end < until) {
            Some(&(holder, _, grant)) if granted && holder != owner && op.end < until => {
                found.add(Anomaly::TwoOwners, format!("{queue} had the owners {holder} and {owner}"), &[grant, op]);
            }
            Some(&(holder, _, grant)) if !granted && holder == owner && grant.end < op.start => {
                found.add(
                    Anomaly::LockLost,
                    format!("owner {owner} could not renew its lock on {queue}"),
                    &[grant, op],
                );
            }
            _ if granted && op.end < until => drop(holders.insert(queue, (owner, until, op))),
            _ => {}
        }
    }
}
