//! Faults of processes and their clocks.

use std::fs;
use std::time::Duration;

use ferrymq_tests::NodeId;
use rand::prelude::*;
use rustix::process::Signal;

use super::{ActiveFault, Target};
use crate::testbed::within;
use crate::workload::filler_offsets;

const TRIM_PATIENCE: Duration = Duration::from_secs(20);
const JUMPS_IN_SECONDS: [i64; 5] = [2, 7, 100, 86_400, 365 * 86_400];

pub(super) fn kill<'a>(target: &mut Target<'a>, count: usize) -> ActiveFault<'a> {
    let (group, nodes) = (target.group, target.first(count));
    let killed = group.end(&nodes, Signal::KILL);
    ActiveFault::new(&nodes.clone(), move || {
        group.start(&nodes);
        killed == nodes
    })
}

pub(super) fn pause<'a>(target: &mut Target<'a>) -> ActiveFault<'a> {
    let count = if target.rng.random_bool(0.75) { 1 } else { target.majority() };
    let (group, nodes) = (target.group, target.first(count));
    let paused = group.signal(&nodes, Signal::STOP);
    ActiveFault::new(&nodes, move || !group.signal(&paused, Signal::CONT).is_empty())
}

/// A node is down until retention has taken entries that it lacks. It starts again at once, so that its fetching of a
/// snapshot meets the other faults.
pub(super) fn leave_behind<'a>(target: &mut Target<'a>) -> ActiveFault<'a> {
    let (group, nodes) = (target.group, target.some_victims());
    group.end(&nodes, Signal::KILL);
    let mut first_missed = None;
    let took_effect = within(TRIM_PATIENCE, || {
        filler_offsets(group).is_some_and(|held| held.start > *first_missed.get_or_insert(held.end))
    });
    group.start(&nodes);
    ActiveFault::new(&nodes, move || took_effect)
}

pub(super) fn clock<'a>(target: &mut Target<'a>) -> ActiveFault<'a> {
    let (nodes, seconds) = (target.some_victims(), *JUMPS_IN_SECONDS.choose(&mut target.rng).unwrap());
    step_clocks(target, nodes, seconds)
}

/// Steps the nodes' clocks forward or back. The heal is a jump too.
pub(super) fn step_clocks<'a>(target: &mut Target<'a>, nodes: Vec<NodeId>, seconds: i64) -> ActiveFault<'a> {
    let (cluster, seconds) = (&target.group.cluster, if target.rng.random() { seconds } else { -seconds });
    cluster.set_clocks_in_seconds(&nodes, seconds);
    let is_faked = |pid| fs::read_to_string(format!("/proc/{pid}/maps")).is_ok_and(|maps| maps.contains("faketime"));
    let took_effect = nodes.iter().filter_map(|&node| cluster.pid(node)).any(is_faked);
    let fault = ActiveFault::new(&nodes.clone(), move || {
        cluster.set_clocks_in_seconds(&nodes, 0);
        took_effect
    });
    fault.with_detail(format_args!("{seconds:+} s"))
}
