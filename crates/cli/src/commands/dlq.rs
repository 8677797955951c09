//! `ferrymq dlq`: lists dead letters, and delivers them again.

use anyhow::{Context, ensure};
use clap::{Args, Subcommand};
use ferrymq_broker::PAGE_MESSAGES_MAX;
use ferrymq_proto::admin as pb;
use serde_json::json;

use super::consumer;
use crate::connection::{Api, answer, read};
use crate::noun::Noun;
use crate::output::{
    DRY_RUN, MessageJson, Names, Output, Progress, complete, confirm, counted, if_complete, note, or_dash, preview,
    time,
};

const PAGE_MAX: u64 = PAGE_MESSAGES_MAX as u64;
const BODY_SHOWN_LEN: usize = 48;

const EXAMPLES: &str = "\
Examples:
  ferrymq dlq list
  ferrymq dlq list billing --limit 20
  ferrymq dlq redrive billing --id 7F00000100002A9F0000000000040000
  ferrymq dlq redrive billing --count 100 --force";

#[derive(Subcommand)]
#[command(after_help = EXAMPLES)]
pub enum Verb {
    /// List a consumer group's dead letters, the oldest first, or else the consumer groups that have some
    List {
        consumer_group: Option<String>,
        /// Show at most this many dead letters
        #[arg(long, value_name = "COUNT", default_value_t = 100)]
        #[arg(value_parser = clap::value_parser!(u64).range(1..=10_000))]
        limit: u64,
        #[command(flatten)]
        names: Names,
    },
    /// Give dead letters to their consumer group again, and to no other, with new retries
    Redrive(Redrive),
}

#[derive(Args)]
pub struct Redrive {
    consumer_group: String,
    /// Only the dead letter with this id; may be repeated
    #[arg(long = "id", value_name = "ID", conflicts_with_all = ["count", "dry_run"])]
    ids: Vec<String>,
    /// Only this many, the oldest first [default: all]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Only say how many would be delivered again
    #[arg(long)]
    dry_run: bool,
    /// Do not ask for confirmation
    #[arg(long)]
    force: bool,
}

pub async fn run(Noun { verb, output, server }: Noun<Verb>) -> anyhow::Result<()> {
    let api = server.connect().await?;
    match verb {
        Verb::List { consumer_group: None, names, .. } => {
            let mut all = consumer::list(&api, String::new()).await?;
            all.consumer_groups.retain(|group| group.dead_letters > 0);
            let rows = all.consumer_groups.iter().map(|group| [group.name.clone(), group.dead_letters.to_string()]);
            let none = if_complete(&all.missing, "There are no dead letters.");
            output.list(names, &all, ["CONSUMER GROUP", "DEAD LETTERS"], rows, none)?;
            complete(&all.missing)
        }
        Verb::List { consumer_group: Some(name), limit, names } => {
            let pb::DeadLetters { messages, total, missing, .. } = letters(&api, &name, limit).await?;
            let rows = messages.iter().map(|it| {
                let (died, tag, body) = (time(it.stored_millis), or_dash(it.tag.as_ref()), preview(it, BODY_SHOWN_LEN));
                [it.id.clone(), it.topic.clone(), died, it.failures.to_string(), tag, it.keys.join(" "), body]
            });
            let records = Vec::from_iter(messages.iter().map(MessageJson::from));
            let value = json!({"messages": records, "total": total, "missing": missing});
            let head = ["ID", "TOPIC", "DIED", "FAILURES", "TAG", "KEYS", "BODY"];
            output.list(names, &value, head, rows, if_complete(&missing, &format!("{name} has no dead letters.")))?;
            if total > messages.len() as u64 {
                note(&format!("These are the oldest {} of {total}; --limit shows more.", messages.len()));
            }
            complete(&missing)
        }
        Verb::Redrive(arguments) => redrive(&api, output, arguments).await,
    }
}

async fn letters(api: &Api, name: &str, limit: u64) -> anyhow::Result<pb::DeadLetters> {
    let mut all = pb::DeadLetters::default();
    loop {
        let (consumer_group, left) = (name.to_owned(), (limit - all.messages.len() as u64).min(PAGE_MAX) as u32);
        let request = pb::DeadLettersRequest { group: api.group(), consumer_group, cursors: all.cursors, limit: left };
        let page = read(async || api.messages().list_dead_letters(request.clone()).await).await?;
        let is_last = page.messages.is_empty() || !page.missing.is_empty();
        all.messages.extend(page.messages);
        all = pb::DeadLetters { messages: all.messages, ..page };
        if is_last || all.messages.len() as u64 >= limit.min(all.total) {
            return Ok(all);
        }
    }
}

async fn redrive(api: &Api, output: Output, arguments: Redrive) -> anyhow::Result<()> {
    let Redrive { consumer_group: name, mut ids, count, dry_run, force } = arguments;
    ids.sort();
    ids.dedup();
    let mut done = pb::Redriven::default();
    let ask = async |ids: &[String], limit: u64, done: &mut pb::Redriven| {
        let (group, consumer_group, limit) = (api.group(), name.clone(), limit.min(PAGE_MAX) as u32);
        let request = pb::RedriveRequest { group, consumer_group, ids: ids.to_vec(), limit };
        let step = answer(api.messages().redrive(request).await).map_err(|cause| match done.count {
            0 => cause,
            count => cause.context(format!("stopped after {}", counted(count, "dead letter"))),
        })?;
        *done = pb::Redriven { count: done.count + step.count, remaining: step.remaining };
        anyhow::Ok(step.count)
    };
    for ids in ids.chunks(PAGE_MAX as usize) {
        ask(ids, 0, &mut done).await?;
    }
    if ids.is_empty() {
        let pb::DeadLetters { total, missing, .. } = letters(api, &name, 1).await?;
        complete(&missing).context("nothing was changed")?;
        // The number is fixed first. Otherwise messages that fail again at once would keep this going for ever.
        let wanted = total.min(count.unwrap_or(total));
        let subject = format!("{} to {name} again", counted(wanted, "dead letter"));
        if dry_run {
            let value = json!({"count": wanted, "remaining": total - wanted, "dry_run": true});
            return output.show(&value, || format!("This would give {subject}.\n{DRY_RUN}"));
        }
        confirm(&format!("Give {subject}?"), force || wanted == 0)?;
        let progress = Progress::new();
        while done.count < wanted && ask(&[], wanted - done.count, &mut done).await? > 0 {
            progress.say(format!("{} of {wanted} dead letters", done.count));
        }
    }
    let pb::Redriven { count, remaining } = done;
    output.show(&json!({"count": count, "remaining": remaining, "dry_run": false}), || {
        format!("Gave {} to {name} again; {remaining} left.", counted(count, "dead letter"))
    })?;
    ensure!(
        count >= ids.len() as u64,
        "not every id is that of a dead letter of {name}; see `ferrymq dlq list {name}`"
    );
    Ok(())
}
