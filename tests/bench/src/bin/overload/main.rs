//! `make overload`: misuses the leader of three nodes in several ways, and fails if the group does not hold.

mod crowd;
mod grpc;
mod ledger;
mod phase;
mod report;
mod senders;
mod stallers;
mod watch;

use std::time::Duration;

use anyhow::ensure;
use clap::{Parser, ValueEnum, value_parser};
use ferrymq_tests::Cluster;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::phase::{Phase, Plan};
use crate::report::Report;

/// The descriptors that a node needs for its files and peers, beside its clients' sockets.
const OTHER_FILES: u64 = 1000;

#[derive(Parser)]
struct Options {
    /// The phases to run; all of them unless given
    #[arg(value_delimiter = ',')]
    phases: Vec<Phase>,

    /// How long each phase lasts, once its connections are open
    #[arg(long, default_value_t = 15, value_parser = value_parser!(u64).range(1..=120))]
    seconds: u64,

    /// How many connections a crowd has
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u64).range(1..=25_000))]
    connections: u64,

    /// The sends a second to offer, instead of three times the measured capacity
    #[arg(long, value_parser = value_parser!(u64).range(1..=2_000_000))]
    rate: Option<u64>,

    /// A setting for the nodes
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<String>,
}

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    allow_files(options.connections + OTHER_FILES)?;
    let mut builder = Cluster::serve().without_group_address().set("segment_size", "64MiB");
    for setting in &options.set {
        let (key, value) = setting.split_once('=').unwrap_or((setting, ""));
        builder = builder.set(key, value);
    }
    let cluster = builder.start();

    let rate = options.rate.map_or_else(|| phase::capacity(&cluster).map(|capacity| 3 * capacity), Ok)?;
    let plan = Plan { rate, connections: options.connections as usize, length: Duration::from_secs(options.seconds) };
    println!("Offering {rate} sends of 1 KiB a second. A crowd has {} connections.\n", plan.connections);
    println!("{}", Report::HEADING);
    let (phases, mut faults) = (&options.phases, Vec::new());
    for &phase in if phases.is_empty() { Phase::value_variants() } else { phases } {
        let report = phase.run(&cluster, plan)?;
        println!("{report}");
        report.remarks().for_each(|remark| eprintln!("    {remark}"));
        faults.extend(report.faults().into_iter().map(|fault| format!("{phase}: {fault}")));
    }
    ensure!(faults.is_empty(), "the group has not held; KEEP_TEST_FILES=1 keeps its logs\n{}", faults.join("\n"));
    Ok(())
}

/// Raises the limit on open files, which the nodes inherit.
fn allow_files(count: u64) -> anyhow::Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    ensure!(maximum.is_none_or(|it| it >= count), "{count} open files are needed; raise `ulimit -Hn`");
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}
