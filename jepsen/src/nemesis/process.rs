//! Faults of processes and their clocks.

use std::fs;
use std::time::Duration;

use ferrymq_tests::NodeId;
use rand::prelude::*;
use rustix::process::Signal;

use super::{Scene, Strike};
use crate::bed::within;
use crate::workload::ballast_offsets;

const TRIM_PATIENCE: Duration = Duration::from_secs(20);
const JUMPS_IN_SECONDS: [i64; 5] = [2, 7, 100, 86_400, 365 * 86_400];

pub(super) fn kill<'a>(scene: &mut Scene<'a>, count: usize) -> Strike<'a> {
    let (group, nodes) = (scene.group, scene.first(count));
    let killed = group.end(&nodes, Signal::KILL);
    Strike::new(&nodes.clone(), move || {
        group.start(&nodes);
        killed == nodes
    })
}

pub(super) fn pause<'a>(scene: &mut Scene<'a>) -> Strike<'a> {
    let count = if scene.rng.random_bool(0.75) { 1 } else { scene.majority() };
    let (group, nodes) = (scene.group, scene.first(count));
    let paused = group.signal(&nodes, Signal::STOP);
    Strike::new(&nodes, move || !group.signal(&paused, Signal::CONT).is_empty())
}

/// A node is down until retention has taken entries that it lacks. It starts again at once, so that its fetching of a
/// snapshot meets the other faults.
pub(super) fn leave_behind<'a>(scene: &mut Scene<'a>) -> Strike<'a> {
    let (group, nodes) = (scene.group, scene.some_victims());
    group.end(&nodes, Signal::KILL);
    let mut first_missed = None;
    let took_effect = within(TRIM_PATIENCE, || {
        ballast_offsets(group).is_some_and(|held| held.start > *first_missed.get_or_insert(held.end))
    });
    group.start(&nodes);
    Strike::new(&nodes, move || took_effect)
}

pub(super) fn clock<'a>(scene: &mut Scene<'a>) -> Strike<'a> {
    let (nodes, seconds) = (scene.some_victims(), *JUMPS_IN_SECONDS.choose(&mut scene.rng).unwrap());
    step_clocks(scene, nodes, seconds)
}

/// Either way. The heal is a jump too.
pub(super) fn step_clocks<'a>(scene: &mut Scene<'a>, nodes: Vec<NodeId>, seconds: i64) -> Strike<'a> {
    let (cluster, seconds) = (&scene.group.cluster, if scene.rng.random() { seconds } else { -seconds });
    cluster.set_clocks_in_seconds(&nodes, seconds);
    let is_faked = |pid| fs::read_to_string(format!("/proc/{pid}/maps")).is_ok_and(|maps| maps.contains("faketime"));
    let took_effect = nodes.iter().filter_map(|&node| cluster.pid(node)).any(is_faked);
    let strike = Strike::new(&nodes.clone(), move || {
        cluster.set_clocks_in_seconds(&nodes, 0);
        took_effect
    });
    strike.saying(format_args!("{seconds:+} s"))
}
