//! `ferrymq transaction`: lists the transactions that are not decided yet.

use clap::Subcommand;
use ferrymq_model::span;

use crate::connection::read;
use crate::noun::Noun;
use crate::output::{complete, if_complete, now_millis, time};
use crate::pending;

const EXAMPLES: &str = "\
A transaction is decided by a producer of its producer group, so one that has no producers stays open.

Examples:
  ferrymq transaction list
  ferrymq transaction list --topic payments --names";

#[derive(Subcommand)]
#[command(after_help = EXAMPLES)]
pub enum Verb {
    /// List the open transactions, the earliest first
    List(pending::List),
}

pub async fn run(Noun { verb: Verb::List(list), output, server }: Noun<Verb>) -> anyhow::Result<()> {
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
