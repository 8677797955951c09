//! One run of `bench consume`: reads a backlog, and commits nothing.

use std::cell::Cell;
use std::fmt;

use anyhow::{Context, ensure};
use ferrymq_wire::request::GET_MIN_OFFSET;
use indicatif::HumanCount;
use serde::Serialize;
use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::cluster;
use super::options::Consume;
use super::puller::{Cursor, pull_all};
use super::report::{mebibytes, rounded};

#[derive(Debug, Serialize)]
pub struct Report {
    pub messages_per_second: f64,
    /// The rate of body bytes, without headers.
    pub mebibytes_per_second: f64,
    pub messages: u64,
    pub measured_seconds: f64,
    pub reached_the_end: bool,
    pub parameters: Consume,
}

pub async fn run(options: &Consume, interrupt: &CancellationToken) -> anyhow::Result<Report> {
    let topics = [options.common.topic.clone()];
    let prepare = async {
        let mut cursors = Vec::new();
        for target in cluster::targets(&options.common).await? {
            let client = target.connect().await?;
            cursors.extend(Cursor::all(&client, &topics, options.queues, GET_MIN_OFFSET).await?);
        }
        anyhow::Ok(cursors)
    };
    let cursors = interrupt.run_until_cancelled(prepare).await.context("interrupted before reading")??;

    let (start, messages, len) = (Instant::now(), Cell::new(0), Cell::new(0));
    let reading = pull_all(cursors, false, |record| {
        messages.update(|count| count + 1);
        len.update(|len| len + record.body.len() as u64);
    });
    let ended =
        interrupt.run_until_cancelled(timeout(options.seconds, reading)).await.and_then(Result::ok).transpose()?;
    let (messages, seconds) = (messages.get(), start.elapsed().as_secs_f64());
    ensure!(messages > 0, "the topic {} has no messages; fill it with `ferrymq bench produce`", topics[0]);
    Ok(Report {
        messages_per_second: rounded(messages as f64 / seconds),
        mebibytes_per_second: mebibytes(len.get() as f64 / seconds),
        messages,
        measured_seconds: rounded(seconds),
        reached_the_end: ended.is_some(),
        parameters: options.clone(),
    })
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rate = HumanCount(self.messages_per_second.round() as u64);
        let ending = if self.reached_the_end { ", to the end" } else { "" };
        writeln!(out, "Topic          {}, {} queues", self.parameters.common.topic, self.parameters.queues)?;
        writeln!(out, "Throughput     {rate} messages/s, {:.1} MiB/s", self.mebibytes_per_second)?;
        write!(out, "Read           {} in {:.1} s{ending}", HumanCount(self.messages), self.measured_seconds)
    }
}
