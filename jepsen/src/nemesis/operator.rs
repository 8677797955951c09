//! What an operator does to a running group.

use std::thread::sleep;
use std::time::{Duration, Instant};

use rand::prelude::*;
use rustix::process::Signal;

use super::{Scene, Strike};

/// The other faults may keep a node from getting ready, and the restart then goes on.
const READY_PATIENCE: Duration = Duration::from_secs(2);
const POLL_PAUSE: Duration = Duration::from_millis(20);

/// Removes a running member, and later adds it again, as a voter or at first as a non-voter.
pub(super) fn member<'a>(scene: &mut Scene<'a>) -> Strike<'a> {
    let (group, node, non_voter) = (scene.group, scene.victims[0], scene.rng.random());
    let is_removed = group.remove(node);
    Strike::new(&[node], move || {
        group.add(node, non_voter);
        is_removed
    })
}

pub(super) fn transfer<'a>(scene: &mut Scene<'a>) -> Strike<'a> {
    let node = scene.leader_first()[1];
    let has_moved = scene.group.transfer(node);
    Strike::new(&[node], move || has_moved)
}

pub(super) fn rolling_restart<'a>(scene: &mut Scene<'a>) -> Strike<'a> {
    let (group, nodes, mut stopped) = (scene.group, scene.nodes(), 0);
    for &node in &nodes {
        stopped += group.end(&[node], Signal::TERM).len();
        group.start(&[node]);
        let deadline = Instant::now() + READY_PATIENCE;
        while !group.is_ready(node) && Instant::now() < deadline {
            sleep(POLL_PAUSE);
        }
    }
    Strike::new(&nodes, move || stopped > 0)
}
