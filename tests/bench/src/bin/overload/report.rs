//! One phase as a row of a Markdown table, and its verdict.

use std::fmt;
use std::time::Duration;

use crate::ledger::Counts;
use crate::phase::Phase;
use crate::watch::QuietSends;

const RESIDENT_MIB_MAX: u64 = 512;

pub struct Report {
    pub phase: Phase,
    pub counts: Counts,
    pub peaks_mib: Vec<u64>,
    /// The group's term before and after the phase.
    pub terms: [u64; 2],
    pub quiet: QuietSends,
}

impl Report {
    pub const HEADING: &str = "\
        | Phase | Offered | Held back | Acknowledged | Busy | Unknown | Refused but stored | Connections closed \
        | Peak MiB by node | Term | Quiet sends failed | Median quiet send | Slowest |\n\
        |---|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|";

    pub fn remarks(&self) -> impl Iterator<Item = String> {
        self.counts.remarks.iter().map(|(remark, count)| format!("{count} times: {remark}"))
    }

    pub fn faults(&self) -> Vec<String> {
        let Counts { refused_but_stored: stored, acknowledged_but_missing: missing, .. } = self.counts;
        let (peak, [before, after]) = (self.peaks_mib.iter().copied().max().unwrap_or(0), self.terms);
        let faults = [
            (peak > RESIDENT_MIB_MAX).then(|| format!("a node took {peak} MiB, and may take {RESIDENT_MIB_MAX}")),
            (before != after).then(|| format!("the term went from {before} to {after}")),
            (stored > 0).then(|| format!("{stored} refused messages are stored")),
            (missing > 0).then(|| format!("{missing} acknowledged messages are missing")),
        ];
        faults.into_iter().flatten().collect()
    }
}

impl fmt::Display for Report {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { phase, terms: [before, after], quiet: QuietSends { failed, times }, .. } = self;
        let Counts { offered, written, acknowledged, busy, dropped, refused_but_stored, .. } = self.counts;
        let (held_back, unknown) = (offered - written, written - acknowledged - busy);
        let peaks = Vec::from_iter(self.peaks_mib.iter().map(u64::to_string)).join(", ");
        let [median, slowest] =
            [times.get(times.len() / 2), times.last()].map(|time| time.map_or(0, Duration::as_millis));
        write!(
            formatter,
            "| {phase} | {offered} | {held_back} | {acknowledged} | {busy} | {unknown} | {refused_but_stored} \
             | {dropped} | {peaks} | {before} to {after} | {failed} of {} | {median} ms | {slowest} ms |",
            times.len()
        )
    }
}
