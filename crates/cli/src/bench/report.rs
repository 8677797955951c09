//! The result of `bench produce`, as text and as JSON.

use std::fmt;
use std::time::Duration;

use anyhow::bail;
use indicatif::HumanCount;
use serde::Serialize;
use tokio::time::Instant;

use super::options::{Header, Produce, Read};
use super::run::Run;
use super::series::unix_millis;
use super::stats::Stats;
use crate::address::Address;

#[derive(Debug, Serialize)]
pub struct Report {
    pub messages_per_second: f64,
    /// The rate of body bytes, without headers.
    pub mebibytes_per_second: f64,
    pub acknowledged: u64,
    pub failed: u64,
    pub first_failure: Option<String>,
    pub reconnects: u64,
    pub longest_pause_ms: f64,
    /// The latency of the acknowledged sends.
    pub latency_ms: Latency,
    pub started_unix_ms: u64,
    pub measured_seconds: f64,
    /// The figures of the reader, which are present only if it has read every acknowledged message.
    pub reading: Option<Reading>,
    pub interrupted: bool,
    /// The brokers that the run began sending to.
    pub brokers: Vec<Address>,
    pub parameters: Produce,
}

/// The figures of reading the messages back. The time runs to the last message. It starts when the timers fell due, or
/// at the end of the warm-up with `--read during`, or else at the end of the sends.
#[derive(Debug, Serialize)]
pub struct Reading {
    pub messages_per_second: f64,
    pub duplicates: u64,
    /// The time from when a message was scheduled to leave, or fell due, until it was read.
    pub latency_ms: Option<Latency>,
    pub started_unix_ms: u64,
    pub measured_seconds: f64,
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
    pub fn new(run: Run<'_>, brokers: Vec<Address>, interrupted: bool) -> anyhow::Result<Self> {
        let (options, mut stats, read) = (run.options, run.sent.into_inner(), run.read.into_inner());
        stats.stop(Instant::now());
        if stats.acknowledged() == 0 {
            match (stats.first_failure, stats.last_connect_error) {
                (Some(cause), _) => {
                    bail!("nothing was acknowledged; {} sends failed, the first at {cause}", stats.failed)
                }
                _ if interrupted => bail!("interrupted before anything was measured"),
                (None, Some(cause)) => bail!("nothing was acknowledged: {cause}"),
                (None, None) => bail!("nothing was acknowledged after the warm-up; raise --seconds"),
            }
        }
        let is_timed = options.due_in.is_some() || (options.rate.is_some() && options.read == Read::During);
        let reading = (options.read != Read::Never && !interrupted).then(|| Reading {
            messages_per_second: rounded(read.rate()),
            duplicates: run.ledger.borrow().duplicates,
            latency_ms: is_timed.then(|| Latency::of(&read)),
            started_unix_ms: unix_millis(read.start),
            measured_seconds: rounded(read.measured().as_secs_f64()),
        });
        Ok(Self {
            messages_per_second: rounded(stats.rate()),
            mebibytes_per_second: mebibytes(stats.rate() * f64::from(options.size)),
            acknowledged: stats.acknowledged(),
            failed: stats.failed,
            reconnects: stats.reconnects,
            longest_pause_ms: milliseconds(stats.longest_pause()),
            latency_ms: Latency::of(&stats),
            started_unix_ms: unix_millis(stats.start),
            measured_seconds: rounded(stats.measured().as_secs_f64()),
            first_failure: stats.first_failure,
            reading,
            interrupted,
            brokers,
            parameters: options.clone(),
        })
    }
}

impl Latency {
    fn of(stats: &Stats) -> Self {
        let at = |quantile| {
            milliseconds(Duration::from_micros(stats.latencies_us.value_at_quantile(quantile)).min(stats.latency_max))
        };
        Self { p50: at(0.5), p90: at(0.9), p99: at(0.99), p999: at(0.999), max: milliseconds(stats.latency_max) }
    }
}

impl fmt::Display for Latency {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { p50, p90, p99, p999, max } = self;
        write!(out, "p50 {p50:.2}  p90 {p90:.2}  p99 {p99:.2}  p99.9 {p999:.2}  max {max:.2}")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Produce { common, queues, size, in_flight, header, grpc, .. } = &self.parameters;
        let brokers = self.brokers.iter().map(Address::to_string).collect::<Vec<_>>().join(", ");
        let protocol = match (grpc, header) {
            (Some(_), _) => "gRPC",
            (None, Header::Json) => "JSON headers",
            (None, Header::Binary) => "binary headers",
        };
        let rate = |rate: f64| HumanCount(rate.round() as u64);
        let ending = if self.interrupted { " (interrupted)" } else { "" };

        writeln!(out, "Topic          {}, {queues} queues on {brokers}", common.topic)?;
        writeln!(out, "Load           {size} bytes a message, {in_flight} in flight, {protocol}")?;
        let (messages, mebibytes) = (rate(self.messages_per_second), self.mebibytes_per_second);
        writeln!(out, "Throughput     {messages} messages/s, {mebibytes:.1} MiB/s")?;
        writeln!(out, "Latency (ms)   {}", self.latency_ms)?;
        writeln!(out, "Longest pause  {:.1} ms", self.longest_pause_ms)?;
        writeln!(out, "Acknowledged   {} in {:.1} s{ending}", HumanCount(self.acknowledged), self.measured_seconds)?;
        if let Some(Reading { messages_per_second, duplicates, latency_ms, .. }) = &self.reading {
            let messages = rate(*messages_per_second);
            writeln!(out, "Read back      all, at {messages} messages/s, with {duplicates} duplicates")?;
            latency_ms.iter().try_for_each(|latency| writeln!(out, "Delivery (ms)  {latency}"))?;
        }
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

pub fn mebibytes(bytes: f64) -> f64 {
    rounded(bytes / f64::from(1 << 20))
}

pub fn rounded(value: f64) -> f64 {
    (value * 1000.0).round() / 1000.0
}
