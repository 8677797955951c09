//! One test, from the start of its nodes to its report.

use std::path::Path;
use std::thread::{self, sleep};
use std::time::Duration;
use std::{env, fs};

use anyhow::ensure;

use crate::check::{self, Anomaly, Guarantees, Kind};
use crate::fault::{self, Fault};
use crate::history::Kind::Timer;
use crate::history::{Event, Micros, Op, Recorder, SECOND};
use crate::nemesis::Nemesis;
use crate::options::{Test, Workload};
use crate::report::{self, Report};
use crate::testbed::{self, Group, PATIENCE, within};
use crate::workload::{self, ATTEMPTS_MAX, TestContext};

const DRAIN_POLL_PAUSE: Duration = Duration::from_millis(400);
const AFTER_HEAL: Duration = Duration::from_secs(10);
const IN_FLIGHT_MAX: Micros = 15 * SECOND;

pub fn run(test: &Test) -> anyhow::Result<Report> {
    ensure!(
        !test.client.is_stock() || matches!(test.workload, Workload::Queue | Workload::Timers | Workload::Transactions),
        "the Java clients run only the queue, timers and transactions workloads"
    );
    let suits = |kind: &&fault::Kind| match kind {
        fault::Kind::AddGroup if test.groups == 1 => false,
        // These clients go by the true time, and cannot know that four days are said to have passed.
        fault::Kind::LongStop => {
            !matches!(test.workload, Workload::Timers | Workload::Locks | Workload::Dedup | Workload::Application)
        }
        _ => test.workload == Workload::Application || !kind.is_about_applications(),
    };
    ensure!(
        test.nemesis.kinds.iter().any(|kind| suits(&kind)),
        "the operator's actions need --workload application, add-group also needs --groups 2, and long-stop a workload \
         other than timers, locks, dedup and application"
    );
    let (kinds, left_out): (Vec<_>, Vec<_>) =
        test.nemesis.kinds.iter().filter(suits).partition(|kind| testbed::is_privileged() || !kind.needs_root());
    let (folder, list) = (test.folder(), report::list(&left_out));
    ensure!(!kinds.is_empty(), "these faults need root: {list}");
    ensure!(left_out.is_empty() || env::var_os("CI").is_none(), "CI is set, and these faults need root: {list}");
    // Each test has a mount of its own there.
    let namespaces =
        testbed::is_privileged().then(|| testbed::enter(&folder.with_file_name(".scratch"))).transpose()?;
    report::make_room(&folder)?;
    testbed::cap_memory(test.memory_max);

    let groups = testbed::start(test, &kinds, namespaces.as_ref(), &folder.join("logs"));
    let recorder = Recorder::start();
    let (faults, mut anomalies) = exercise(test, &kinds, &groups, &recorder);
    let ops = recorder.ops();
    anomalies.extend(match test.workload {
        Workload::Application => [check::applications(&ops), check::cluster(&ops, &faults)].concat(),
        _ => check::history(&ops, &faults, guarantees(test, &kinds)),
    });
    anomalies.extend(check::pauses(test, &ops));
    anomalies.extend(check::effort(test, &ops, &faults));
    anomalies.extend(groups.iter().flat_map(Group::crashes).map(|crash| Anomaly::new(Kind::Crash, crash)));
    tidy_up(&groups, &folder, anomalies.is_empty());
    let report = Report::new(test, &ops, faults, left_out, &anomalies, &groups);
    report.write(&ops, &folder)?;
    Ok(report)
}

fn guarantees(test: &Test, kinds: &[fault::Kind]) -> Guarantees {
    Guarantees {
        deduplicates: test.workload == Workload::Dedup,
        delivers: test.client.is_stock(),
        leases: matches!(test.workload, Workload::Leases | Workload::Ordered),
        attempts_max: (test.workload == Workload::Leases).then_some(ATTEMPTS_MAX),
        has_wrong_clocks: kinds.contains(&fault::Kind::Clock) || kinds.contains(&fault::Kind::LongStop),
    }
}

/// Returns the anomalies that are not in the history.
fn exercise(test: &Test, kinds: &[fault::Kind], groups: &[Group], recorder: &Recorder) -> (Vec<Fault>, Vec<Anomaly>) {
    let context = TestContext::set_up(test, groups, recorder);
    let (mut nemesis, mut anomalies) = (Nemesis::new(&context, kinds), Vec::new());
    let recovered = thread::scope(|scope| {
        let running = context.start(scope)?;
        let terms_before = Vec::from_iter(groups.iter().map(Group::term));
        nemesis.run()?;
        if let Some(max) = test.elections_max {
            sleep(AFTER_HEAL);
            let terms = groups.iter().zip(terms_before).zip(&nemesis.terms_at_heal);
            anomalies.extend(
                terms.filter_map(|((group, first), &at_heal)| check::elections(max, [first, at_heal, group.term()])),
            );
        }
        running.drain();
        if test.workload == Workload::Application {
            return context.settle();
        }
        let has_drained = drain(groups, recorder, guarantees(test, kinds));
        has_drained.then_some(()).ok_or("messages, timers or transactions are left after the drain".to_owned())
    });
    // Their commits would keep the replicas from coming to rest.
    context.applications.hosts.iter().for_each(|host| _ = host.stop(&context, false));
    let compared = recovered.and_then(|()| workload::read_everything(&context, PATIENCE)).and_then(|()| {
        groups.iter().try_for_each(|group| {
            anomalies.extend(check::replicas(group.cluster.group(), &group.inspect_at_rest(PATIENCE)?));
            Ok(())
        })
    });
    anomalies.extend(compared.err().map(|cause| Anomaly::new(Kind::NoRecovery, cause)));
    (nemesis.faults, anomalies)
}

/// Waits until the consumers have had all that they are owed, every timer is due, since a recalled one could still
/// fire, and every transaction is decided. An anomaly that is there to stay ends the wait.
fn drain(groups: &[Group], recorder: &Recorder, guarantees: Guarantees) -> bool {
    within(PATIENCE, || {
        sleep(DRAIN_POLL_PAUSE);
        let (now, ops) = (recorder.now(), recorder.ops());
        let found = check::history(&ops, &[], guarantees);
        // An operation is recorded when it ends, so one that is in flight may yet explain what is recent.
        let stays = |it: &Anomaly| !it.kind.may_pass() && it.evidence.iter().all(|op| op.end + IN_FLIGHT_MAX < now);
        let is_pending = |op: &Op| matches!(op.event, Event::Send { kind: Timer { due }, .. } if due > now);
        found.iter().any(stays)
            || found.is_empty() && !ops.iter().any(is_pending) && groups.iter().all(Group::has_nothing_pending)
    })
}

fn tidy_up(groups: &[Group], folder: &Path, has_passed: bool) {
    for group in groups {
        match has_passed {
            true => group.nodes().into_iter().for_each(|node| _ = fs::remove_dir_all(group.cluster.data_dir(node))),
            false => group.keep_data(folder),
        }
    }
}
