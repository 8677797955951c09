//! Runs a whole group on one thread, over a simulated network, clock and disk, under faults that follow from a seed.

mod campaign;
mod checks;
mod clients;
mod disk;
mod history;
mod host;
mod net;
mod node;
mod os;
mod schedule;
mod setup;
mod trace;
mod world;

use std::ops::Range;
use std::process::{ExitCode, exit};
use std::time::Duration;

use clap::Parser;
use tracing_subscriber::filter::Targets;

use crate::setup::Sabotage;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const STACK_LEN: usize = 32 << 20;
/// The longest run in real time, since a deadlock would stop the simulated clock too.
const RUN_TIMEOUT: Duration = Duration::from_secs(120);

/// Simulates a FerryMQ group under faults, once for each seed.
#[derive(Parser)]
struct Arguments {
    /// One seed, or FIRST..END
    #[arg(long, default_value = "0..1000", value_parser = parse_seeds)]
    seeds: Range<u64>,
    /// How many seeds run at once [default: the number of cores]
    #[arg(long)]
    jobs: Option<std::num::NonZeroUsize>,
    /// Print the faults and the nodes' logs; a filter such as `info,openraft=debug` shows more
    #[arg(long, num_args = 0..=1, default_missing_value = "info,openraft=off", value_name = "FILTER")]
    trace: Option<String>,
    /// Break a rule on purpose, to see the checks fail
    #[arg(long)]
    sabotage: Option<Sabotage>,
    /// Runs this seed here, in an empty directory
    #[arg(long, hide = true)]
    child: Option<u64>,
}

fn parse_seeds(text: &str) -> Result<Range<u64>, String> {
    let number = |text: &str| text.parse::<u64>().map_err(|error| error.to_string());
    let seeds = match text.split_once("..") {
        Some((first, end)) => number(first)?..number(end)?,
        None => number(text)?..number(text)?.saturating_add(1),
    };
    if seeds.is_empty() { Err("there is no seed in that range".to_owned()) } else { Ok(seeds) }
}

fn main() -> ExitCode {
    let Arguments { seeds, jobs, trace, sabotage, child } = Arguments::parse();
    let Some(seed) = child else {
        return campaign::run(seeds, jobs.or(std::thread::available_parallelism().ok()).map_or(1, usize::from));
    };
    std::panic::set_hook(Box::new(|panic| end(Err(format!("panic: {panic}")))));
    trace.into_iter().for_each(|filter| trace::print(filter.parse::<Targets>().expect("the filter is valid")));
    let run = std::thread::Builder::new().stack_size(STACK_LEN).spawn(move || end(schedule::run(seed, sabotage)));
    let _run = run.expect("a thread starts");
    std::thread::sleep(RUN_TIMEOUT);
    end(Err("hang: the run has stopped moving".to_owned()))
}

fn end(verdict: checks::Verdict) -> ! {
    print!("{}", campaign::Report { verdict, digest: trace::digest(), counts: trace::counts() });
    exit(0)
}
