//! `ferrymq bench`: load generators. They use only the remoting protocol, so they measure any RocketMQ alike.

mod cluster;
mod message;
mod options;
mod progress;
mod report;
mod sender;
mod tally;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::io::{self, Write};

use anyhow::Context;
use ferrymq_wire::Connection;
use futures::future::join_all;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::cluster::Target;
use self::message::Messages;
use self::options::Produce;
use self::report::Report;
use self::sender::Sender;
use self::tally::Tally;

#[derive(Debug, clap::Subcommand)]
pub enum Bench {
    /// Measure the rate and latency of sends, against FerryMQ or RocketMQ
    #[command(
        after_help = "Example:\n  ferrymq bench produce --server 127.0.0.1 --size 1024 --in-flight 1024 --seconds 10"
    )]
    Produce(Produce),
}

pub async fn run(bench: Bench) -> anyhow::Result<()> {
    let Bench::Produce(options) = bench;
    let interrupt = CancellationToken::new();
    let interrupted = interrupt.clone();
    // Senders and connections take turns on one thread, so a round of answers is met by one write, and no message
    // costs a wake-up on another core, which the brokers under test may need.
    let mut running = tokio::task::spawn_blocking(move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(produce(&options, &interrupted))
    });
    let report = tokio::select! {
        report = &mut running => report,
        Ok(()) = tokio::signal::ctrl_c() => {
            interrupt.cancel();
            running.await
        }
    }??;
    let text = if report.parameters.json { serde_json::to_string(&report)? } else { report.to_string() };
    writeln!(io::stdout(), "{text}").context("cannot print the result")
}

async fn produce(options: &Produce, interrupt: &CancellationToken) -> anyhow::Result<Report> {
    let prepared = interrupt.run_until_cancelled(prepare(options)).await.context("interrupted before sending")??;
    let brokers: Vec<_> = prepared.iter().map(|(target, ..)| target.address.clone()).collect();

    let tally = RefCell::new(Tally::new(Instant::now() + options.warmup, options.seconds));
    let senders = prepared.into_iter().enumerate().map(|(index, (target, connection, messages))| {
        let in_flight = (options.in_flight as usize + index) / brokers.len();
        Sender { options, target, messages, in_flight, tally: &tally }.run(connection)
    });
    let interrupted = tokio::select! {
        _ = join_all(senders) => false,
        () = interrupt.cancelled() => true,
        never = progress::show(&tally) => match never {},
    };
    let mut tally = tally.into_inner();
    tally.stop(Instant::now());
    Report::new(tally, options, brokers, interrupted)
}

/// Does all that should not be timed.
async fn prepare(options: &Produce) -> anyhow::Result<Vec<(Target, Connection, Messages)>> {
    let mut prepared = Vec::new();
    // A broker with no share of the sends in flight would have nothing to do.
    for target in cluster::targets(options).await?.into_iter().take(options.in_flight as usize) {
        let connection = target.connect(options).await?;
        target.create_topic(&connection, options).await?;
        let messages = Messages::new(options, target.name.as_deref());
        prepared.push((target, connection, messages));
    }
    Ok(prepared)
}
