//! One test, from the start of its nodes to its report.

use std::path::Path;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::ensure;

use crate::bed::{self, Group};
use crate::check::{self, Anomaly, Kind, Terms};
use crate::history::{Event, Recorder};
use crate::nemesis::{self, Fault, Nemesis, PATIENCE};
use crate::options::{Test, Workload};
use crate::report::{self, Report};
use crate::workload::{self, ATTEMPTS_MAX, Stage};

const DRAIN_POLL_PAUSE: Duration = Duration::from_millis(500);

pub fn run(test: &Test) -> anyhow::Result<Report> {
    ensure!(
        !test.client.is_stock() || matches!(test.workload, Workload::Queue | Workload::Timers | Workload::Transactions),
        "the Java clients run only the queue, timers and transactions workloads"
    );
    let (kinds, left_out): (Vec<_>, Vec<_>) =
        test.nemesis.kinds.iter().partition(|kind| bed::is_root() || !kind.needs_root());
    let (folder, list) = (test.folder(), report::list(&left_out));
    ensure!(!kinds.is_empty(), "these faults need root: {list}");
    ensure!(left_out.is_empty() || env::var_os("CI").is_none(), "CI is set, and these faults need root: {list}");
    // Each test has a mount of its own there.
    let jail = bed::is_root().then(|| bed::enter(&folder.with_file_name(".scratch"))).transpose()?;
    _ = fs::remove_dir_all(&folder);

    let groups = bed::start(test, &kinds, jail.as_ref(), &folder.join("logs"));
    let recorder = Recorder::start();
    let (faults, mut anomalies) = exercise(test, &kinds, &groups, &recorder);
    let ops = recorder.ops();
    anomalies.extend(check::history(&ops, &faults, terms(test, &kinds)));
    anomalies.extend(check::effort(test, &ops, &faults));
    anomalies.extend(groups.iter().flat_map(Group::crashes).map(|crash| Anomaly::new(Kind::Crash, crash)));
    tidy_up(&groups, &folder, anomalies.is_empty());
    let report = Report::new(test, &ops, faults, left_out, &anomalies, &groups);
    report.write(&ops, &folder)?;
    Ok(report)
}

fn terms(test: &Test, kinds: &[nemesis::Kind]) -> Terms {
    Terms {
        deduplicates: test.workload == Workload::Dedup,
        delivers: test.client.is_stock(),
        leases: matches!(test.workload, Workload::Leases | Workload::Ordered),
        attempts_max: (test.workload == Workload::Leases).then_some(ATTEMPTS_MAX),
        has_wrong_clocks: kinds.contains(&nemesis::Kind::Clock),
    }
}

/// Returns the anomalies that are not in the history.
fn exercise(test: &Test, kinds: &[nemesis::Kind], groups: &[Group], recorder: &Recorder) -> (Vec<Fault>, Vec<Anomaly>) {
    let (stage, mut nemesis) = (Stage::set_up(test, groups, recorder), Nemesis::new(test, kinds, groups, recorder));
    let mut anomalies = Vec::new();
    let recovered = thread::scope(|scope| {
        let running = stage.start(scope);
        let terms_before = Vec::from_iter(groups.iter().map(Group::term));
        nemesis.run()?;
        running.drain();
        drain(recorder, terms(test, kinds));
        for (group, before) in groups.iter().zip(terms_before) {
            let (name, rise) = (group.cluster.group(), group.term().saturating_sub(before));
            if test.elections_max.is_some_and(|max| rise > max) {
                anomalies.push(Anomaly::new(Kind::TooManyElections, format_args!("{name}'s term rose by {rise}")));
            }
        }
        Ok(())
    });
    let compared = recovered.and_then(|()| workload::read_everything(&stage, PATIENCE)).and_then(|()| {
        groups.iter().try_for_each(|group| {
            anomalies.extend(check::replicas(group.cluster.group(), &group.inspect_at_rest(PATIENCE)?));
            Ok(())
        })
    });
    anomalies.extend(compared.err().map(|cause| Anomaly::new(Kind::NoRecovery, cause)));
    (nemesis.faults, anomalies)
}

/// Waits until the consumers have had all that they are owed, and every timer is due: a recalled one could still fire.
fn drain(recorder: &Recorder, terms: Terms) {
    let deadline = Instant::now() + PATIENCE;
    while Instant::now() < deadline {
        // Also the time for a send that has just been recorded to show up here.
        sleep(DRAIN_POLL_PAUSE);
        let (ops, now) = (recorder.ops(), recorder.now());
        let is_pending = |event: &Event| matches!(*event, Event::Send { kind: crate::history::Kind::Timer { due }, .. } if due > now);
        let found = check::history(&ops, &[], terms);
        // A message that is in flight is read before its send is recorded.
        let is_broken = found.iter().any(|it| !it.kind.may_pass() && it.kind != Kind::GarbageRead);
        if is_broken || found.is_empty() && !ops.iter().any(|op| is_pending(&op.event)) {
            return;
        }
    }
}

fn tidy_up(groups: &[Group], folder: &Path, has_passed: bool) {
    for group in groups {
        match has_passed {
            true => group.nodes().into_iter().for_each(|node| _ = fs::remove_dir_all(group.cluster.data_dir(node))),
            false => group.keep_data(folder),
        }
    }
}
