//! `ferrymq bench`: load generators. They use only RocketMQ's two protocols, so they measure any RocketMQ alike.
//!
//! A run fails unless it has measured something, and unless it can read back every message that was acknowledged.

mod cluster;
mod consume;
mod grpc;
mod ledger;
mod options;
mod pipeline;
mod produce;

mod puller;
mod remoting;
mod report;
mod run;
mod sender;
mod series;
mod stats;
mod template;
#[cfg(test)]
mod tests;

use std::fmt::Display;

use serde::Serialize;
use tokio_util::sync::CancellationToken;

use self::options::{Consume, Produce};
use crate::output::{self, escape};

/// The producer group, the consumer group and the client id of the generators.
const CLIENT_GROUP: &str = "ferrymq-bench";

pub const EXAMPLES: &str = "\
It does not speak TLS, so it cannot measure a node whose tls.mode is enforced.

Examples:
  ferrymq bench produce --server 127.0.0.1 --topic load --size 1024 --seconds 10
  ferrymq bench consume --server 127.0.0.1 --topic load";

#[derive(Debug, clap::Subcommand)]
pub enum Bench {
    /// Measure the rate and latency of sends, and read them back, against FerryMQ or RocketMQ
    #[command(after_help = "It does not speak TLS. With --access-key it signs every send, which slows the generator.

Examples:
  ferrymq bench produce --server mq-1 --access-key admin --secret-key-file admin.secret
  ferrymq bench produce --server 127.0.0.1 --size 1024 --in-flight 1024 --seconds 10
  ferrymq bench produce --rate 5000 --read during             # latency from end to end
  ferrymq bench produce --grpc 127.0.0.1:8081 --read during   # send, receive and ack
  ferrymq bench produce --messages 100000 --due-in 15         # timers that fall due together")]
    Produce(Box<Produce>),
    /// Measure the rate at which a topic's backlog is read, from its start
    #[command(after_help = "It does not speak TLS.

Example:
  ferrymq bench consume --server 127.0.0.1 --topic orders --seconds 10")]
    Consume(Box<Consume>),
}

pub async fn run(bench: Bench) -> anyhow::Result<()> {
    let interrupt = CancellationToken::new();
    let interrupted = interrupt.clone();
    // Senders and connections take turns on one thread, so a round of answers is met by one write, and no message
    // costs a wake-up on another core, which the brokers under test may need.
    let mut running = tokio::task::spawn_blocking(move || {
        tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
            match bench {
                Bench::Produce(options) => render(produce::run(&options, &interrupted).await?, options.common.json),
                Bench::Consume(options) => render(consume::run(&options, &interrupted).await?, options.common.json),
            }
        })
    });
    let text = tokio::select! {
        text = &mut running => text,
        Ok(()) = tokio::signal::ctrl_c() => {
            interrupt.cancel();
            running.await
        }
    }??;
    output::print(text)
}

fn render(report: impl Serialize + Display, as_json: bool) -> anyhow::Result<String> {
    Ok(if as_json { escape::json(&serde_json::to_string(&report)?) } else { report.to_string() })
}
