//! Reads a message from one line of JSON, which may be one that `consume --json` has written.

use std::collections::BTreeMap;

use anyhow::{Context, anyhow, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use ferrymq_model::limits::BODY_LEN_MAX;
use ferrymq_model::{Excerpt, Message, parse_duration};
use ferrymq_proto::admin as pb;
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;

/// The keys that say where and when a message was stored. A copy gets its own.
const STORED_KEYS: [&str; 11] = [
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

/// Whether `consume --json` has written the line.
pub fn is_from_consume(line: &[u8]) -> bool {
    serde_json::from_slice(line).is_ok_and(|fields| has_stored_keys(&fields))
}

/// Whether a line has all the keys of a stored message, which no application's own body has by chance.
fn has_stored_keys(fields: &BTreeMap<String, &RawValue>) -> bool {
    STORED_KEYS.iter().all(|key| fields.contains_key(*key))
}

/// Whether the line would be a valid message with --json.
pub fn is_message(line: &[u8]) -> bool {
    str::from_utf8(line).is_ok_and(|line| read(line, pb::Draft::default()).is_ok())
}

/// Reads a line as a message. What the line leaves out comes from `draft`.
pub fn read(line: &str, mut draft: pb::Draft) -> anyhow::Result<pb::Draft> {
    let (fields, mut bodies) = (fields(line)?, 0);
    draft.is_copy = has_stored_keys(&fields);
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
            _ if STORED_KEYS.contains(&&*key) || key == "first_topic" => {}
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
