//! Describes a message to apply, which reads no message itself, and so needs its length and its digests in the command.

use ferrymq_model::{Message, digest, property};
use ferrymq_state::pb;

/// Describes a copy that the broker makes. No producer can resend a copy, so it has no fingerprint for deduplication.
pub(crate) fn describe(message: &Message) -> pb::Attached {
    summary(message, message.properties.get_each([property::ID, property::TAG, property::KEYS, property::LITE_TOPIC]))
}

pub(crate) fn summary(message: &Message, [id, tag, keys, lite_topic]: [Option<&str>; 4]) -> pb::Attached {
    pb::Attached {
        len: message.stored_len() as u32,
        tag: digest::short(tag.unwrap_or_default()),
        id: digest::short(id.unwrap_or_default()),
        keys: keys_of(keys).map(digest::short).collect(),
        fingerprint: None,
        lite_topic: lite_topic.map(str::to_owned),
    }
}

/// The keys in the value of a message's `KEYS` property.
pub fn keys_of(keys: Option<&str>) -> impl Iterator<Item = &str> {
    keys.unwrap_or_default().split(' ').filter(|key| !key.is_empty())
}
