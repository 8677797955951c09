//! A stored message as it is printed: as one JSON object, which `produce` reads back, or by the start of its body.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use ferrymq_model::property;
use ferrymq_proto::admin as pb;
use serde::Serialize;

use super::escape;

#[derive(Serialize)]
pub struct MessageJson<'a> {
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
    /// The compression flags of a body that could not be decompressed.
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

impl<'a> From<&'a pb::Stored> for MessageJson<'a> {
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

/// The start of a body, cut between two characters.
pub fn preview(message: &pb::Stored, len_max: usize) -> String {
    let mut shown = message.body.get(..len_max).unwrap_or(&message.body);
    if let Some(last) = shown.utf8_chunks().last().filter(|_| shown.len() < message.body.len()) {
        shown = &shown[..shown.len() - last.invalid().len()];
    }
    match shown.len() as u64 >= message.body_len {
        true => escape::body(shown),
        false if message.body.is_empty() => format!("({} bytes, which you may not read)", message.body_len),
        false => format!("{}... ({} bytes)", escape::body(shown), message.body_len),
    }
}
