//! What the project aims at, and whether this run has reached it.

use super::Results;
use crate::systems::System::{self, Dledger, DledgerTimers, Ferrymq, FerrymqBalanced, NatsDebian, NatsNewest};
use crate::workload::Workload::{self, *};

#[derive(Clone, Copy)]
enum Bound {
    AtLeast(f64),
    AtMost(f64),
}

use Bound::{AtLeast, AtMost};

const AGAINST_PEERS: [(Workload, System, Bound); 13] = [
    (Sends, Dledger, AtLeast(5.0)),
    (Sends, NatsDebian, AtLeast(4.0)),
    (Sends, NatsNewest, AtLeast(2.0)),
    (JavaSends, Dledger, AtLeast(5.0)),
    (FewInFlight, Dledger, AtLeast(3.0)),
    (Small, Dledger, AtLeast(3.0)),
    (Batches, Dledger, AtLeast(3.0)),
    (Together, Dledger, AtLeast(3.0)),
    (Grpc, Dledger, AtLeast(3.0)),
    (Timers, DledgerTimers, AtLeast(5.0)),
    (Transactions, Dledger, AtLeast(5.0)),
    (Latency, Dledger, AtMost(0.33)),
    (Pause, Dledger, AtMost(0.1)),
];
const AGAINST_OWN_SENDS: [(Workload, Bound); 3] =
    [(Follower, AtLeast(0.7)), (Topics, AtLeast(0.8)), (Backlog, AtLeast(0.8))];

pub fn table(results: &Results) -> String {
    let figure = |system, workload| Some(results.median(system, workload)?.figure());
    let own = |workload| figure(if workload == Pause { FerrymqBalanced } else { Ferrymq }, workload);
    let mut table = "| Figure | Target | Measured | |\n|---|--:|--:|---|\n".to_owned();
    let mut add = |what: &str, measured: Option<f64>, bound: Bound, unit: &str| {
        let Some(measured) = measured else { return };
        let (sign, target, is_met) = match bound {
            AtLeast(target) => ("≥", target, measured >= target),
            AtMost(target) => ("≤", target, measured <= target),
        };
        let digits = match measured {
            ..0.1 => 3,
            ..10.0 => 2,
            _ => 0,
        };
        let verdict = if is_met { "Met" } else { "**Missed**" };
        table += &format!("| {what} | {sign} {target}{unit} | {measured:.digits$}{unit} | {verdict} |\n");
    };

    let ratio = |workload, base: Option<f64>| Some(own(workload)? / base?);
    for (workload, peer, bound) in AGAINST_PEERS {
        add(&format!("{}, against {peer}", name(workload)), ratio(workload, figure(peer, workload)), bound, "x");
    }
    add(&name(Pause), own(Pause), AtMost(500.0), " ms");
    for (workload, bound) in AGAINST_OWN_SENDS {
        add(&format!("{workload}, against plain sends"), ratio(workload, own(Sends)), bound, "x");
    }
    if let Some(trials) = &results.trials {
        for (what, measured, limit, unit) in [
            ("Memory of an idle node", trials.idle_resident_mib, 50.0, " MiB"),
            (
                "Memory at full load, to 10 million messages and a million timers",
                trials.loaded_resident_mib,
                256.0,
                " MiB",
            ),
            ("Ready after SIGKILL, with a million messages", trials.small_restart_seconds, 2.0, " s"),
            ("Ready after SIGKILL, with 11 million", trials.large_restart_seconds, 2.0, " s"),
            ("Ready after SIGKILL, with 10,000 queues as well", trials.many_queues_restart_seconds, 2.0, " s"),
            ("Share of a core that an idle node takes", trials.idle_cpu_percent, 2.0, "%"),
        ] {
            add(what, Some(measured), AtMost(limit), unit);
        }
    }
    table
}

fn name(workload: Workload) -> String {
    match workload {
        Latency => format!("{workload}, p99"),
        Pause => format!("{workload}, behind a group address"),
        _ => workload.to_string(),
    }
}
