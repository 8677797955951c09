//! Faults of the applications' processes.

use std::sync::mpsc::channel;
use std::thread;
use std::time::Duration;

use rand::prelude::*;
use rustix::process::{Pid, Signal, kill_process};

use super::{PATIENCE, Scene, Strike};
use crate::bed::within;
use crate::report::list;
use crate::workload::{Host, Stage, ballast_offsets};

/// The other faults of an episode can take long, and the harness waits only so long for a driver's reply.
const PAUSE_MAX: Duration = Duration::from_secs(50);

/// One or two processes are down during the other faults, after a clean shutdown or a crash.
pub(super) fn restart<'a>(scene: &mut Scene<'a>) -> Strike<'a> {
    stop(scene, || true)
}

/// The same, but they stay down until retention has taken messages that they have not had.
pub(super) fn expire<'a>(scene: &mut Scene<'a>) -> Strike<'a> {
    let (stage, group) = (scene.stage, scene.group);
    stop(scene, move || {
        let mut end = None;
        let has_expired = || ballast_offsets(group).is_some_and(|held| held.start > *end.get_or_insert(held.end));
        stage.with_ballast(|| within(PATIENCE, has_expired))
    })
}

/// `before_start` returns whether the fault took effect.
fn stop<'a>(scene: &mut Scene<'a>, before_start: impl FnOnce() -> bool + 'a) -> Strike<'a> {
    let (stage, is_clean, mut hosts) = (scene.stage, scene.rng.random(), some_hosts(scene));
    hosts.retain(|host| host.stop(stage, is_clean));
    let detail = format!("{} {}", if is_clean { "shut down" } else { "killed" }, names(&hosts));
    let heal = move || {
        // Some stock clients refuse to start without a broker.
        let took_effect = is_whole(stage) && before_start();
        if is_whole(stage) {
            stage.start_hosts(&hosts);
        }
        took_effect && !hosts.is_empty()
    };
    Strike::new(&[], heal).saying(detail)
}

pub(super) fn pause<'a>(scene: &mut Scene<'a>) -> Strike<'a> {
    let mut hosts = some_hosts(scene);
    hosts.retain(|host| host.pid().is_some());
    let pids = Vec::from_iter(hosts.iter().filter_map(|host| Pid::from_raw(host.pid()?.cast_signed())));
    let signal = move |signal| pids.iter().filter(|&&pid| kill_process(pid, signal).is_ok()).count();
    signal(Signal::STOP);
    let (end, ended) = channel::<()>();
    let waker = thread::spawn(move || {
        _ = ended.recv_timeout(PAUSE_MAX);
        signal(Signal::CONT)
    });
    let heal = move || {
        drop(end);
        waker.join().is_ok_and(|woken| woken > 0)
    };
    Strike::new(&[], heal).saying(names(&hosts))
}

fn some_hosts<'a>(scene: &mut Scene<'a>) -> Vec<&'a Host> {
    let mut hosts = Vec::from_iter(&scene.stage.applications.hosts);
    hosts.shuffle(&mut scene.rng);
    hosts.truncate(scene.rng.random_range(1..=2));
    hosts
}

fn names(hosts: &[&Host]) -> String {
    list(hosts.iter().map(|host| host.name))
}

fn is_whole(stage: &Stage<'_>) -> bool {
    stage.groups.iter().all(|group| group.wait_until_whole(PATIENCE).is_ok())
}
