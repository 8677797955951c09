//! What an operator does to a running group.

use std::time::Duration;

use rand::prelude::*;
use rustix::process::Signal;

use super::{ActiveFault, Target};
use crate::testbed::within;

/// The other faults may keep a node from getting ready, and the restart then goes on.
const READY_PATIENCE: Duration = Duration::from_secs(2);

/// Removes a running member, and later adds it again, as a voter or at first as a non-voter.
pub(super) fn member<'a>(target: &mut Target<'a>) -> ActiveFault<'a> {
    let (group, node, non_voter) = (target.group, target.victims[0], target.rng.random());
    let refusal = group.remove(node).err();
    let is_removed = refusal.is_none();
    let fault = ActiveFault::new(&[node], move || {
        group.add(node, non_voter);
        is_removed
    });
    fault.with_detail(refusal.unwrap_or_default())
}

pub(super) fn transfer<'a>(target: &mut Target<'a>) -> ActiveFault<'a> {
    let node = target.leader_first()[1];
    let refusal = target.group.transfer(node).err();
    let has_moved = refusal.is_none();
    ActiveFault::new(&[node], move || has_moved).with_detail(refusal.unwrap_or_default())
}

pub(super) fn rolling_restart<'a>(target: &mut Target<'a>) -> ActiveFault<'a> {
    let (group, nodes, mut stopped) = (target.group, target.nodes(), 0);
    for &node in &nodes {
        stopped += group.end(&[node], Signal::TERM).len();
        group.start(&[node]);
        within(READY_PATIENCE, || group.is_ready(node));
    }
    ActiveFault::new(&nodes, move || stopped > 0)
}
