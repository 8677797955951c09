//! Lists of tests, each written as its command line.

use crate::check::Kind;

/// It waits out the stock clients' rounds, so it starts first and runs beside the others.
const APPLICATION_SMOKE: &str = "--workload application --nemesis grow,shrink,recreate,seek,restore,restart-consumers,pause-consumers,kill-one --seconds 20 --faults 8";

/// Every other workload, client and shape of cluster.
const SMOKE: [&str; 15] = [
    "--workload queue --nemesis kill,partition",
    "--workload timers --nemesis power,clock,pause",
    "--workload transactions --nemesis kill-all,member,transfer",
    "--workload leases --nemesis power,isolate,loss,kill-one",
    "--workload ordered --nemesis bit-flip,truncate,wipe --nodes 5",
    "--workload offsets --nemesis partition,pause --groups 2",
    "--workload locks --nemesis full-disk,failing-sync,hanging-sync,halves",
    "--workload dedup --nemesis last-copy,rolling-restart",
    "--workload timers --nemesis left-behind,kill-one",
    "--workload queue --nemesis slow,kill-one",
    "--workload timers --nemesis shared-jump,all-full,odd-setting --faults 3",
    "--workload transactions --nemesis long-stop,odd-setting --faults 2",
    "--workload queue --nemesis kill-one,isolate --client java4",
    "--workload timers --nemesis kill-one,power-one --client java5",
    "--workload transactions --nemesis kill-one,transfer --client java-grpc",
];

/// Long and single faults, after failures that RocketMQ's users have reported.
const SCENARIOS: [&str; 5] = [
    // A leader is cut off with a producer and a consumer.
    "--workload queue --nemesis isolate --hold 60 --seconds 30 --pause-max 10",
    // One broken link. The longer timeout keeps a busy machine from causing elections of its own.
    "--workload queue --nemesis link --hold 120 --seconds 30 --pause-max 10 --elections-max 1 --set election_timeout=400ms",
    // Power fails everywhere, over and over.
    "--workload queue --nemesis power-all --hold 0 --faults 100",
    "--workload offsets --nemesis power-all --hold 0 --faults 100",
    "--workload timers --nemesis power-all --hold 0 --faults 100",
];

// The lengths of these three have no common divisor, so that going round them gives every combination.
const WORKLOADS: [&str; 17] = [
    "queue",
    "timers --client java4",
    "ordered",
    "transactions --client java5",
    "offsets",
    "queue --client java-grpc",
    "locks",
    "transactions --client java4",
    "timers",
    "queue --client java5",
    "transactions",
    "timers --client java-grpc",
    "leases",
    "queue --client java4",
    "dedup",
    "timers --client java5",
    "transactions --client java-grpc",
];
const SHAPES: [&str; 5] = ["--nodes 3", "--nodes 5", "--nodes 3", "--groups 2", "--nodes 3"];
/// Wrong clocks loosen the checks of timers and leases, so not every test has them.
const FAULTS: [&str; 3] = [
    "all",
    "all",
    "kill,pause,left-behind,partition,loss,slow,power,disk,member,transfer,rolling-restart,shared-jump,all-full,odd-setting",
];

/// The operator's actions alone, with the faults that move clients between nodes, and with all.
const APPLICATION_FAULTS: [&str; 3] = ["operator", "operator,kill,pause,isolate,transfer,rolling-restart", "all"];

pub fn smoke() -> impl Iterator<Item = String> {
    [APPLICATION_SMOKE.to_owned()].into_iter().chain(SMOKE.map(|line| format!("{line} --seconds 15")))
}

/// The seed also picks the faults and the number of groups.
pub fn applications(seed: u64) -> String {
    let (faults, groups) = (APPLICATION_FAULTS[(seed % 3) as usize], 1 + seed % 2);
    format!("--workload application --groups {groups} --nemesis {faults} --seconds 90 --faults 12 --seed {seed}")
}

/// The scenarios, and then a test for each minute. A test's seed says which combination it is.
pub fn matrix(minutes: u64, first_seed: u64, with_scenarios: bool) -> Vec<String> {
    let scenarios = SCENARIOS.iter().filter(|_| with_scenarios).map(|line| format!("{line} --seed {first_seed}"));
    let combinations = (first_seed..).take(minutes as usize).map(|seed| {
        let pick = |choices: &[&'static str]| choices[(seed % choices.len() as u64) as usize];
        format!("--workload {} {} --nemesis {} --seed {seed}", pick(&WORKLOADS), pick(&SHAPES), pick(&FAULTS))
    });
    scenarios.chain(combinations).collect()
}

/// Each bug, the test that should catch it, and the anomalies that count as catching it.
pub const PLANTED: [(&str, &str, &[Kind]); 5] = [
    ("ack-before-sync", "--workload queue --nemesis power-all", &[Kind::LostWrite, Kind::InconsistentOffset]),
    ("ack-before-majority", "--workload queue --nemesis isolate", &[Kind::LostWrite, Kind::MinorityWrite]),
    ("query-without-barrier", "--workload offsets --nemesis partition", &[Kind::OffsetWentBack]),
    ("timer-released-twice", "--workload timers --nemesis kill,isolate,transfer", &[Kind::TimerFiredTwice]),
    ("wiped-node-votes", "--workload queue --nemesis last-copy", &[Kind::LostWrite, Kind::InconsistentOffset]),
];
