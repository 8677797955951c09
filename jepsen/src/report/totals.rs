//! The sum of many tests.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::{self, Display};
use std::fs;
use std::path::Path;

use anyhow::{Context, ensure};
use clap::ValueEnum;

use super::{Counts, Report, list};
use crate::fault::Kind;

#[derive(Default)]
pub struct Totals {
    reports: Vec<Report>,
    /// The tests that left no report.
    broken: Vec<String>,
}

impl Totals {
    /// Adds up all the tests whose folders are in `out`.
    pub fn read(out: &Path) -> anyhow::Result<Self> {
        let mut totals = Self::default();
        for entry in fs::read_dir(out).with_context(|| format!("cannot read {}", out.display()))? {
            let folder = entry?.path();
            if folder.join("logs").is_dir() {
                totals.add(Report::read(&folder));
            }
        }
        ensure!(!totals.reports.is_empty(), "there are no reports in {}", out.display());
        Ok(totals)
    }

    pub fn add(&mut self, report: anyhow::Result<Report>) {
        match report {
            Ok(report) => self.reports.push(report),
            Err(cause) => self.broken.push(format!("{cause:#}")),
        }
    }

    pub fn has_passed(&self) -> bool {
        self.broken.is_empty() && self.reports.iter().all(Report::has_passed)
    }
}

impl Display for Totals {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut faults = BTreeMap::from_iter(Kind::value_variants().iter().map(|&kind| (kind, 0)));
        let effective = self.reports.iter().flat_map(|report| &report.faults).filter(|fault| fault.took_effect);
        effective.for_each(|fault| *faults.entry(fault.kind).or_default() += 1);
        faults.iter().try_for_each(|(kind, count)| writeln!(out, "{kind:16}{count:6}"))?;
        let sum = |part: fn(&Counts) -> usize| -> usize {
            self.reports.iter().flat_map(|report| report.operations.values()).map(part).sum()
        };
        let minutes = self.reports.iter().map(|report| report.seconds).sum::<f64>() / 60.0;
        let snapshots: usize = self.reports.iter().map(|report| report.snapshots_installed).sum();
        let (count, ok, failed, unknown) =
            (faults.values().sum::<usize>(), sum(|it| it.ok), sum(|it| it.failed), sum(|it| it.unknown));
        writeln!(out, "\n{minutes:.1} minutes under {count} faults that took effect; {snapshots} snapshots installed")?;
        writeln!(out, "{ok} operations succeeded, {failed} failed, and {unknown} had an unknown outcome")?;
        let binaries = BTreeSet::from_iter(self.reports.iter().map(|report| &report.binary));
        writeln!(out, "Digests of the binaries: {}", list(binaries))?;
        let remarkable = self.reports.iter().filter(|report| !report.has_passed() || !report.left_out.is_empty());
        remarkable.map(Report::headline).try_for_each(|line| writeln!(out, "{line}"))?;
        self.broken.iter().try_for_each(|cause| writeln!(out, "FAILED: {cause}"))?;
        let passed = self.reports.iter().filter(|report| report.has_passed()).count();
        writeln!(out, "{passed} of {} tests passed", self.reports.len() + self.broken.len())
    }
}
