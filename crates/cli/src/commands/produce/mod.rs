//! `ferrymq produce`: sends each line of standard input as a message.
//!
//! Lines are stored in order and sent at most once. After a failure, the error says from which line to go on.

mod input;
mod json_line;

use std::io::{self, IsTerminal};
use std::time::Duration;

use anyhow::{anyhow, bail};
use clap::Args;
use ferrymq_proto::admin as pb;
use serde::Serialize;
use tokio::signal::unix::{SignalKind, signal};
use tokio::time::sleep;
use tonic::Code;

use self::input::{Batches, Input, Line};
use self::json_line::parse_delay;
use crate::connection::{Api, Server, answer, is_refusal};
use crate::output::{Progress, counted, escape, note, print, time};

const BUSY_PAUSE: Duration = Duration::from_millis(500);

const EXAMPLES: &str = "\
It stores the lines in order, skips empty ones, waits for quotas, and stops at the first that fails.

Examples:
  echo hello | ferrymq produce orders
  ferrymq produce orders --tag paid --key o-7 --delay 10m < orders.txt
  ferrymq produce orders --json < orders.jsonl
  ferrymq consume orders --no-follow --json | ferrymq produce orders-copy";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Produce {
    topic: String,
    /// The tag of every message
    #[arg(long)]
    tag: Option<String>,
    /// A key to find the messages by; may be repeated
    #[arg(long = "key", value_name = "KEY")]
    keys: Vec<String>,
    /// A property of every message; may be repeated
    #[arg(long = "property", value_name = "NAME=VALUE", value_parser = parse_property)]
    properties: Vec<(String, String)>,
    /// Deliver the messages only after this long
    #[arg(long, value_name = "DURATION", value_parser = parse_delay)]
    delay: Option<u64>,
    /// The message group, whose messages stay in order
    #[arg(long, value_name = "NAME")]
    message_group: Option<String>,
    /// Store all messages in this queue
    #[arg(long, value_name = "NUMBER")]
    queue: Option<u32>,
    /// What a line is [default: json with --json or after `consume --json`, and otherwise text]
    #[arg(long, value_name = "FORM")]
    input: Option<Input>,
    /// Read JSON Lines, and print a receipt for each message as a line of JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    server: Server,
}

fn parse_property(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("expected NAME=VALUE, such as shop=east")?;
    Ok((name.to_owned(), value.to_owned()))
}

#[derive(Serialize)]
struct Receipt {
    line: u64,
    #[serde(flatten)]
    stored: pb::produced::Receipt,
}

struct Session {
    api: Api,
    /// The request that each batch is sent with, which itself holds no messages.
    request: pb::ProduceRequest,
    json: bool,
    count: u64,
    last: Option<Receipt>,
    has_waited: bool,
}

pub async fn run(arguments: Produce) -> anyhow::Result<()> {
    let Produce { topic, tag, keys, properties, delay, message_group, queue, input, json, server } = arguments;
    let (properties, delay_millis) = (properties.into_iter().collect(), delay.unwrap_or(0));
    let template = pb::Draft { tag, keys, properties, delay_millis, message_group, ..Default::default() };
    let request = pb::ProduceRequest { group: server.group(), topic, queue, drafts: Vec::new() };
    let mut session = Session { api: server.connect().await?, request, json, count: 0, last: None, has_waited: false };
    let batches = Batches::from_stdin(input.or(json.then_some(Input::Json)), template)?;
    let empty = session.store_all(batches).await.map_err(|cause| match &session.last {
        Some(Receipt { line, .. }) => {
            let stored = counted(session.count, "message");
            anyhow!("{cause:#}. Stored before that: {stored}, up to line {line}; go on from line {}", line + 1)
        }
        None => anyhow!("{cause:#}. Nothing was stored before that"),
    })?;
    if json { Ok(()) } else { print(session.summary(empty)) }
}

impl Session {
    /// Stores every batch, and returns the number of empty lines that were skipped.
    async fn store_all(&mut self, mut batches: Batches) -> anyhow::Result<u64> {
        // Progress would overwrite what is being typed, or the receipts.
        let is_typed = io::stdin().is_terminal();
        let progress = (!is_typed && !self.json).then(Progress::new);
        if is_typed {
            note("Type one message a line, and end with Ctrl-D.");
        }
        // An interrupt is heard only between batches, so that the count of stored messages is exact.
        let (mut interrupt, mut held) = (signal(SignalKind::interrupt())?, Vec::new());
        loop {
            let batch = tokio::select! {
                biased;
                _ = interrupt.recv() => bail!("interrupted"),
                batch = batches.next_batch(), if held.is_empty() => batch,
                () = sleep(BUSY_PAUSE), if !held.is_empty() => held,
            };
            if batch.is_empty() {
                return batches.end();
            }
            held = self.store(batch).await?;
            progress.iter().for_each(|progress| progress.show(format!("{} stored", self.count)));
        }
    }

    /// Sends a batch, and returns the lines that have to wait for a quota.
    async fn store(&mut self, mut batch: Vec<Line>) -> anyhow::Result<Vec<Line>> {
        let (numbers, drafts): (Vec<_>, _) = batch.iter().map(|line| (line.number, line.draft.clone())).unzip();
        let lines = match numbers[..] {
            [first, .., last] => format!("lines {first} to {last}"),
            _ => format!("line {}", numbers[0]),
        };
        let answered = self.api.messages().produce(pb::ProduceRequest { drafts, ..self.request.clone() }).await;
        let is_refused = answered.as_ref().is_err_and(|it| is_refusal(it) || it.code() == Code::ResourceExhausted);
        let produced = answer(answered).map_err(|cause| match is_refused {
            // A node fails the whole call only if it refuses the first line.
            true => cause.context(format!("cannot store line {}", numbers[0])),
            false => cause.context(format!("{lines} may or may not have been stored")),
        })?;
        let (rest, mut receipts) = (batch.split_off(produced.receipts.len().min(numbers.len())), Vec::new());
        for (&line, stored) in numbers.iter().zip(produced.receipts) {
            self.count += 1;
            let receipt = self.last.insert(Receipt { line, stored });
            if self.json {
                receipts.push(escape::json(&serde_json::to_string(receipt)?));
            }
        }
        if !receipts.is_empty() {
            print(receipts.join("\n"))?;
        }
        let cause = produced.failure.unwrap_or_default();
        match rest.first() {
            Some(line) if !produced.busy => bail!("line {}: {cause}", line.number),
            Some(line) if !std::mem::replace(&mut self.has_waited, true) => {
                note(&format!("Waiting at line {}: {}.", line.number, cause.split(';').next().unwrap_or_default()));
            }
            _ => {}
        }
        Ok(rest)
    }

    fn summary(&self, empty: u64) -> String {
        let mut summary = format!("Stored {} in {}", counted(self.count, "message"), self.request.topic);
        if let (1, Some(Receipt { stored, .. })) = (self.count, &self.last) {
            summary += &format!(": id {}, {}, queue {}", stored.id, stored.group, stored.queue);
            summary.extend(stored.offset.map(|offset| format!(", offset {offset}")));
            summary.extend(stored.due_millis.map(|due| format!(", parked until {}", time(due))));
        }
        summary.extend((empty > 0).then(|| format!("; skipped {}", counted(empty, "empty line"))));
        summary + "."
    }
}
