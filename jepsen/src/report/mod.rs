//! The report of a test, as text, as JSON and as a plot.

mod plot;
mod totals;

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Context;
use ferrymq_model::digest;
use ferrymq_tests::programs;
use serde::{Deserialize, Serialize};

pub use self::totals::Totals;
use crate::check::{self, Anomaly};
use crate::fault::{self, Fault};
use crate::history::{Micros, Op, Status, seconds};
use crate::options::Test;
use crate::testbed::Group;

const FILE: &str = "report.json";
const SNAPSHOT_SIGN: &str = "installing a snapshot";

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub name: String,
    /// A digest of the file that was tested.
    pub binary: String,
    /// The time from the first fault to the last heal.
    pub seconds: f64,
    pub operations: BTreeMap<String, Counts>,
    pub faults: Vec<Fault>,
    /// The faults that were left out because they need root.
    pub left_out: Vec<fault::Kind>,
    /// The count of snapshot installs, from the nodes' logs.
    pub snapshots_installed: usize,
    /// The longest time in which no client's write to some group succeeded, and when it began.
    pub longest_pause: (Micros, Micros),
    pub anomalies: BTreeMap<check::Kind, Finding>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    pub ok: usize,
    pub failed: usize,
    pub unknown: usize,
}

/// The anomalies of one kind, with the one that takes the least to show.
#[derive(Debug, Serialize, Deserialize)]
pub struct Finding {
    pub count: usize,
    pub summary: String,
    pub evidence: Vec<serde_json::Value>,
}

impl Report {
    pub fn new(
        test: &Test,
        ops: &[Op],
        mut faults: Vec<Fault>,
        left_out: Vec<fault::Kind>,
        anomalies: &[Anomaly],
        groups: &[Group],
    ) -> Self {
        let mut operations = BTreeMap::<_, Counts>::new();
        for op in ops {
            let counts = operations.entry(op.event.name().to_owned()).or_default();
            *match op.status {
                Status::Ok => &mut counts.ok,
                Status::Failed(_) => &mut counts.failed,
                Status::Unknown(_) => &mut counts.unknown,
            } += 1;
        }
        faults.sort_by_key(|fault| fault.begun);
        let first = faults.first().map_or(0, |fault| fault.begun);
        let logs = groups.iter().flat_map(|group| group.nodes().into_iter().map(|node| group.cluster.log(node)));
        Self {
            name: test.name(),
            binary: binary_digest(),
            seconds: seconds(faults.iter().map(|fault| fault.end - first).max().unwrap_or(0)),
            operations,
            faults,
            left_out,
            snapshots_installed: logs.map(|log| log.matches(SNAPSHOT_SIGN).count()).sum(),
            longest_pause: (0..groups.len())
                .filter_map(|group| check::longest_pause(ops, group))
                .max()
                .unwrap_or_default(),
            anomalies: findings(anomalies),
        }
    }

    pub fn has_passed(&self) -> bool {
        self.anomalies.is_empty()
    }

    pub fn write(&self, ops: &[Op], folder: &Path) -> anyhow::Result<()> {
        let mut history = BufWriter::new(File::create(folder.join("history.jsonl"))?);
        ops.iter().try_for_each(|op| anyhow::Ok(writeln!(history, "{}", serde_json::to_string(op)?)?))?;
        history.flush()?;
        plot::draw(self, ops, &folder.join("plot.svg"))?;
        fs::write(folder.join("report.txt"), self.to_string())?;
        Ok(fs::write(folder.join(FILE), serde_json::to_vec_pretty(self)?)?)
    }

    pub fn read(folder: &Path) -> anyhow::Result<Self> {
        let bytes = fs::read(folder.join(FILE)).with_context(|| format!("no report in {}", folder.display()))?;
        Ok(serde_json::from_slice(&bytes)?)
    }

    pub fn headline(&self) -> String {
        let verdict = if self.has_passed() { "PASSED" } else { "FAILED" };
        let faults = self.faults.iter().filter(|fault| fault.took_effect).count();
        let ok: usize = self.operations.values().map(|counts| counts.ok).sum();
        let mut line = format!("{verdict} {}: {:.0} s, {faults} faults, {ok} operations", self.name, self.seconds);
        if !self.has_passed() {
            line += &format!("; found {}", list(self.anomalies.keys()));
        }
        if !self.left_out.is_empty() {
            line += &format!("; LEFT OUT, since they need root: {}", list(&self.left_out));
        }
        line
    }
}

impl Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(out, "{:>7} {:>7}  {:16}{:7}{:17}detail", "from", "to", "fault", "group", "nodes")?;
        for Fault { kind, group, nodes, detail, begun, end, took_effect, .. } in &self.faults {
            let (from, to, nodes) = (seconds(*begun), seconds(*end), format!("{nodes:?}"));
            let doubt = if *took_effect { "" } else { " (no effect seen)" };
            writeln!(out, "{from:7.2} {to:7.2}  {kind:16}{group:<7}{nodes:17}{}", format!("{detail}{doubt}").trim())?;
        }
        writeln!(out, "\n{:10}{:>10}{:>10}{:>10}", "operation", "succeeded", "failed", "unknown")?;
        for (name, Counts { ok, failed, unknown }) in &self.operations {
            writeln!(out, "{name:10}{ok:10}{failed:10}{unknown:10}")?;
        }
        let (pause, from) = self.longest_pause;
        writeln!(out, "\nLongest pause in writes: {:.2} s, from {:.2} s on", seconds(pause), seconds(from))?;
        writeln!(out, "Snapshots installed: {}", self.snapshots_installed)?;
        for (kind, Finding { count, summary, evidence }) in &self.anomalies {
            writeln!(out, "\n{kind} ({count}): {summary}")?;
            evidence.iter().try_for_each(|op| writeln!(out, "  {op}"))?;
        }
        writeln!(out, "\n{}", self.headline())
    }
}

/// Removes what an earlier test of that name has left, unless it has failed. That is kept, and counts in the totals.
pub fn make_room(folder: &Path) -> anyhow::Result<()> {
    match Report::read(folder) {
        Ok(report) if !report.has_passed() => {
            Ok(fs::rename(folder, folder.with_added_extension(format!("failed-{}", ferrymq_tests::now_ms())))?)
        }
        _ if folder.exists() => Ok(fs::remove_dir_all(folder)?),
        _ => Ok(()),
    }
}

fn binary_digest() -> String {
    let binary = fs::read(programs::ferrymq(Path::new("/")).get_program()).expect("cannot read the binary");
    format!("{:016x}", digest::chain(0, &binary) as u64)
}

pub fn list(items: impl IntoIterator<Item: Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}

fn findings(anomalies: &[Anomaly]) -> BTreeMap<check::Kind, Finding> {
    let mut sorted = Vec::from_iter(anomalies);
    sorted.sort_by_key(|it| (it.evidence.len(), it.evidence.iter().map(|op| op.end).max()));
    let mut findings = BTreeMap::new();
    for Anomaly { kind, summary, evidence } in sorted {
        let first = || {
            let evidence = evidence.iter().map(|op| serde_json::json!(op)).collect();
            Finding { count: 0, summary: summary.clone(), evidence }
        };
        findings.entry(*kind).or_insert_with(first).count += 1;
    }
    findings
}
