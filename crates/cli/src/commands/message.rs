//! `ferrymq message`: finds messages, and shows what has become of them.

use anyhow::ensure;
use clap::Subcommand;
use ferrymq_admin::STORIES_MAX;
use ferrymq_proto::admin as pb;
use serde_json::json;

use crate::connection::read;
use crate::noun::Noun;
use crate::output::{MessageJson, complete, fields, note, or_dash, preview, sections, time, titled};

const BODY_SHOWN_LEN: usize = 1024;

const EXAMPLES: &str = "\
Examples:
  ferrymq message find --key order-1042
  ferrymq message find --id 7F00000100002A9F0000000000040000 --topic orders --json";

#[derive(Subcommand)]
#[command(after_help = EXAMPLES)]
pub enum Verb {
    /// Find messages, and tell what each consumer group has done with them
    #[command(group = clap::ArgGroup::new("by").required(true))]
    Find {
        /// The message id that the producer was given, or the offset id
        #[arg(long, group = "by")]
        id: Option<String>,
        /// One of the message's keys
        #[arg(long, group = "by")]
        key: Option<String>,
        /// Look in this topic only
        #[arg(long)]
        topic: Option<String>,
        /// Show at most this many messages
        #[arg(long, value_name = "COUNT", default_value_t = STORIES_MAX as u32)]
        #[arg(value_parser = clap::value_parser!(u32).range(1..=STORIES_MAX as i64))]
        limit: u32,
    },
}

pub async fn run(Noun { verb, output, server }: Noun<Verb>) -> anyhow::Result<()> {
    let Verb::Find { id, key, topic, limit } = verb;
    let sought = id.as_ref().map_or_else(|| format!("the key {}", or_dash(key.as_ref())), |id| format!("the id {id}"));
    let within = topic.as_ref().map_or_else(String::new, |topic| format!(" in {topic}"));
    let request = pb::FindRequest { group: server.group(), topic: topic.unwrap_or_default(), id, key, limit };
    let api = server.connect().await?;
    let found = read(async || api.messages().find_messages(request.clone()).await).await?;
    let stories = Vec::from_iter(found.stories.iter().map(|it| {
        let message = it.message.as_ref().map(MessageJson::from);
        json!({"message": message, "state": it.state, "due_millis": it.due_millis, "fates": it.fates})
    }));
    output.show(&json!({"stories": stories, "missing": found.missing}), || {
        sections(found.stories.iter().map(|story| Some(describe(story, story.message.as_ref()?))))
    })?;
    complete(&found.missing)?;
    ensure!(
        !stories.is_empty(),
        "no message{within} has {sought}; check the spelling, and whether it is older than retention.age"
    );
    if stories.len() == limit as usize {
        note("There may be more; narrow the search with --topic or --group.");
    }
    if !output.json && found.stories.iter().flat_map(|story| &story.fates).any(|fate| fate.state == "consumed") {
        note(
            "`consumed` says that the offset has passed it. The filter of a consumer that has left may have passed over it.",
        );
    }
    Ok(())
}

fn describe(story: &pb::Story, message: &pb::Stored) -> String {
    let state = match (&*story.state, story.due_millis) {
        ("parked", Some(due)) => format!("parked until {}", time(due)),
        ("uncommitted", _) => "uncommitted: its transaction is open".to_owned(),
        ("withdrawn", _) => "withdrawn: recalled, or rolled back".to_owned(),
        (state, _) => state.to_owned(),
    };
    let properties = Vec::from_iter(message.properties.iter().map(|(name, value)| format!("{name}={value}")));
    let offset = message.offset.map(|offset| format!(", offset {offset}")).unwrap_or_default();
    let facts = fields([
        ("id", message.id.clone()),
        ("offset id", message.offset_id.clone()),
        ("topic", message.topic.clone()),
        ("place", format!("{}, queue {}{offset}", message.group, message.queue)),
        ("state", state),
        ("sent", format!("{} from {}", time(message.born_millis), message.born_host)),
        ("stored", time(message.stored_millis)),
        ("tag", or_dash(message.tag.as_ref())),
        ("keys", message.keys.join(" ")),
        ("properties", properties.join(" ")),
        ("body", preview(message, BODY_SHOWN_LEN)),
    ]);
    let fates = story.fates.iter().map(|fate| {
        let until = or_dash(fate.until_millis.map(time));
        let state = fate.cause.as_ref().map_or(fate.state.clone(), |cause| format!("{} ({cause})", fate.state));
        [fate.consumer_group.clone(), state, fate.failures.to_string(), until]
    });
    let unread = || (story.state == "stored").then(|| "No consumer group reads its topic.".to_owned());
    sections([Some(facts), titled(["CONSUMER GROUP", "STATE", "FAILURES", "UNTIL"], fates).or_else(unread)])
}
