//! Faults against which replication is no help, since they hit every node alike, or are one node's word for all.

use rand::prelude::*;
use rustix::process::Signal;

use super::{ActiveFault, Target, process, storage};
use crate::testbed::{PATIENCE, within};

/// A smaller step is no jump, and the nodes go by it.
const JUMPS_IN_SECONDS: [i64; 4] = [7, 100, 30 * 86_400, 365 * 86_400];
const STOP_HOURS: i32 = 4 * 24;
const ODD_SETTINGS: [(&str, &str); 5] = [
    ("retention.age", "100ms"),
    ("retention.size", "16KiB"),
    ("retention.grace", "0s"),
    ("transaction.max_age", "1s"),
    ("transaction.max_checks", "1"),
];

pub(super) fn shared_jump<'a>(target: &mut Target<'a>) -> ActiveFault<'a> {
    let seconds = *JUMPS_IN_SECONDS.choose(&mut target.rng).unwrap();
    let nodes = target.group.nodes();
    process::step_clocks(target, nodes, seconds)
}

/// The nodes start four days later by their clocks. The heal puts those right, and brings the group's time back.
pub(super) fn long_stop<'a>(target: &mut Target<'a>) -> ActiveFault<'a> {
    let (group, nodes) = (target.group, target.group.nodes());
    group.end(&nodes, Signal::KILL);
    group.cluster.set_clocks(&nodes, STOP_HOURS);
    let has_served = group.wait_until_whole(PATIENCE).is_ok();
    // Long enough for a few rounds of retention.
    target.pause(2.0..3.0);
    ActiveFault::new(&nodes.clone(), move || {
        group.cluster.set_clocks(&nodes, 0);
        let mut rewound_millis = 0;
        // The answer can be lost in the restart that follows, so it is asked until nothing is left to bring back.
        within(PATIENCE, || group.confirm_clock().inspect(|millis| rewound_millis += millis) == Ok(0));
        has_served && rewound_millis > 0
    })
}

pub(super) fn all_full<'a>(target: &mut Target<'a>) -> ActiveFault<'a> {
    storage::fill_on(target.group, target.group.nodes())
}

/// A node would keep next to nothing, and is made the leader.
pub(super) fn odd_setting<'a>(target: &mut Target<'a>) -> ActiveFault<'a> {
    let (group, node) = (target.group, target.victims[0]);
    let restart_with = move |arguments: Vec<String>| {
        group.end(&[node], Signal::KILL);
        group.cluster.configure(node, |launch| launch.arguments = arguments);
        group.start(&[node]);
    };
    let (usual, mut odd) = (group.cluster.launch(node).arguments, group.cluster.launch(node));
    ODD_SETTINGS.into_iter().for_each(|(key, value)| odd.set(key, value));
    restart_with(odd.arguments);
    let has_led = within(PATIENCE / 18, || group.transfer(node).is_ok());
    target.pause(1.0..2.0);
    ActiveFault::new(&[node], move || {
        restart_with(usual);
        has_led
    })
}
