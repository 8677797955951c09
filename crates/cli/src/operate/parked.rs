//! `ferrymq timer` and `ferrymq transaction`: messages that are stored, but in no queue yet.

use std::time::UNIX_EPOCH;

use clap::Subcommand;
use ferrymq_admin::PARKED_MAX;
use ferrymq_proto::admin as pb;

use super::calls::read;
use super::noun::Noun;
use super::output::{Names, complete, if_complete};
use super::server::Server;
use crate::terminal::{note, span, time};

pub const TIMER_EXAMPLES: &str = "\
Examples:
  ferrymq timer list
  ferrymq timer list --topic orders --limit 1000 --json";

pub const TRANSACTION_EXAMPLES: &str = "\
A transaction is decided by a producer of its producer group, so one that has no producers stays open.

Examples:
  ferrymq transaction list
  ferrymq transaction list --topic payments --names";

pub type Parked = Noun<Verb>;

#[derive(Subcommand)]
pub enum Verb {
    /// List them, the earliest first
    List {
        /// Only those for this topic
        #[arg(long)]
        topic: Option<String>,
        /// Show at most so many
        #[arg(long, value_name = "COUNT", default_value_t = 100)]
        #[arg(value_parser = clap::value_parser!(u32).range(1..=PARKED_MAX as i64))]
        limit: u32,
        #[command(flatten)]
        names: Names,
    },
}

impl Verb {
    fn request(self, server: &Server) -> (pb::ParkedRequest, Names) {
        let Self::List { topic, limit, names } = self;
        (pb::ParkedRequest { group: server.group(), topic: topic.unwrap_or_default(), limit }, names)
    }
}

pub async fn timers(Noun { verb, output, server }: Parked) -> anyhow::Result<()> {
    let (request, names) = verb.request(&server);
    let api = server.open().await?;
    let all = read(async || api.messages().list_timers(request.clone()).await).await?;
    let now = now_millis();
    let rows = all.timers.iter().map(|it| {
        let left = it.due_millis.checked_sub(now).map_or_else(|| "overdue".to_owned(), span);
        [it.id.clone(), it.topic.clone(), it.group.clone(), time(it.due_millis), left]
    });
    let none = if_complete(&all.missing, "No timers are pending.");
    output.list(names, &all, ["ID", "TOPIC", "GROUP", "DUE", "DUE IN"], rows, none)?;
    note_rest(&request, all.timers.len(), all.total);
    complete(&all.missing)
}

pub async fn transactions(Noun { verb, output, server }: Parked) -> anyhow::Result<()> {
    let (request, names) = verb.request(&server);
    let api = server.open().await?;
    let all = read(async || api.messages().list_transactions(request.clone()).await).await?;
    let now = now_millis();
    let rows = all.transactions.iter().map(|it| {
        let [id, topic, group, producer_group] = [&it.id, &it.topic, &it.group, &it.producer_group].map(String::clone);
        let (age, next) = (span(now.saturating_sub(it.stored_millis)), time(it.next_check_millis));
        [id, topic, group, producer_group, it.producers.to_string(), age, it.checks.to_string(), next]
    });
    let head = ["ID", "TOPIC", "GROUP", "PRODUCER GROUP", "PRODUCERS", "AGE", "CHECKS", "NEXT CHECK"];
    output.list(names, &all, head, rows, if_complete(&all.missing, "No transactions are open."))?;
    note_rest(&request, all.transactions.len(), all.total);
    complete(&all.missing)
}

fn now_millis() -> u64 {
    UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

fn note_rest(request: &pb::ParkedRequest, shown: usize, total: u64) {
    if shown >= request.limit as usize && total > shown as u64 {
        note(&format!("These are the first {shown}, and all topics together have {total}; --limit shows more."));
    }
}
