//! Faults of the applications' processes.

use std::sync::mpsc::channel;
use std::thread;
use std::time::Duration;

use rand::prelude::*;
use rustix::process::{Pid, Signal, kill_process};

use super::{ActiveFault, Target};
use crate::report::list;
use crate::testbed::{PATIENCE, within};
use crate::workload::{Host, TestContext, filler_offsets};

/// The other faults of an episode can take long, and the harness waits only so long for a driver's reply.
const PAUSE_MAX: Duration = Duration::from_secs(50);

/// One or two processes are down during the other faults, after a clean shutdown or a crash.
pub(super) fn restart<'a>(target: &mut Target<'a>) -> ActiveFault<'a> {
    stop(target, || true)
}

/// The same, but they stay down until retention has taken messages that they have not had.
pub(super) fn expire<'a>(target: &mut Target<'a>) -> ActiveFault<'a> {
    let (context, group) = (target.context, target.group);
    stop(target, move || {
        let mut end = None;
        let has_expired = || filler_offsets(group).is_some_and(|held| held.start > *end.get_or_insert(held.end));
        context.with_filler(|| within(PATIENCE, has_expired))
    })
}

/// Stops some consumers. The heal calls `before_start`, which returns whether the fault took effect, and starts them
/// again.
fn stop<'a>(target: &mut Target<'a>, before_start: impl FnOnce() -> bool + 'a) -> ActiveFault<'a> {
    let (context, is_clean, mut hosts) = (target.context, target.rng.random(), some_hosts(target));
    hosts.retain(|host| host.stop(context, is_clean));
    let detail = format!("{} {}", if is_clean { "shut down" } else { "killed" }, names(&hosts));
    let heal = move || {
        // Some stock clients refuse to start without a broker.
        let took_effect = is_whole(context) && before_start();
        if is_whole(context) {
            context.start_hosts(&hosts);
        }
        took_effect && !hosts.is_empty()
    };
    ActiveFault::new(&[], heal).with_detail(detail)
}

pub(super) fn pause<'a>(target: &mut Target<'a>) -> ActiveFault<'a> {
    let mut hosts = some_hosts(target);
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
    ActiveFault::new(&[], heal).with_detail(names(&hosts))
}

fn some_hosts<'a>(target: &mut Target<'a>) -> Vec<&'a Host> {
    let mut hosts = Vec::from_iter(&target.context.applications.hosts);
    hosts.shuffle(&mut target.rng);
    hosts.truncate(target.rng.random_range(1..=2));
    hosts
}

fn names(hosts: &[&Host]) -> String {
    list(hosts.iter().map(|host| host.name))
}

fn is_whole(context: &TestContext<'_>) -> bool {
    context.groups.iter().all(|group| group.wait_until_whole(PATIENCE).is_ok())
}
