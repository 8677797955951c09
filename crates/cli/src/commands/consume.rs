//! `ferrymq consume`: prints a topic's messages.
//!
//! It belongs to no consumer group and keeps its offsets itself, so it repeats and skips nothing when it changes nodes.

use std::collections::BTreeMap;
use std::future::pending;
use std::io::{self, IsTerminal};
use std::mem;
use std::os::fd::AsFd;
use std::time::Duration;

use anyhow::bail;
use clap::Args;
use ferrymq_broker::PAGE_MESSAGES_MAX;
use ferrymq_proto::admin as pb;
use tokio::io::Interest;
use tokio::net::unix::pipe;
use tokio::time::{Instant, sleep};

use crate::connection::{Api, Failover, Server, answer, is_refusal, read};
use crate::offset_spec;
use crate::output::{MessageJson, complete, escape, note, or_dash, time, write};

const PAGE_MAX: u64 = PAGE_MESSAGES_MAX as u64;
const POLL_PAUSE: Duration = Duration::from_millis(200);
/// How long the command goes on while no node answers. This outlasts an election, or a restart of the only node.
const SILENCE_MAX: Duration = Duration::from_secs(60);

const EXAMPLES: &str = "\
It reads as no consumer group, so it moves no offset and takes nothing from anyone.

Examples:
  ferrymq consume orders --from start --count 10
  ferrymq consume orders --from end --long
  ferrymq consume orders --from -3 --queue 0 --no-follow
  ferrymq consume orders --from 15m --no-follow --json > orders.jsonl";

#[derive(Args)]
#[command(after_help = EXAMPLES)]
pub struct Consume {
    topic: String,
    #[arg(long, value_name = "WHERE", default_value = "start", help = offset_spec::HELP)]
    #[arg(value_parser = offset_spec::parse, allow_hyphen_values = true)]
    from: pb::OffsetSpec,
    /// Stop after this many messages [default: follow until interrupted]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Stop where the topic ends now, and wait for no more
    #[arg(long)]
    no_follow: bool,
    /// Only this queue
    #[arg(long, value_name = "NUMBER")]
    queue: Option<u32>,
    /// Print each message's time, group, queue, offset, id, tag and keys before its body
    #[arg(long, group = "form")]
    long: bool,
    /// Escape nothing in the bodies, unless they go to a terminal
    #[arg(long, group = "form")]
    raw: bool,
    /// Print each message as a line of JSON, which `produce` reads
    #[arg(long, group = "form")]
    json: bool,
    #[command(flatten)]
    server: Server,
}

pub async fn run(mut arguments: Consume) -> anyhow::Result<()> {
    arguments.raw &= !io::stdout().is_terminal();
    tokio::select! {
        ended = arguments.follow() => ended,
        () = reader_gone() => Ok(()),
    }
}

/// Returns once standard output has no reader. Without this, `consume | head -1` would wait for one more message.
async fn reader_gone() {
    // The descriptor is only watched. The checked constructor would make standard output non-blocking.
    match io::stdout().as_fd().try_clone_to_owned().and_then(pipe::Sender::from_owned_fd_unchecked) {
        Ok(stdout) if stdout.ready(Interest::ERROR).await.is_ok() => {}
        _ => pending().await,
    }
}

/// The end offset of each group and queue. --no-follow stops at these, since a busy topic would never end.
async fn ends(api: &Api, request: pb::BrowseRequest) -> anyhow::Result<BTreeMap<(String, u32), u64>> {
    let from = Some(pb::OffsetSpec { before_end: Some(0), ..Default::default() });
    let request = pb::BrowseRequest { from, limit: 1, ..request };
    let page = read(async || api.messages().browse(request.clone()).await).await?;
    Ok(page.cursors.into_iter().map(|it| ((it.group, it.queue), it.offset)).collect())
}

impl Consume {
    async fn follow(&self) -> anyhow::Result<()> {
        let mut nodes = Failover::new(&self.server).await?;
        let (topic, from) = (self.topic.clone(), Some(self.from));
        let mut request =
            pb::BrowseRequest { group: self.server.group(), topic, queue: self.queue, from, ..Default::default() };
        let ends = if self.no_follow { ends(nodes.api(), request.clone()).await? } else { BTreeMap::new() };
        let is_past_end =
            |group: &str, queue, offset| ends.get(&(group.into(), queue)).is_some_and(|&end| offset >= end);
        let (mut cursors, mut left) = (BTreeMap::new(), self.count.unwrap_or(u64::MAX));
        let (mut troubled_since, mut explains_waiting) = (None::<Instant>, io::stdout().is_terminal());
        loop {
            request.cursors = cursors.values().cloned().collect();
            request.limit = left.min(PAGE_MAX) as u32;
            let answered = nodes.api().messages().browse(request.clone()).await;
            if answered.as_ref().is_err_and(is_refusal) {
                return answer(answered).map(drop);
            }
            let (mut page, trouble, is_answered) = match answer(answered) {
                Ok(page) => {
                    let trouble = complete(&page.missing);
                    (page, trouble, true)
                }
                Err(cause) => (pb::Page::default(), Err(cause), false),
            };
            let is_idle = page.messages.is_empty();
            page.messages.retain(|it| !is_past_end(&it.group, it.queue, it.offset.unwrap_or(0)));
            if !write(&self.render(&page.messages)?)? {
                return Ok(());
            }
            left = left.saturating_sub(page.messages.len() as u64);
            cursors.extend(page.cursors.into_iter().map(|cursor| ((cursor.group.clone(), cursor.queue), cursor)));
            let is_through = is_idle || cursors.values().all(|it| is_past_end(&it.group, it.queue, it.offset));
            match trouble {
                _ if left == 0 => return trouble,
                Ok(()) if is_through && self.no_follow => return Ok(()),
                Ok(()) => {
                    // A queue that is added from now on holds only new messages.
                    request.from = Some(pb::OffsetSpec::default());
                    if troubled_since.take().is_some() {
                        note("Every group answers again.");
                    }
                    if is_idle && mem::take(&mut explains_waiting) {
                        note("Waiting for more messages; end with Ctrl-C.");
                    }
                }
                Err(cause) if is_through && is_answered && self.no_follow => return Err(cause),
                Err(cause) => {
                    let since = troubled_since.get_or_insert_with(|| {
                        note(&format!("warning: {cause:#}. Still trying."));
                        Instant::now()
                    });
                    if !is_answered && since.elapsed() > SILENCE_MAX {
                        return Err(cause.context("gave up after a minute"));
                    } else if is_idle {
                        nodes.try_next().await;
                    }
                }
            }
            if is_idle {
                sleep(POLL_PAUSE).await;
            }
        }
    }

    fn render(&self, messages: &[pb::Stored]) -> anyhow::Result<Vec<u8>> {
        let mut lines = Vec::new();
        for message in messages {
            if let Some(topic) = message.first_topic.as_ref().filter(|_| message.body.len() as u64 != message.body_len)
            {
                bail!(
                    "message {} comes from topic {topic}, which you may not read; ask for subscribe on it",
                    message.id
                );
            }
            if self.long {
                let pb::Stored { group, queue, id, .. } = message;
                let (stored, offset) = (time(message.stored_millis), or_dash(message.offset));
                let (tag, keys) = (or_dash(message.tag.as_ref()), message.keys.join(","));
                let keys = or_dash(Some(keys).filter(|keys| !keys.is_empty()));
                lines.extend(
                    escape::line(&format!("{stored}  {group}  {queue}  {offset}  {id}  {tag}  {keys}  ")).bytes(),
                );
            }
            match (self.json, self.raw) {
                (true, _) => lines.extend(escape::json(&serde_json::to_string(&MessageJson::from(message))?).bytes()),
                (_, true) => lines.extend_from_slice(&message.body),
                _ => lines.extend(escape::body(&message.body).bytes()),
            }
            lines.push(b'\n');
        }
        Ok(lines)
    }
}
