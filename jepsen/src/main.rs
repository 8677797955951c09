//! Runs real clusters under faults, and checks what their clients saw. `jepsen/README.md` is the manual.

mod application;
mod batch;
mod check;
mod client;
mod fault;
mod history;
mod names;
mod nemesis;
mod options;
mod report;
mod run;
mod spelling;
mod suites;
mod testbed;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::{Parser, Subcommand};

use self::batch::Batch;
use self::options::{Test, default_out};
use self::report::Totals;

/// Runs a cluster of FERRYMQ_BIN under faults, and fails on any anomaly
#[derive(Parser)]
#[command(name = "chaos", args_conflicts_with_subcommands = true)]
struct Cli {
    #[command(subcommand)]
    suite: Option<Suite>,
    #[command(flatten)]
    test: Test,
}

#[derive(Subcommand)]
enum Suite {
    /// Run a short test of every workload
    Smoke(Batch),
    /// Run the long scenarios, and then combinations of workload, client, cluster and faults
    Matrix {
        /// How many combinations; each has a minute of faults
        #[arg(long, default_value_t = 120)]
        minutes: u64,
        /// The seed of the first test; the others count on from it
        #[arg(long, default_value_t = 1)]
        seed: u64,
        #[arg(long)]
        no_scenarios: bool,
        #[command(flatten)]
        batch: Batch,
    },
    /// Run the application workload, with one seed after another
    Applications {
        /// For how long new tests begin; each takes about four minutes
        #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..=10_000))]
        minutes: u64,
        /// The seed of the first test; the others count on from it
        #[arg(long, default_value_t = 1)]
        seed: u64,
        #[command(flatten)]
        batch: Batch,
    },
    /// Show that the tests catch the bugs in a binary that was built with planted ones
    Planted(Batch),
    /// Add up the reports of earlier tests
    Totals {
        #[arg(value_name = "DIR", default_value_os_t = default_out())]
        out: PathBuf,
    },
}

fn main() -> anyhow::Result<ExitCode> {
    let Cli { suite, test } = Cli::parse();
    let has_passed = match suite {
        None => {
            let report = run::run(&test)?;
            println!("{report}The report, plot, history and logs are in {}", test.folder().display());
            report.has_passed()
        }
        Some(Suite::Smoke(batch)) => batch.run(suites::smoke()),
        Some(Suite::Matrix { minutes, seed, no_scenarios, batch }) => {
            batch.run(suites::matrix(minutes, seed, !no_scenarios))
        }
        Some(Suite::Applications { minutes, seed, batch }) => {
            let end = Instant::now() + Duration::from_mins(minutes);
            batch.run((seed..).take_while(|_| Instant::now() < end).map(suites::applications))
        }
        Some(Suite::Planted(batch)) => batch.catch_planted_bugs(),
        Some(Suite::Totals { out }) => {
            let totals = Totals::read(&out)?;
            print!("{totals}");
            totals.has_passed()
        }
    };
    Ok(if has_passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
