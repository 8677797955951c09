//! `ferrymq timer` and `ferrymq transaction`. Both list pending messages, which are stored but in no queue yet.

use clap::{Args, Subcommand};
use ferrymq_admin::PENDING_MAX;
use ferrymq_model::span;
use ferrymq_proto::admin as pb;

use crate::connection::{Api, read};
use crate::noun::Noun;
use crate::output::{Names, complete, if_complete, note, now_millis, time};

const TIMER_EXAMPLES: &str = "\
Examples:
  ferrymq timer list
  ferrymq timer list --topic orders --limit 1000 --json";
const TRANSACTION_EXAMPLES: &str = "\
A transaction is decided by a producer of its producer group, so one that has no producers stays open.

Examples:
  ferrymq transaction list
  ferrymq transaction list --topic payments --names";

#[derive(Args)]
pub struct List {
    /// Only those for this topic
    #[arg(long)]
    topic: Option<String>,
    /// Show at most this many
    #[arg(long, value_name = "COUNT", default_value_t = 100)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=PENDING_MAX as i64))]
    limit: u32,
    #[command(flatten)]
    names: Names,
}

impl List {
    fn request(&self, api: &Api) -> pb::PendingRequest {
        pb::PendingRequest { group: api.group(), topic: self.topic.clone().unwrap_or_default(), limit: self.limit }
    }

    /// Says so if the limit has cut the list short.
    fn note_rest(&self, shown: usize, total: u64) {
        if shown >= self.limit as usize && total > shown as u64 {
            note(&format!("These are the first {shown}, and all topics together have {total}; --limit shows more."));
        }
    }
}

#[derive(Subcommand)]
#[command(after_help = TIMER_EXAMPLES)]
pub enum TimerVerb {
    /// List the delayed messages, the earliest first
    List(List),
}

pub async fn run_timer(Noun { verb, output, server }: Noun<TimerVerb>) -> anyhow::Result<()> {
    let TimerVerb::List(list) = verb;
    let api = server.connect().await?;
    let all = read(async || api.messages().list_timers(list.request(&api)).await).await?;
    let now = now_millis();
    let rows = all.timers.iter().map(|it| {
        let left = it.due_millis.checked_sub(now).map_or_else(|| "overdue".to_owned(), span);
        [it.id.clone(), it.topic.clone(), it.group.clone(), time(it.due_millis), left]
    });
    let none = if_complete(&all.missing, "No timers are pending.");
    output.list(list.names, &all, ["ID", "TOPIC", "GROUP", "DUE", "DUE IN"], rows, none)?;
    list.note_rest(all.timers.len(), all.total);
    complete(&all.missing)
}

#[derive(Subcommand)]
#[command(after_help = TRANSACTION_EXAMPLES)]
pub enum TransactionVerb {
    /// List the open transactions, the earliest first
    List(List),
}

pub async fn run_transaction(Noun { verb, output, server }: Noun<TransactionVerb>) -> anyhow::Result<()> {
    let TransactionVerb::List(list) = verb;
    let api = server.connect().await?;
    let all = read(async || api.messages().list_transactions(list.request(&api)).await).await?;
    let now = now_millis();
    let rows = all.transactions.iter().map(|it| {
        let [id, topic, group, producer_group] = [&it.id, &it.topic, &it.group, &it.producer_group].map(String::clone);
        let (age, next) = (span(now.saturating_sub(it.stored_millis)), time(it.next_check_millis));
        [id, topic, group, producer_group, it.producers.to_string(), age, it.checks.to_string(), next]
    });
    let head = ["ID", "TOPIC", "GROUP", "PRODUCER GROUP", "PRODUCERS", "AGE", "CHECKS", "NEXT CHECK"];
    output.list(list.names, &all, head, rows, if_complete(&all.missing, "No transactions are open."))?;
    list.note_rest(all.transactions.len(), all.total);
    complete(&all.missing)
}
