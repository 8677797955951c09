//! A message as one JSON object. `produce` reads what `consume --json` writes.

use std::collections::BTreeMap;

use anyhow::{Context, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use ferrymq_model::limits::BODY_LEN_MAX;
use ferrymq_model::{Excerpt, Message, parse_duration, property};
use ferrymq_proto::admin as pb;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

/// The keys that say where and when a message was stored. A copy gets its own.
const HISTORY: [&str; 11] = [
    "id",
    "offset_id",
    "topic",
    "group",
    "queue",
    "offset",
    "born_millis",
    "born_host",
    "stored_millis",
    "failures",
    "body_len",
];

#[derive(Serialize)]
pub struct Record<'a> {
    id: &'a str,
    offset_id: &'a str,
    topic: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    first_topic: Option<&'a str>,
    group: &'a str,
    queue: u32,
    offset: Option<u64>,
    born_millis: u64,
    born_host: &'a str,
    stored_millis: u64,
    failures: u32,
    tag: Option<&'a str>,
    keys: &'a [String],
    message_group: Option<&'a str>,
    properties: BTreeMap<&'a str, &'a str>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    system_properties: &'a BTreeMap<String, String>,
    #[serde(skip_serializing_if = "is_zero")]
    flag: i32,
    /// Set for a body that could not be inflated.
    #[serde(skip_serializing_if = "is_zero")]
    compression: i32,
    body_len: u64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    body_is_cut: bool,
    #[serde(flatten)]
    body: Body<'a>,
}

fn is_zero(number: &i32) -> bool {
    *number == 0
}

#[derive(Serialize)]
enum Body<'a> {
    #[serde(rename = "body")]
    Text(&'a str),
    #[serde(rename = "body_base64")]
    Base64(String),
}

impl<'a> From<&'a pb::Stored> for Record<'a> {
    fn from(stored: &'a pb::Stored) -> Self {
        let mut properties = BTreeMap::from_iter(stored.properties.iter().map(|(name, value)| (&**name, &**value)));
        let body = str::from_utf8(&stored.body);
        Self {
            id: &stored.id,
            offset_id: &stored.offset_id,
            topic: &stored.topic,
            first_topic: stored.first_topic.as_deref(),
            group: &stored.group,
            queue: stored.queue,
            offset: stored.offset,
            born_millis: stored.born_millis,
            born_host: &stored.born_host,
            stored_millis: stored.stored_millis,
            failures: stored.failures,
            tag: stored.tag.as_deref(),
            keys: &stored.keys,
            message_group: properties.remove(property::MESSAGE_GROUP),
            properties,
            system_properties: &stored.system_properties,
            flag: stored.flag,
            compression: stored.compression,
            body_len: stored.body_len,
            body_is_cut: (stored.body.len() as u64) < stored.body_len,
            body: body.map_or_else(|_| Body::Base64(BASE64_STANDARD.encode(&stored.body)), Body::Text),
        }
    }
}

/// Whether `consume --json` has written the line.
pub fn is_record(line: &[u8]) -> bool {
    serde_json::from_slice(line).is_ok_and(|fields| has_history(&fields))
}

/// No application's message has all these keys by chance.
fn has_history(fields: &BTreeMap<String, &RawValue>) -> bool {
    HISTORY.iter().all(|key| fields.contains_key(*key))
}

/// Whether it would be a message with --json.
pub fn is_draft(line: &[u8]) -> bool {
    str::from_utf8(line).is_ok_and(|line| read(line, pb::Draft::default()).is_ok())
}

/// What the line leaves out comes from `draft`.
pub fn read(line: &str, mut draft: pb::Draft) -> anyhow::Result<pb::Draft> {
    let (fields, mut bodies) = (fields(line)?, 0);
    draft.is_copy = has_history(&fields);
    for (key, value) in fields {
        match &*key {
            _ if value.get() == "null" => {}
            "body" => {
                // Any other value is the body as it is written, with every digit of its numbers.
                let text = if value.get().starts_with('"') { parse(&key, value, "text")? } else { value.to_string() };
                (draft.body, bodies) = (text.into(), bodies + 1);
            }
            "body_base64" => {
                let bytes = BASE64_STANDARD.decode(parse::<String>(&key, value, "text")?);
                (draft.body, bodies) = (Bytes::from(bytes.context("body_base64 is not base64")?), bodies + 1);
            }
            "body_is_cut" => bail!("it holds only the start of a body; `ferrymq consume --json` gives all of it"),
            "tag" => draft.tag = Some(parse(&key, value, "text")?),
            "key" => draft.keys.push(parse(&key, value, "text")?),
            "keys" => draft.keys.extend(parse::<Vec<String>>(&key, value, r#"a list of texts, such as ["o-7"]"#)?),
            "message_group" => draft.message_group = Some(parse(&key, value, "text")?),
            "properties" => draft.properties.append(&mut parse(&key, value, r#"texts by name, such as {"n": "7"}"#)?),
            "system_properties" => draft.system_properties = parse(&key, value, "texts by name")?,
            "flag" => draft.flag = parse(&key, value, "a whole number of 32 bits")?,
            "compression" => draft.compression = parse(&key, value, "a whole number")?,
            "delay" => {
                let text: String = parse(&key, value, r#"a duration, such as "10s""#)?;
                draft.delay_millis = parse_delay(&text).map_err(|cause| anyhow!("the delay {cause}"))?;
            }
            _ if HISTORY.contains(&&*key) || key == "first_topic" => {}
            _ => bail!(
                "{} is no key of a message: there are body, body_base64, tag, key, keys, properties, delay, \
                 message_group and flag. To send each line as a body, pass --input text",
                Excerpt::from(&*key)
            ),
        }
    }
    ensure!(bodies == 1, "a message needs exactly one of body and body_base64");
    // Only a body that its producer had compressed can be this long, and the copy has to be compressed too.
    if draft.is_copy && draft.compression == 0 && draft.body.len() > BODY_LEN_MAX {
        (draft.body, draft.compression) = (ferrymq_model::compression::zlib(&draft.body), Message::COMPRESSED);
    }
    Ok(draft)
}

pub fn parse_delay(text: &str) -> Result<u64, String> {
    parse_duration(text).map(|delay| delay.as_millis().try_into().unwrap_or(u64::MAX))
}

fn fields(line: &str) -> anyhow::Result<BTreeMap<String, &RawValue>> {
    serde_json::from_str(line).map_err(|cause| {
        let fault = if cause.is_data() {
            "is no JSON object".to_owned()
        } else {
            format!("stops being JSON at column {}", cause.column())
        };
        anyhow!(r#"it {fault}; write each message on one line, as in {{"body": "hello"}}, or pass --input text"#)
    })
}

fn parse<T: DeserializeOwned>(key: &str, value: &RawValue, expected: &str) -> anyhow::Result<T> {
    serde_json::from_str(value.get()).map_err(|_| anyhow!("{key} takes {expected}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_overrides_the_flags_and_keeps_a_json_body_as_written() {
        let flags = pb::Draft { tag: Some("old".into()), keys: vec!["all".into()], ..Default::default() };
        let line = r#" {"body": {"z": 1.10, "a": 12345678901234567890123}, "tag": "new", "key": "k", "delay": "2s"} "#;
        let draft = read(line, flags).unwrap();
        assert_eq!(draft.body, r#"{"z": 1.10, "a": 12345678901234567890123}"#);
        assert_eq!((draft.tag.as_deref(), draft.delay_millis), (Some("new"), 2000));
        assert_eq!(draft.keys, ["all", "k"]);
    }

    #[test]
    fn a_bad_line_says_what_is_expected() {
        for (line, words) in [
            (r#"{"body": "a" "tag": "b"}"#, "column 14"),
            (r#"["a"]"#, "no JSON object"),
            (r#"{"tag": "b"}"#, "exactly one of"),
            (r#"{"body": "a", "body_base64": "YQ=="}"#, "exactly one of"),
            (r#"{"body_base64": "?"}"#, "not base64"),
            (r#"{"body": "a", "tags": "b"}"#, r#""tags" is no key"#),
            (r#"{"body": "a", "keys": "b"}"#, "keys takes a list"),
            (r#"{"body": "a", "delay": 10}"#, "delay takes a duration"),
            (r#"{"body": "a", "delay": "10"}"#, "needs a unit"),
        ] {
            let error = read(line, pb::Draft::default()).unwrap_err().to_string();
            assert!(error.contains(words), "{line}: {error}");
        }
    }
}
