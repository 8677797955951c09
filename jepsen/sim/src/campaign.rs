//! Runs each seed in a process of its own, since tokio and futures seed their generators from counters of the process.

use std::fmt;
use std::io;
use std::ops::Range;
use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;

use parking_lot::Mutex;

use crate::checks::Verdict;
use crate::trace::Counts;

/// RocksDB syncs its files, which costs nothing here.
const MEMORY_DIR: &str = "/dev/shm";
const PROGRESS_SEEDS: u64 = 1000;

/// What a seed's process prints.
pub struct Report {
    pub verdict: Verdict,
    pub digest: u64,
    pub counts: Counts,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}\n{}", self.verdict.as_ref().err().map_or("ok", |it| it).replace('\n', " "), self.digest)?;
        self.counts.iter().try_for_each(|(what, count)| writeln!(f, "{count} {what}"))
    }
}

impl Report {
    fn parse(text: &str) -> Option<Self> {
        let mut lines = text.lines();
        let verdict = lines.next().map(|line| if line == "ok" { Ok(()) } else { Err(line.to_owned()) })?;
        let digest = lines.next()?.parse().ok()?;
        let count =
            |line: &str| line.split_once(' ').and_then(|(count, what)| Some((what.into(), count.parse().ok()?)));
        Some(Self { verdict, digest, counts: lines.map(count).collect::<Option<_>>()? })
    }

    fn of(seed: u64) -> io::Result<Self> {
        let scratch = tempfile::tempdir_in(MEMORY_DIR).or_else(|_| tempfile::tempdir())?;
        let mut command = Command::new(std::env::current_exe()?);
        command.args(std::env::args_os().skip(1)).arg(format!("--child={seed}"));
        // A run is too short to make up for clearing huge pages.
        command.env("MIMALLOC_ALLOW_THP", "0");
        let output = command.current_dir(&scratch).stderr(Stdio::inherit()).output()?;
        Self::parse(&String::from_utf8_lossy(&output.stdout))
            .ok_or_else(|| io::Error::other(format!("its process has ended with {}", output.status)))
    }
}

#[derive(Default)]
struct Totals {
    runs: u64,
    failed: Vec<u64>,
    /// The sum of the runs' digests.
    digest: u64,
    counts: Counts,
}

impl Totals {
    fn add(&mut self, seed: u64, report: io::Result<Report>) {
        let verdict = report.map_err(|error| format!("no report: {error}")).and_then(|report| {
            self.digest = self.digest.wrapping_add(report.digest);
            report.counts.into_iter().for_each(|(what, count)| *self.counts.entry(what).or_default() += count);
            report.verdict
        });
        if let Err(anomaly) = verdict {
            println!("seed {seed}: {anomaly}");
            self.failed.push(seed);
        }
        self.runs += 1;
        if self.runs.is_multiple_of(PROGRESS_SEEDS) {
            eprintln!("{} seeds have run, and {} have failed", self.runs, self.failed.len());
        }
    }
}

pub fn run(seeds: Range<u64>, jobs: usize) -> ExitCode {
    let (seeds, totals, start) = (Mutex::new(seeds), Mutex::new(Totals::default()), Instant::now());
    let work = || {
        for seed in std::iter::from_fn(|| seeds.lock().next()) {
            let report = Report::of(seed);
            totals.lock().add(seed, report);
        }
    };
    std::thread::scope(|scope| (0..jobs).for_each(|_| _ = scope.spawn(work)));

    let Totals { runs, failed, digest, counts } = totals.into_inner();
    counts.iter().for_each(|(what, count)| println!("{count:>10}  {what}"));
    println!("digest {digest:016x}");
    println!("{} of {runs} seeds have passed, in {} s", runs - failed.len() as u64, start.elapsed().as_secs());
    let Some(first) = failed.iter().min() else { return ExitCode::SUCCESS };
    println!("to replay one: make sim ARGS=\"--seeds {first} --trace\"");
    ExitCode::FAILURE
}
