//! `ferrymq message`.

use anyhow::ensure;
use clap::Subcommand;
use ferrymq_admin::STORIES_MAX;
use ferrymq_proto::admin as pb;
use serde_json::json;

use super::calls::read;
use super::noun::Noun;
use super::output::{complete, fields, sections, titled};
use super::record::Record;
use crate::escape;
use crate::terminal::{note, or_dash, time};

const BODY_SHOWN_LEN: usize = 1024;

pub const EXAMPLES: &str = "\
Examples:
  ferrymq message find --key order-1042
  ferrymq message find --id 7F00000100002A9F0000000000040000 --topic orders --json";

pub type Message = Noun<Verb>;

#[derive(Subcommand)]
pub enum Verb {
    /// Find messages, and tell what each consumer group has done with them
    #[command(group = clap::ArgGroup::new("by").required(true))]
    Find {
        /// The id that its producer was given, or its offset id
        #[arg(long, group = "by")]
        id: Option<String>,
        /// One of its keys
        #[arg(long, group = "by")]
        key: Option<String>,
        /// Look in this topic only
        #[arg(long)]
        topic: Option<String>,
        /// Show at most so many
        #[arg(long, value_name = "COUNT", default_value_t = STORIES_MAX as u32)]
        #[arg(value_parser = clap::value_parser!(u32).range(1..=STORIES_MAX as i64))]
        limit: u32,
    },
}

pub async fn run(Noun { verb, output, server }: Message) -> anyhow::Result<()> {
    let Verb::Find { id, key, topic, limit } = verb;
    let sought = id.as_ref().map_or_else(|| format!("the key {}", or_dash(key.as_ref())), |id| format!("the id {id}"));
    let place = topic.as_ref().map_or_else(String::new, |topic| format!(" in {topic}"));
    let request = pb::FindRequest { group: server.group(), topic: topic.unwrap_or_default(), id, key, limit };
    let api = server.open().await?;
    let found = read(async || api.messages().find_messages(request.clone()).await).await?;
    let stories = Vec::from_iter(found.stories.iter().map(|it| {
        let message = it.message.as_ref().map(Record::from);
        json!({"message": message, "state": it.state, "due_millis": it.due_millis, "fates": it.fates})
    }));
    output.show(&json!({"stories": stories, "missing": found.missing}), || {
        sections(found.stories.iter().map(|story| Some(tell(story, story.message.as_ref()?))))
    })?;
    complete(&found.missing)?;
    ensure!(
        !stories.is_empty(),
        "no message{place} has {sought}; check the spelling, and whether it is older than retention.age"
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

fn tell(story: &pb::Story, message: &pb::Stored) -> String {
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

/// The start of a body, cut between two characters.
pub fn preview(message: &pb::Stored, len_max: usize) -> String {
    let is_within_character = |len: &usize| message.body.get(*len).is_some_and(|byte| byte & 0xc0 == 0x80);
    let len = (len_max.saturating_sub(3)..=len_max).rfind(|len| !is_within_character(len)).unwrap_or(len_max);
    let shown = message.body.get(..len).unwrap_or(&message.body);
    match shown.len() as u64 >= message.body_len {
        true => escape::body(shown),
        false if message.body.is_empty() => format!("({} bytes, which you may not read)", message.body_len),
        false => format!("{}... ({} bytes)", escape::body(shown), message.body_len),
    }
}
