//! The results of a run, as JSON, tables and plots.

mod plot;
mod tables;
mod targets;

use std::path::Path;
use std::{fs, thread};

use serde::Serialize;

use crate::Options;
use crate::measurement::Measurement;
use crate::systems::System;
use crate::trials::Trials;
use crate::workload::Workload;

#[derive(Serialize)]
pub struct Results<'a> {
    processor: String,
    cores: usize,
    options: &'a Options,
    pub measurements: Vec<Measurement>,
    pub trials: Option<Trials>,
}

impl<'a> Results<'a> {
    pub fn new(options: &'a Options) -> anyhow::Result<Self> {
        let cpus = fs::read_to_string("/proc/cpuinfo")?;
        let processor = cpus.lines().find_map(|line| line.strip_prefix("model name")?.split(": ").nth(1));
        let (processor, cores) = (processor.unwrap_or("unknown").to_owned(), thread::available_parallelism()?.get());
        Ok(Self { processor, cores, options, measurements: Vec::new(), trials: None })
    }

    /// Writes the results into `folder`, and returns the tables.
    pub fn write(&self, folder: &Path) -> anyhow::Result<String> {
        let tables = [targets::table(self), tables::sends(self), tables::workloads(self)].join("\n");
        fs::write(folder.join("results.json"), serde_json::to_string_pretty(self)?)?;
        fs::write(folder.join("results.md"), &tables)?;
        plot::sends(self, &folder.join("sends.svg"))?;
        plot::workloads(self, &folder.join("workloads.svg"))?;
        Ok(tables)
    }

    /// Returns the rounds from the lowest figure to the highest.
    fn rounds(&self, system: System, workload: Workload) -> Vec<&Measurement> {
        let mut rounds =
            Vec::from_iter(self.measurements.iter().filter(|it| (it.system, it.workload) == (system, workload)));
        rounds.sort_by(|a, b| a.figure().total_cmp(&b.figure()));
        rounds
    }

    /// Returns the median round. With an even number of rounds, that is the higher of the two in the middle.
    fn median(&self, system: System, workload: Workload) -> Option<&Measurement> {
        let rounds = self.rounds(system, workload);
        rounds.get(rounds.len() / 2).copied()
    }
}
