//! Runs many tests, each as a process of its own.

use std::path::PathBuf;
use std::process::Command;
use std::{env, thread};

use anyhow::{Context, bail};
use clap::{Args, Parser};
use parking_lot::Mutex;

use crate::options::{MEMORY_MAX, default_out};
use crate::report::{self, Report, Totals};
use crate::{Cli, suites, testbed};

const PLANTED_SEEDS: u64 = 3;

#[derive(Args)]
pub struct Batch {
    /// How many tests run at a time
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=64))]
    jobs: u32,
    /// End a test whose processes together hold more memory than this
    #[arg(long, value_name = "MIB", default_value_t = MEMORY_MAX)]
    memory_max: u64,
    /// Where the tests make their folders
    #[arg(long, value_name = "DIR", default_value_os_t = default_out())]
    out: PathBuf,
}

impl Batch {
    /// Runs the tests, and returns whether all have passed.
    pub fn run(&self, lines: impl IntoIterator<Item = String, IntoIter: Send>) -> bool {
        let totals = Mutex::new(Totals::default());
        self.in_parallel(lines, |line| {
            let Some(report) = self.run_one(&line).transpose() else { return };
            match &report {
                Ok(report) if report.has_passed() => println!("{}", report.headline()),
                Ok(report) => println!("\n{report}To run it again: make chaos ARGS=\"{line}\"\n"),
                Err(cause) => println!("FAILED {cause:#}"),
            }
            totals.lock().add(report);
        });
        print!("\n{}", totals.lock());
        totals.into_inner().has_passed()
    }

    /// Returns whether every bug was caught, and the same binary passes with none switched on.
    pub fn catch_planted_bugs(&self) -> bool {
        let all = Mutex::new(true);
        self.in_parallel(suites::PLANTED, |(bug, line, signs)| {
            let catches = |seed| {
                let report = self.run_one(&format!("{line} --seconds 20 --seed {seed} --plant {bug}"));
                let report = report.inspect_err(|cause| println!("FAILED {cause:#}")).ok()??;
                let (kind, finding) = report.anomalies.into_iter().find(|(kind, _)| signs.contains(kind))?;
                Some(format!("CAUGHT {bug} with seed {seed} as {kind} ({}): {}", finding.count, finding.summary))
            };
            let caught = (1..=PLANTED_SEEDS).find_map(catches);
            *all.lock() &= caught.is_some();
            println!("{}", caught.unwrap_or_else(|| format!("MISSED {bug}")));
        });
        let controls = suites::PLANTED.iter().map(|(_, line, _)| format!("{line} --seconds 20 --seed 0"));
        self.run(controls) && all.into_inner()
    }

    fn in_parallel<T>(&self, items: impl IntoIterator<Item = T, IntoIter: Send>, work: impl Fn(T) + Sync) {
        let items = Mutex::new(items.into_iter());
        let next = || items.lock().next();
        thread::scope(|scope| {
            (0..self.jobs).for_each(|_| _ = scope.spawn(|| std::iter::from_fn(next).for_each(&work)))
        });
    }

    /// `None` if it has no fault that can be had without root.
    fn run_one(&self, line: &str) -> anyhow::Result<Option<Report>> {
        let shared = [format!("--memory-max={}", self.memory_max).into(), "--out".into(), self.out.clone()];
        let arguments = Vec::from_iter(line.split(' ').map(Into::into).chain(shared));
        let test = Cli::try_parse_from([PathBuf::from("chaos")].iter().chain(&arguments))?.test;
        if !testbed::is_privileged()
            && env::var_os("CI").is_none()
            && test.nemesis.kinds.iter().all(|kind| kind.needs_root())
        {
            println!("LEFT OUT {}, since its faults need root", test.name());
            return Ok(None);
        }
        report::make_room(&test.folder())?;
        let output = Command::new(env::current_exe()?).args(arguments).output().context("cannot start a test")?;
        match Report::read(&test.folder()) {
            Ok(report) if report.has_passed() == output.status.success() => Ok(Some(report)),
            _ => bail!("{line}: the test has broken off: {}", String::from_utf8_lossy(&output.stderr).trim()),
        }
    }
}
