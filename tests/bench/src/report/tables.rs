//! The measurements, each from its median round.

use clap::ValueEnum;

use super::Results;
use crate::generator::Latency;
use crate::systems::System;
use crate::trials::Trials;
use crate::workload::Workload;

const COLUMNS: &str =
    "Messages/s (range) | p50, ms | p99, ms | p99.9, ms | CPU, µs | MiB |\n|---|---|--:|--:|--:|--:|--:|--:|\n";

pub fn sends(results: &Results) -> String {
    let row = |&system: &System| {
        Some(format!("| {system} | {} | {}", system.durability(), cells(results, system, Workload::Sends)?))
    };
    format!("| System | When a send is answered | {COLUMNS}")
        + &String::from_iter(System::value_variants().iter().filter_map(row))
}

pub fn workloads(results: &Results) -> String {
    let mut table = format!("| Workload | System | {COLUMNS}");
    for &workload in Workload::value_variants().iter().filter(|it| ![Workload::Sends, Workload::Pause].contains(it)) {
        for system in [System::Ferrymq, System::dledger_for(workload)] {
            table.extend(cells(results, system, workload).map(|cells| format!("| {workload} | {system} | {cells}")));
        }
    }
    if let Some(rate) = results.median(System::Ferrymq, Workload::Backlog).and_then(|it| it.cold_reads_per_second) {
        table += &format!("\nThe cold read took {rate:.0} messages a second.\n");
    }
    if let Some(Trials { burst_released_per_second: rate, beside_burst_p99_ms: p99, .. }) = results.trials {
        table +=
            &format!("\nA burst of timers was read at {rate:.0} a second; sends beside it had a p99 of {p99:.0} ms.\n");
    }
    table
}

fn cells(results: &Results, system: System, workload: Workload) -> Option<String> {
    let median = results.median(system, workload)?;
    let rates = Vec::from_iter(results.rounds(system, workload).iter().map(|it| it.messages_per_second));
    let [least, most] = [f64::min, f64::max].map(|pick| rates.iter().copied().fold(rates[0], pick));
    let (rate, Latency { p50, p99, p999 }) = (median.messages_per_second, median.latency_ms);
    let (cpu, memory) = (median.cpu_us_per_message, median.anonymous_mib);
    Some(format!("{rate:.0} ({least:.0} to {most:.0}) | {p50:.1} | {p99:.1} | {p999:.1} | {cpu:.1} | {memory:.0} |\n"))
}
