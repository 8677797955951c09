//! One workload on one system.

use std::fmt;

use anyhow::{Context, ensure};
use serde::Serialize;

use crate::generator::Latency;
use crate::systems::{Servers, System};
use crate::usage::Sampler;
use crate::workload::{Pace, Workload};

#[derive(Clone, Serialize)]
pub struct Measurement {
    pub system: System,
    pub workload: Workload,
    pub messages_per_second: f64,
    /// The latency of delivery if the rate is fixed or the messages are timers, and otherwise that of sends.
    pub latency_ms: Latency,
    pub longest_pause_ms: Option<f64>,
    /// The processor time of all the servers, without the load generator.
    pub cpu_us_per_message: f64,
    /// The peak memory of the largest server. Mapped files are left out, since RocketMQ maps its whole log.
    pub anonymous_mib: f64,
    pub cold_reads_per_second: Option<f64>,
    pub failed: u64,
}

impl Measurement {
    pub fn take(system: System, servers: &mut dyn Servers, workload: Workload, pace: Pace) -> anyhow::Result<Self> {
        servers.prepare(workload)?;
        let sampler = Sampler::start(servers.pids());
        let outcome = servers.generate(workload, pace);
        let (samples, outcome) = (sampler.finish(), outcome?);
        ensure!(
            outcome.failed == 0 || workload == Workload::Pause,
            "{} sends failed, the first with: {}",
            outcome.failed,
            outcome.first_failure.unwrap_or_default()
        );

        let span = if workload.counts_reads() { outcome.reading.context("nothing was read")? } else { outcome.sending };
        let usage = samples.between(span.started_unix_ms, span.started_unix_ms + (span.measured_seconds * 1e3) as u64);
        let cpu_seconds: f64 = usage.iter().map(|it| it.cpu_seconds).sum();
        Ok(Self {
            system,
            workload,
            messages_per_second: span.messages_per_second,
            latency_ms: span.latency_ms.or(outcome.sending.latency_ms).context("the report has no latencies")?,
            longest_pause_ms: outcome.longest_pause_ms,
            cpu_us_per_message: 1e6 * cpu_seconds / (span.messages_per_second * span.measured_seconds),
            anonymous_mib: usage.iter().map(|it| it.anonymous_mib).fold(0.0, f64::max),
            cold_reads_per_second: outcome.cold_reads_per_second,
            failed: outcome.failed,
        })
    }

    /// Returns the figure that the workload is there to show.
    pub fn figure(&self) -> f64 {
        match self.workload {
            Workload::Latency => self.latency_ms.p99,
            Workload::Pause => self.longest_pause_ms.unwrap_or(f64::NAN),
            _ => self.messages_per_second,
        }
    }
}

impl fmt::Display for Measurement {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { messages_per_second, latency_ms, cpu_us_per_message, anonymous_mib, .. } = self;
        write!(out, "{messages_per_second:.0}/s, p99 {:.1} ms, ", latency_ms.p99)?;
        write!(out, "{cpu_us_per_message:.1} us of CPU, {anonymous_mib:.0} MiB")
    }
}
