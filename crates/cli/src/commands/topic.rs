//! `ferrymq topic`: creates, lists, describes, changes and deletes topics.
//!
//! It changes or deletes a topic only if every group that is meant has answered.

use std::time::Duration;

use anyhow::{Context, ensure};
use clap::{Args, Subcommand};
use ferrymq_model::limits::QUEUES_MAX;
use ferrymq_model::parse_duration;
use ferrymq_proto::admin as pb;
use serde_json::json;

use crate::connection::{Api, answer, read};
use crate::noun::Noun;
use crate::output::{
    DRY_RUN, Names, Output, Progress, complete, confirm, counted, diff, if_complete, or_dash, sections, time, titled,
};

const TYPES: [&str; 7] = ["normal", "fifo", "delay", "transaction", "priority", "lite", "mixed"];

const EXAMPLES: &str = "\
Each command is about every broker group, unless --group names one.

Examples:
  ferrymq topic create orders --queues 8
  ferrymq topic create payments --queues 4 --type fifo --dedup-window 10m
  ferrymq topic list
  ferrymq topic list shop- --names
  ferrymq topic describe orders
  ferrymq topic update orders --queues 16 --dry-run
  ferrymq topic update orders --writable false
  ferrymq topic delete orders";

#[derive(Subcommand)]
#[command(after_help = EXAMPLES)]
pub enum Verb {
    /// Create a topic
    Create {
        /// Letters, digits, and any of - _ % |
        name: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// List the topics, with their sizes
    List {
        /// Only names that contain this, in any case
        containing: Option<String>,
        /// Also the built-in topics, and those of retries and dead letters
        #[arg(long)]
        all: bool,
        #[command(flatten)]
        names: Names,
    },
    /// Show a topic's settings, its queues and who reads it
    Describe { name: String },
    /// Change settings, and show the difference. Those that are left out stay as they are
    Update(Update),
    /// Delete a topic with its messages and offsets
    Delete {
        name: String,
        /// Do not ask for confirmation
        #[arg(long)]
        force: bool,
    },
}

#[derive(Args)]
pub struct Update {
    name: String,
    #[command(flatten)]
    settings: Settings,
    /// Only show the difference
    #[arg(long)]
    dry_run: bool,
    /// Do not ask before queues are taken away
    #[arg(long)]
    force: bool,
}

#[derive(Args)]
pub struct Settings {
    /// The number of queues in each group
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u32).range(1..=i64::from(QUEUES_MAX)))]
    queues: Option<u32>,
    /// The type of message that the gRPC SDKs may send to it
    #[arg(long = "type", value_name = "TYPE", value_parser = TYPES, ignore_case = true)]
    message_type: Option<String>,
    /// For how long a message that is sent again is stored only once; 0s for not at all
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    dedup_window: Option<Duration>,
    /// Whether the topic may be consumed
    #[arg(long, value_name = "BOOL")]
    readable: Option<bool>,
    /// Whether the topic takes sends
    #[arg(long, value_name = "BOOL")]
    writable: Option<bool>,
}

impl From<Settings> for pb::TopicSettings {
    fn from(Settings { queues, message_type, dedup_window, readable, writable }: Settings) -> Self {
        let dedup_window_millis = dedup_window.map(|window| window.as_millis().try_into().unwrap_or(u64::MAX));
        Self { queues, readable, writable, message_type: message_type.map(|it| it.to_lowercase()), dedup_window_millis }
    }
}

pub async fn run(Noun { verb, output, server }: Noun<Verb>) -> anyhow::Result<()> {
    let api = server.connect().await?;
    match verb {
        Verb::Create { name, settings } => {
            let request =
                pb::PutTopicRequest { group: api.group(), name: name.clone(), settings: Some(settings.into()) };
            answer(api.topics().create_topic(request).await)?;
            output.show(&json!({"created": name}), || format!("Created topic {name}."))
        }
        Verb::List { containing, all, names } => {
            let all = list(&api, containing.unwrap_or_default(), all).await?;
            let rows = all.topics.iter().map(|topic| {
                let [queues, retained, produced] =
                    [topic.queues.into(), topic.retained, topic.produced].map(|count| count.to_string());
                [topic.name.clone(), topic.message_type.clone(), queues, retained, produced]
            });
            let none = if_complete(&all.missing, "No topics found.");
            output.list(names, &all, ["NAME", "TYPE", "QUEUES", "RETAINED", "PRODUCED"], rows, none)?;
            complete(&all.missing)
        }
        Verb::Describe { name } => {
            let topic = detail(&api, name).await?;
            output.show(&topic, || describe(&topic))?;
            complete(&topic.missing)
        }
        Verb::Update(arguments) => update(&api, output, arguments).await,
        Verb::Delete { name, force } => {
            let topic = whole(&api, name.clone()).await?;
            let messages = counted(retained_from(&topic, 0), "message");
            let readers = counted(topic.readers.len() as u64, "consumer group");
            confirm(&format!("Delete topic {name}, with {messages} and the offsets of {readers}?"), force)?;
            answer(api.topics().delete_topic(pb::NameRequest { group: api.group(), name: name.clone() }).await)?;
            output.show(&json!({"deleted": name}), || format!("Deleted topic {name}."))
        }
    }
}

async fn list(api: &Api, containing: String, with_internal: bool) -> anyhow::Result<pb::TopicList> {
    let mut request = pb::ListRequest { group: api.group(), containing, with_internal, ..Default::default() };
    let (mut all, progress) = (pb::TopicList::default(), Progress::new());
    loop {
        let page = read(async || api.topics().list_topics(request.clone()).await).await?;
        all.topics.extend(page.topics);
        all.missing.extend(page.missing);
        let Some(next) = page.next else { return Ok(all) };
        progress.show(format!("{} topics so far", all.topics.len()));
        request.after = next;
    }
}

async fn detail(api: &Api, name: String) -> anyhow::Result<pb::TopicDetail> {
    let request = pb::NameRequest { group: api.group(), name };
    read(async || api.topics().describe_topic(request.clone()).await).await
}

/// Describes a topic and fails if a group is missing, since nobody can confirm a change of which a part is unknown.
async fn whole(api: &Api, name: String) -> anyhow::Result<pb::TopicDetail> {
    let topic = detail(api, name).await?;
    complete(&topic.missing).context("nothing was changed")?;
    Ok(topic)
}

fn retained_from(topic: &pb::TopicDetail, first_queue: u32) -> u64 {
    let queues = topic.parts.iter().flat_map(|part| &part.queues).filter(|queue| queue.queue >= first_queue);
    queues.map(|queue| queue.end.saturating_sub(queue.start)).sum()
}

async fn update(api: &Api, output: Output, arguments: Update) -> anyhow::Result<()> {
    let Update { name, settings: wanted, dry_run, force } = arguments;
    let wanted = pb::TopicSettings::from(wanted);
    ensure!(wanted != pb::TopicSettings::default(), "nothing to change; pass a setting, such as --queues 8");
    let topic = whole(api, name.clone()).await?;
    let (mut lines, mut changes, mut shrinks) = (Vec::new(), Vec::new(), false);
    for part in &topic.parts {
        let before = part.settings.clone().unwrap_or_default();
        let after = pb::TopicSettings {
            queues: wanted.queues.or(before.queues),
            readable: wanted.readable.or(before.readable),
            writable: wanted.writable.or(before.writable),
            message_type: wanted.message_type.clone().or(before.message_type.clone()),
            dedup_window_millis: wanted.dedup_window_millis.or(before.dedup_window_millis),
        };
        shrinks |= after.queues < before.queues;
        let changed = diff(settings(&before), settings(&after));
        changes.extend((!changed.is_empty()).then(|| json!({"group": part.group, "before": before, "after": after})));
        lines.extend(changed.iter().map(|change| format!("{}: {change}", part.group)));
    }
    output.tell(lines.join("\n"))?;
    if !dry_run && !changes.is_empty() {
        if let Some(queues) = wanted.queues.filter(|_| shrinks) {
            let messages = counted(retained_from(&topic, queues), "message");
            let effect = format!("They take no more sends, and their {messages} can still be consumed.");
            confirm(&format!("Take queues from {name}? {effect}"), force)?;
        }
        let request = pb::PutTopicRequest { group: api.group(), name: name.clone(), settings: Some(wanted) };
        answer(api.topics().update_topic(request).await)?;
    }
    output.show(&json!({"name": name, "changes": changes, "dry_run": dry_run}), || match (&changes[..], dry_run) {
        ([], _) => format!("Topic {name} has these settings already."),
        (_, true) => DRY_RUN.to_owned(),
        (_, false) => format!("Updated topic {name}."),
    })
}

/// A topic's settings, by the names of their flags.
fn settings(settings: &pb::TopicSettings) -> [(&'static str, String); 5] {
    let window = settings.dedup_window_millis.filter(|&millis| millis > 0).map(Duration::from_millis);
    [
        ("queues", or_dash(settings.queues)),
        ("type", or_dash(settings.message_type.as_ref())),
        ("readable", or_dash(settings.readable)),
        ("writable", or_dash(settings.writable)),
        ("dedup-window", or_dash(window.map(humantime::format_duration))),
    ]
}

fn describe(topic: &pb::TopicDetail) -> String {
    let parts = topic.parts.iter().map(|part| {
        let [a, b, c, d, e] = settings(&part.settings.clone().unwrap_or_default()).map(|(_, value)| value);
        [part.group.clone(), a, b, c, d, e]
    });
    let queues = topic.parts.iter().flat_map(|part| {
        part.queues.iter().map(|it| {
            let [queue, start, end, retained] =
                [it.queue.into(), it.start, it.end, it.end.saturating_sub(it.start)].map(|number| number.to_string());
            [part.group.clone(), queue, start, end, retained, or_dash(it.last_stored_millis.map(time))]
        })
    });
    let readers = topic.readers.iter().map(|reader| [reader.consumer_group.clone(), reader.lag.to_string()]);
    sections([
        Some(format!("topic {}: {} retained", topic.name, counted(retained_from(topic, 0), "message"))),
        titled(["GROUP", "QUEUES", "TYPE", "READABLE", "WRITABLE", "DEDUP WINDOW"], parts),
        titled(["GROUP", "QUEUE", "START", "END", "RETAINED", "LAST STORED"], queues),
        titled(["CONSUMER GROUP", "LAG"], readers)
            .or_else(|| topic.missing.is_empty().then(|| "No consumer group reads it.".to_owned())),
    ])
}
