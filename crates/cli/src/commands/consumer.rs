//! `ferrymq consumer`: lists and describes consumer groups, and moves their offsets.

use std::collections::BTreeSet;

use anyhow::{Context, bail};
use clap::{Args, Subcommand};
use ferrymq_model::names::retried_group;
use ferrymq_model::span;
use ferrymq_proto::admin as pb;
use ferrymq_proto::admin::consumer_group_detail::{Client, Conflict};
use serde_json::json;

use crate::connection::{Api, answer, read};
use crate::noun::Noun;
use crate::offset_spec;
use crate::output::{
    DRY_RUN, Names, Output, Progress, complete, confirm, counted, escape, if_complete, notes, or_dash, sections, time,
    titled,
};

const EXAMPLES: &str = "\
Examples:
  ferrymq consumer list
  ferrymq consumer describe billing
  ferrymq consumer seek billing --to 2h --dry-run
  ferrymq consumer seek billing --topic orders --to 2026-03-01T09:00
  ferrymq consumer seek billing --topic orders --queue 3 --to 1042 --force";

const SKIPS_SHOWN: usize = 32;

#[derive(Subcommand)]
#[command(after_help = EXAMPLES)]
pub enum Verb {
    /// List the consumer groups, with their lag
    List {
        /// Only names that contain this, in any case
        containing: Option<String>,
        #[command(flatten)]
        names: Names,
    },
    /// Show a consumer group's members, the offset, lag and owner of each queue, and what it has skipped
    Describe { name: String },
    /// Move a consumer group's offsets, back or forward, whether it is running or not
    Seek(Seek),
}

#[derive(Args)]
pub struct Seek {
    name: String,
    #[arg(long, value_name = "WHERE", help = offset_spec::HELP, value_parser = offset_spec::parse, allow_hyphen_values = true)]
    to: pb::OffsetSpec,
    /// The topic whose offsets move [default: the only one that it reads]
    #[arg(long)]
    topic: Option<String>,
    /// Only this queue
    #[arg(long, value_name = "NUMBER")]
    queue: Option<u32>,
    /// Only show what would move
    #[arg(long)]
    dry_run: bool,
    /// Do not ask for confirmation
    #[arg(long)]
    force: bool,
}

pub async fn run(Noun { verb, output, server }: Noun<Verb>) -> anyhow::Result<()> {
    let api = server.connect().await?;
    match verb {
        Verb::List { containing, names } => {
            let all = list(&api, containing.unwrap_or_default()).await?;
            let rows = all.consumer_groups.iter().map(|it| {
                let ([lag, in_flight, age], dead) = (lag(it.lag), it.dead_letters.to_string());
                [it.name.clone(), it.members.to_string(), it.topics.to_string(), lag, in_flight, age, dead]
            });
            let head = ["NAME", "MEMBERS", "TOPICS", "LAG", "IN FLIGHT", "OLDEST", "DEAD LETTERS"];
            output.list(names, &all, head, rows, if_complete(&all.missing, "No consumer groups found."))?;
            complete(&all.missing)
        }
        Verb::Describe { name } => {
            let group = detail(&api, name).await?;
            output.show(&group, || describe(&group))?;
            complete(&group.missing)
        }
        Verb::Seek(arguments) => seek(&api, output, arguments).await,
    }
}

pub async fn list(api: &Api, containing: String) -> anyhow::Result<pb::ConsumerGroupList> {
    let mut request = pb::ListRequest { group: api.group(), containing, ..Default::default() };
    let (mut all, progress) = (pb::ConsumerGroupList::default(), Progress::new());
    loop {
        let page = read(async || api.consumers().list_consumer_groups(request.clone()).await).await?;
        all.consumer_groups.extend(page.consumer_groups);
        all.missing.extend(page.missing);
        let Some(next) = page.next else { return Ok(all) };
        progress.show(format!("{} consumer groups so far", all.consumer_groups.len()));
        request.after = next;
    }
}

async fn detail(api: &Api, name: String) -> anyhow::Result<pb::ConsumerGroupDetail> {
    let request = pb::NameRequest { group: api.group(), name };
    read(async || api.consumers().describe_consumer_group(request.clone()).await).await
}

/// The cells for the number of unsettled messages, the number of those in flight, and the age of the oldest.
fn lag(lag: Option<pb::Lag>) -> [String; 3] {
    [
        or_dash(lag.map(|lag| lag.ready.saturating_add(lag.in_flight))),
        or_dash(lag.map(|lag| lag.in_flight)),
        or_dash(lag.and_then(|lag| lag.age_millis).map(span)),
    ]
}

fn describe(group: &pb::ConsumerGroupDetail) -> String {
    let [total, in_flight, age] = lag(group.lag);
    let (members, dead) = (counted(group.members.len() as u64, "member"), counted(group.dead_letters, "dead letter"));
    let paused = if group.paused { ", PAUSED" } else { "" };
    let name = &group.name;
    let head = format!("consumer group {name}: {members}, lag {total}, {in_flight} in flight, oldest {age}, {dead}");
    let queues = group.queues.iter().map(|it| {
        let ([lag, in_flight, age], owner) = (lag(it.lag), or_dash(it.owner.as_ref()));
        let (queue, end) = (it.queue.to_string(), it.end.to_string());
        [it.topic.clone(), it.group.clone(), queue, or_dash(it.offset), end, lag, in_flight, age, owner]
    });
    let skips = group.skips.iter().take(SKIPS_SHOWN).map(|it| {
        let (queue, offsets) = (it.queue.to_string(), format!("{} to {}", it.start, it.end.saturating_sub(1)));
        let [cause, topic, group] = [&it.cause, &it.topic, &it.group].map(String::clone);
        [it.count.to_string(), cause, topic, group, queue, offsets, time(it.time_millis)]
    });
    let earlier = group.skips.get(SKIPS_SHOWN..).filter(|rest| !rest.is_empty()).map(|rest| {
        let messages = counted(rest.iter().map(|it| it.count).sum(), "more message");
        format!("It has skipped {messages} before those; --json lists them.")
    });
    let tables = [
        Some(head + paused),
        titled(["MEMBER", "ADDRESS", "LANGUAGE", "MODE", "SUBSCRIPTIONS"], group.members.iter().map(member)),
        titled(["TOPIC", "GROUP", "QUEUE", "OFFSET", "END", "LAG", "IN FLIGHT", "OLDEST", "OWNER"], queues),
        titled(["SKIPPED", "CAUSE", "TOPIC", "GROUP", "QUEUE", "OFFSETS", "TIME"], skips),
        earlier,
    ];
    sections(tables.into_iter().chain(group.conflicts.iter().map(|it| Some(conflict(it)))))
}

fn member(member: &Client) -> [String; 5] {
    let notes = notes([(member.broadcasting, "broadcasting"), (member.detached, "detached")]);
    let own = member.subscriptions.iter().filter(|(topic, _)| retried_group(topic).is_none());
    let subscriptions = Vec::from_iter(own.map(|(topic, filter)| format!("{topic} ({filter})"))).join(", ");
    [member.id.clone(), member.address.clone(), member.language.clone(), member.mode.clone() + &notes, subscriptions]
}

fn conflict(conflict: &Conflict) -> String {
    let sides = conflict
        .sides
        .iter()
        .map(|side| [side.filter.clone().unwrap_or_else(|| "(not subscribed)".to_owned()), side.client_ids.join(", ")]);
    format!(
        "Conflicting subscriptions to {}: some of its messages may reach no member. Give all members the same \
         subscriptions, or a consumer group each.\n{}",
        escape::line(&conflict.topic),
        titled(["FILTER", "MEMBERS"], sides).unwrap_or_default()
    )
}

async fn only_topic(api: &Api, name: &str) -> anyhow::Result<String> {
    let group = detail(api, name.to_owned()).await?;
    complete(&group.missing).context("nothing was changed")?;
    let topics = group.queues.into_iter().map(|queue| queue.topic).filter(|topic| retried_group(topic).is_none());
    match &Vec::from_iter(BTreeSet::from_iter(topics))[..] {
        [topic] => Ok(topic.clone()),
        [] => bail!("consumer group {name} reads no topic yet; name one with --topic"),
        topics => bail!("consumer group {name} reads {}; name one with --topic", topics.join(", ")),
    }
}

async fn seek(api: &Api, output: Output, arguments: Seek) -> anyhow::Result<()> {
    let Seek { name, to, topic, queue, dry_run, force } = arguments;
    let topic = match topic {
        Some(topic) => topic,
        None => only_topic(api, &name).await?,
    };
    let ask = async |dry_run, confirmed| {
        let (group, consumer_group, topic) = (api.group(), name.clone(), topic.clone());
        let request = pb::SeekRequest { group, consumer_group, topic, queue, to: Some(to), dry_run, confirmed };
        answer(api.consumers().seek(request).await).map(|moved| moved.moves)
    };
    let subject = format!("{name} in {topic} to {}", offset_spec::describe(&to));
    let mut confirmed = Vec::new();
    if !dry_run && !force {
        confirmed = ask(true, Vec::new()).await?;
        confirm(&format!("Move {subject}? {}", consequence(&confirmed)), false)?;
    }
    let moves = ask(dry_run, confirmed).await?;
    output.show(&json!({"consumer_group": name, "topic": topic, "moves": moves, "dry_run": dry_run}), || {
        let rows =
            moves.iter().map(|it| [it.group.clone(), it.queue.to_string(), or_dash(it.before), it.after.to_string()]);
        let end = match dry_run {
            true => format!("This would move {subject}. {}\n{DRY_RUN}", consequence(&moves)),
            false => format!("Moved {subject}. {}", consequence(&moves)),
        };
        sections([titled(["GROUP", "QUEUE", "BEFORE", "AFTER"], rows), Some(end)])
    })
}

fn consequence(moves: &[pb::moves::Move]) -> String {
    let pairs = || moves.iter().map(|it| (it.before.unwrap_or(0).max(it.start), it.after));
    let again = pairs().map(|(before, after)| before.saturating_sub(after)).sum();
    let skipped: u64 = pairs().map(|(before, after)| after.saturating_sub(before)).sum();
    format!("It gets {} again, and skips {skipped}.", counted(again, "message"))
}
