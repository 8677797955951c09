//! The result of a run, as text and as JSON.

use std::fmt;
use std::time::Duration;

use anyhow::bail;
use indicatif::HumanCount;
use serde::Serialize;

use super::options::{Header, Produce};
use super::tally::Tally;
use crate::address::Address;

#[derive(Debug, Serialize)]
pub struct Report {
    pub messages_per_second: f64,
    /// Of bodies alone.
    pub mebibytes_per_second: f64,
    pub acknowledged: u64,
    pub failed: u64,
    pub first_failure: Option<String>,
    pub reconnects: u64,
    pub longest_pause_ms: f64,
    /// Of the acknowledged sends.
    pub latency_ms: Latency,
    pub measured_seconds: f64,
    pub interrupted: bool,
    /// Where the run began sending.
    pub brokers: Vec<Address>,
    pub parameters: Produce,
}

#[derive(Debug, Serialize)]
pub struct Latency {
    pub p50: f64,
    pub p90: f64,
    pub p99: f64,
    pub p999: f64,
    pub max: f64,
}

impl Report {
    /// Fails if nothing was acknowledged: a rate of zero must not pass for a measurement.
    pub fn new(tally: Tally, options: &Produce, brokers: Vec<Address>, interrupted: bool) -> anyhow::Result<Self> {
        let acknowledged = tally.acknowledged();
        if acknowledged == 0 {
            match (tally.first_failure, tally.last_connect_error) {
                (Some(cause), _) => {
                    bail!("nothing was acknowledged; {} sends failed, the first at {cause}", tally.failed)
                }
                _ if interrupted => bail!("interrupted before anything was measured"),
                (None, Some(cause)) => bail!("nothing was acknowledged: {cause}"),
                (None, None) => bail!("nothing was acknowledged after the warm-up; raise --seconds"),
            }
        }
        let measured_seconds = tally.measured().as_secs_f64();
        let rate = acknowledged as f64 / measured_seconds;
        let percentile = |quantile| {
            milliseconds(Duration::from_micros(tally.latencies_us.value_at_quantile(quantile)).min(tally.latency_max))
        };
        Ok(Self {
            messages_per_second: rounded(rate),
            mebibytes_per_second: rounded(rate * f64::from(options.size) / f64::from(1 << 20)),
            acknowledged,
            failed: tally.failed,
            reconnects: tally.reconnects,
            longest_pause_ms: milliseconds(tally.longest_pause()),
            latency_ms: Latency {
                p50: percentile(0.5),
                p90: percentile(0.9),
                p99: percentile(0.99),
                p999: percentile(0.999),
                max: milliseconds(tally.latency_max),
            },
            first_failure: tally.first_failure,
            measured_seconds: rounded(measured_seconds),
            interrupted,
            brokers,
            parameters: options.clone(),
        })
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Produce { topic, queues, size, in_flight, header, .. } = &self.parameters;
        let Latency { p50, p90, p99, p999, max } = self.latency_ms;
        let brokers = self.brokers.iter().map(Address::to_string).collect::<Vec<_>>().join(", ");
        let header = if *header == Header::Json { "JSON" } else { "binary" };
        let rate = HumanCount(self.messages_per_second.round() as u64);
        let ending = if self.interrupted { " (interrupted)" } else { "" };

        writeln!(out, "Topic          {topic}, {queues} queues on {brokers}")?;
        writeln!(out, "Load           {size} bytes a message, {in_flight} in flight, {header} headers")?;
        writeln!(out, "Throughput     {rate} messages/s, {:.1} MiB/s", self.mebibytes_per_second)?;
        writeln!(out, "Latency (ms)   p50 {p50:.2}  p90 {p90:.2}  p99 {p99:.2}  p99.9 {p999:.2}  max {max:.2}")?;
        writeln!(out, "Longest pause  {:.1} ms", self.longest_pause_ms)?;
        writeln!(out, "Acknowledged   {} in {:.1} s{ending}", HumanCount(self.acknowledged), self.measured_seconds)?;
        write!(out, "Failed         {}", HumanCount(self.failed))?;
        if let Some(cause) = &self.first_failure {
            write!(out, ", the first at {cause}")?;
        }
        if self.reconnects > 0 {
            write!(out, "\nReconnects     {}", self.reconnects)?;
        }
        Ok(())
    }
}

fn milliseconds(duration: Duration) -> f64 {
    duration.as_micros() as f64 / 1000.0
}

fn rounded(value: f64) -> f64 {
    (value * 1000.0).round() / 1000.0
}
