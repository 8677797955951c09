//! `ferrymq timer`: lists the delayed messages that are not due yet.

use clap::Subcommand;
use ferrymq_model::span;

use crate::connection::read;
use crate::noun::Noun;
use crate::output::{complete, if_complete, now_millis, time};
use crate::pending;

const EXAMPLES: &str = "\
Examples:
  ferrymq timer list
  ferrymq timer list --topic orders --limit 1000 --json";

#[derive(Subcommand)]
#[command(after_help = EXAMPLES)]
pub enum Verb {
    /// List the delayed messages, the earliest first
    List(pending::List),
}

pub async fn run(Noun { verb: Verb::List(list), output, server }: Noun<Verb>) -> anyhow::Result<()> {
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
