//! What an operator does to a running group.

use std::time::Duration;

use rand::prelude::*;
use rustix::process::Signal;

use super::{Scene, Strike};
use crate::bed::within;

/// The other faults may keep a node from getting ready, and the restart then goes on.
const READY_PATIENCE: Duration = Duration::from_secs(2);

/// Removes a running member, and later adds it again, as a voter or at first as a non-voter.
pub(super) fn member<'a>(scene: &mut Scene<'a>) -> Strike<'a> {
    let (group, node, non_voter) = (scene.group, scene.victims[0], scene.rng.random());
    let refusal = group.remove(node).err();
    let is_removed = refusal.is_none();
    let strike = Strike::new(&[node], move || {
        group.add(node, non_voter);
        is_removed
    });
    strike.saying(refusal.unwrap_or_default())
}

pub(super) fn transfer<'a>(scene: &mut Scene<'a>) -> Strike<'a> {
    let node = scene.leader_first()[1];
    let refusal = scene.group.transfer(node).err();
    let has_moved = refusal.is_none();
    Strike::new(&[node], move || has_moved).saying(refusal.unwrap_or_default())
}

pub(super) fn rolling_restart<'a>(scene: &mut Scene<'a>) -> Strike<'a> {
    let (group, nodes, mut stopped) = (scene.group, scene.nodes(), 0);
    for &node in &nodes {
        stopped += group.end(&[node], Signal::TERM).len();
        group.start(&[node]);
        within(READY_PATIENCE, || group.is_ready(node));
    }
    Strike::new(&nodes, move || stopped > 0)
}
