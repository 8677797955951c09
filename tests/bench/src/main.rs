//! `make bench`: runs FerryMQ and its peers in turn, and writes the tables, plots and JSON of `docs/performance.md`.

mod generator;
mod measurement;
mod report;
mod systems;
mod trials;
mod usage;
mod workload;

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::ensure;
use clap::{Parser, ValueEnum, value_parser};
use ferrymq_tests::Sandbox;
use serde::Serialize;

use crate::measurement::Measurement;
use crate::report::Results;
use crate::systems::System;
use crate::workload::{Pace, Workload};

/// The rate of the workload that has a fixed one, in a run without DLedger.
const RATE_DEFAULT: u32 = 5000;

#[derive(Parser, Serialize)]
struct Options {
    /// How often each system is started from empty disks; the figures are medians
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(..=99))]
    rounds: u32,

    /// How long each workload is measured
    #[arg(long, default_value_t = 6, value_parser = value_parser!(u32).range(1..=600))]
    seconds: u32,

    #[arg(long, value_delimiter = ',', default_values = names::<System>())]
    systems: Vec<System>,

    #[arg(long, value_delimiter = ',', default_values = names::<Workload>())]
    workloads: Vec<Workload>,

    /// Leave out the measurements of memory and start-up, which write 40 GB
    #[arg(long)]
    no_trials: bool,

    /// Where the results go
    #[arg(long, default_value = "target/bench")]
    #[serde(skip)]
    out: PathBuf,
}

fn main() -> anyhow::Result<()> {
    let options = Options::parse();
    ensure!(is_isolated()?, "the peers listen on every interface; run `make bench`, which gives them only loopback");
    fs::create_dir_all(&options.out)?;

    let mut results = Results::new(&options)?;
    let (mut rate, mut broken) = (RATE_DEFAULT, 0);
    for round in 1..=options.rounds {
        let phase = (f64::from(round) - 0.5) / f64::from(options.rounds);
        for &system in System::value_variants().iter().filter(|system| options.systems.contains(system)) {
            let workloads = Vec::from_iter(system.workloads().iter().filter(|it| options.workloads.contains(it)));
            if workloads.is_empty() {
                continue;
            }
            let mut servers = system.start(Arc::new(Sandbox::new()));
            let (warmup, seconds) = (system.warmup_seconds(), options.seconds);
            // The first load also warms what all workloads share.
            servers.generate(Workload::WarmUp, Pace::unmeasured(5 * warmup))?;
            for &workload in workloads {
                let pace = Pace { warmup, seconds, rate, phase };
                match Measurement::take(system, &mut *servers, workload, pace) {
                    Ok(measurement) => {
                        eprintln!("round {round}: {system}: {workload}: {measurement}");
                        if (system, workload) == (System::Dledger, Workload::Sends) {
                            rate = (measurement.messages_per_second / 2.0) as u32;
                        }
                        results.measurements.push(measurement);
                    }
                    Err(error) => {
                        eprintln!("round {round}: {system}: {workload}: NO RESULT: {error:#}");
                        broken += 1;
                    }
                }
            }
            results.write(&options.out)?;
        }
    }
    if !options.no_trials {
        results.trials = Some(trials::run()?);
    }
    println!("{}", results.write(&options.out)?);
    ensure!(broken == 0, "{broken} measurements gave no result");
    Ok(())
}

fn names<T: ValueEnum>() -> Vec<clap::builder::OsStr> {
    let values = T::value_variants().iter().filter_map(T::to_possible_value);
    values.map(|value| (&*value.get_name().to_owned().leak()).into()).collect()
}

fn is_isolated() -> anyhow::Result<bool> {
    // Some kernels give every namespace tunnel devices, which are down and so have no route.
    Ok(fs::read_to_string("/proc/self/net/route")?.lines().count() <= 1)
}
