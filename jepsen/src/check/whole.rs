//! Checks of a test as a whole.

use serde_json::Value;

use super::{Anomaly, Findings, Kind};
use crate::fault::{self, Fault};
use crate::history::{Event, Micros, Op, Protocol, SECOND, seconds};
use crate::options::{Client, Test, Workload};

/// The lowest rate of each kind of operation that a workload is about. A healthy run has tens a second.
const SUCCESSES_PER_SECOND_MIN: f64 = 0.5;

/// A node that is cut off with a minority acknowledges no write that began after the cut.
pub(super) fn check_minorities(ops: &[Op], faults: &[Fault], found: &mut Findings) {
    let cuts = faults.iter().filter(|fault| matches!(fault.kind, fault::Kind::Isolate | fault::Kind::Halves));
    for cut in cuts {
        let is_inside = |op: &&Op| op.group == cut.group && op.node.is_some_and(|node| cut.nodes.contains(&node));
        let during = ops.iter().filter(is_inside).filter(|op| cut.start < op.start && op.end < cut.end);
        for op in during.filter(|op| op.is_ok() && op.event.is_write()) {
            found.add(
                Kind::MinorityWrite,
                format!("a write succeeded while nodes {:?} were cut off", cut.nodes),
                &[op],
            );
        }
    }
}

/// A test that has done too little proves nothing.
pub fn effort(test: &Test, ops: &[Op], faults: &[Fault]) -> Vec<Anomaly> {
    let needed: &[&str] = match test.workload {
        _ if test.client.is_stock() => &["send", "read", "deliver"],
        Workload::Queue | Workload::Dedup => &["send", "read"],
        Workload::Timers => &["send", "read", "recall"],
        Workload::Transactions => &["send", "read", "decide"],
        Workload::Leases | Workload::Ordered => &["send", "read", "receive", "ack"],
        Workload::Offsets => &["commit", "query"],
        Workload::Locks => &["lock", "unlock"],
        Workload::Application => &[],
    };
    let counts = |op: &&Op| match &op.event {
        Event::Read { messages, .. } => !messages.is_empty(),
        Event::Receive { leases, .. } => !leases.is_empty(),
        Event::Lock { granted, .. } => *granted,
        _ => op.is_ok(),
    };
    let (least, mut found) = ((test.seconds as f64 * SUCCESSES_PER_SECOND_MIN).ceil() as usize, Vec::new());
    if test.workload == Workload::Application {
        found.extend(super::applications::effort(ops));
    }
    for name in needed {
        let good = Vec::from_iter(ops.iter().filter(|op| op.event.name() == *name).filter(counts));
        let mut need = |least: usize, whose: String, is_theirs: &dyn Fn(&Op) -> bool| {
            let count = good.iter().filter(|op| is_theirs(op)).count();
            if count < least {
                let summary = format!("{name} succeeded {count} times {whose}, not {least}");
                found.push(Anomaly::new(Kind::TooFewOperations, summary));
            }
        };
        for group in 0..test.groups as usize {
            // Stock clients choose their groups themselves.
            need(least, format!("in group {group}"), &|op| op.group == group || op.protocol == Protocol::Stock);
        }
        if test.client == Client::Both && !good.iter().any(|op| op.event.is_remoting_only()) {
            for protocol in [Protocol::Remoting, Protocol::Grpc] {
                need(least.div_ceil(4), format!("by {protocol:?}"), &|op| op.protocol == protocol);
            }
        }
    }
    let (count, least) = (faults.iter().filter(|fault| fault.took_effect).count(), test.faults.max(1));
    if count < least {
        found.push(Anomaly::new(Kind::NoFault, format_args!("{count} faults took effect, not {least}")));
    }
    found
}

/// The longest time in which no write to a group succeeded, and when it began.
pub fn longest_pause(ops: &[Op], group: usize) -> Option<(Micros, Micros)> {
    let writes = ops.iter().filter(|op| op.group == group && op.event.is_write());
    // A pause that never ends lasts until the last attempt.
    let last = writes.clone().map(|op| op.end).max();
    let mut times = Vec::from_iter(writes.filter(|op| op.is_ok()).map(|op| op.end).chain(last));
    times.sort_unstable();
    times.array_windows().map(|[from, to]| (to - from, *from)).max()
}

pub fn pauses(test: &Test, ops: &[Op]) -> Vec<Anomaly> {
    let pauses = (0..test.groups as usize).filter_map(|group| longest_pause(ops, group));
    let long = pauses.filter(|(pause, _)| test.pause_max.is_some_and(|max| *pause > max * SECOND));
    let summary =
        |(pause, from)| format!("no write succeeded for {:.1} s, from {:.1} s on", seconds(pause), seconds(from));
    long.map(|pause| Anomaly::new(Kind::LongPause, summary(pause))).collect()
}

/// Takes a group's term at the start, just before the last heal, and well after it.
pub fn elections(max: u64, [first, at_heal, last]: [u64; 3]) -> Option<Anomaly> {
    let summary = format!("the term went from {first} to {at_heal} under the faults, and to {last} after the heal");
    (last > first + max || last > at_heal).then(|| Anomaly::new(Kind::TooManyElections, summary))
}

/// Takes what `ferrymq inspect` says of replicas that have applied the same entries. Its digest covers every key and
/// value of the state.
pub fn replicas(group: &str, inspections: &[Value]) -> Vec<Anomaly> {
    let differs = |(found, node): (&Value, usize)| {
        let (first, own) = (&inspections[0]["index"], &found["index"]);
        let summary = if found["damage"].as_array().is_none_or(|damage| !damage.is_empty()) {
            format!("node {node} of {group} is still damaged: {}", found["damage"])
        } else if !own["digest"].is_string() || own != first {
            format!("in {group}, node 1 has the state {first}, and node {node} has {own}")
        } else {
            return None;
        };
        Some(Anomaly::new(Kind::ReplicasDiffer, summary))
    };
    inspections.iter().zip(1..).filter_map(differs).collect()
}
