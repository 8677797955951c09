//! Stored messages as the admin API shows them, and pages of them that are merged from all groups.

use std::collections::BTreeMap;

use bytes::Bytes;
use ferrymq_access::Visibility;
use ferrymq_broker::{Cursors, Delivery, PAGE_LEN, PAGE_MESSAGES_MAX, first_topic, keys_of};
use ferrymq_model::{Body, Message, QueueOffset, property};
use ferrymq_proto::admin as pb;
use ferrymq_wire::record::OffsetMessageId;
use prost::Message as _;

use crate::call::Call;
use crate::local_node::LocalNode;
use crate::services::listing::limit;

/// The most bytes of each body in a list.
pub const PREVIEW_LEN: usize = 64 << 10;

/// Decompresses the body. One that does not inflate stays as it is.
pub fn inflated(mut delivery: Delivery) -> Delivery {
    if delivery.is_compressed()
        && let Some(body) = delivery.plain_body()
    {
        let message = &mut delivery.message;
        (message.body, message.sys_flag) = (Body::new(body), message.sys_flag & !Message::COMPRESSED);
    }
    delivery
}

pub fn stored(node: &LocalNode, delivery: &Delivery, body_len_max: usize) -> pb::Stored {
    let Delivery { topic, placement, message } = delivery;
    let [id, tag, keys, born_host] =
        message.properties.get_each([property::ID, property::TAG, property::KEYS, property::BORN_HOST]);
    let properties = |is_wanted: fn(&str) -> bool| {
        let wanted = message.properties.iter().filter(|(name, _)| is_wanted(name));
        wanted.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    };
    let compression = message.sys_flag & Message::COMPRESSION;
    let (body, store_host) = (message.body.bytes(), node.store_host());
    pb::Stored {
        id: id.unwrap_or_default().to_owned(),
        offset_id: OffsetMessageId { store_host, position: placement.position.0 as i64 }.to_string(),
        topic: topic.to_string(),
        first_topic: Some(first_topic(delivery)).filter(|first| **first != **topic).map(str::to_owned),
        group: node.options.group.clone().unwrap_or_default(),
        queue: placement.queue.id,
        offset: placement.offset.map(|offset| offset.0),
        tag: tag.map(str::to_owned),
        keys: keys_of(keys).map(str::to_owned).collect(),
        properties: properties(|name| !property::is_reserved(name)),
        system_properties: properties(|name| property::DESCRIPTIVE.contains(&name)),
        flag: message.flag,
        compression: if delivery.is_compressed() { compression } else { 0 },
        body: body.slice(..body.len().min(body_len_max)),
        body_len: body.len() as u64,
        born_millis: message.born_millis.try_into().unwrap_or(0),
        born_host: born_host.map_or_else(|| message.born_host.to_string(), str::to_owned),
        stored_millis: placement.stored.0,
        failures: message.retries,
    }
}

/// How much of the message the caller may see. A copy needs the rights to its first topic too.
pub fn visibility<Q>(call: &Call<Q>, stored: &pb::Stored) -> Visibility {
    let topics = [&stored.topic].into_iter().chain(&stored.first_topic);
    topics.map(|topic| call.guard().visibility(&call.caller, topic)).min().unwrap_or(Visibility::Nothing)
}

/// Leaves only the envelope, unless the caller may see the contents.
pub fn redact<Q>(call: &Call<Q>, stored: &mut pb::Stored) {
    if visibility(call, stored) != Visibility::Contents {
        (stored.body, stored.tag, stored.keys, stored.properties) = (Bytes::new(), None, Vec::new(), BTreeMap::new());
        (stored.flag, stored.system_properties) = (0, BTreeMap::new());
    }
}

pub fn read_cursors(group: &str, cursors: &[pb::Cursor]) -> Cursors {
    cursors.iter().filter(|it| it.group == group).map(|it| (it.queue, QueueOffset(it.offset))).collect()
}

pub fn write_cursors(group: &str, cursors: Cursors) -> Vec<pb::Cursor> {
    cursors.into_iter().map(|(queue, offset)| pb::Cursor { group: group.to_owned(), queue, offset: offset.0 }).collect()
}

/// Makes one redacted page from those of all groups. The cursors go back to the messages that do not fit, and a group
/// that has not answered keeps the cursors that it had `before`.
pub fn merge_pages<Q>(
    call: &Call<Q>,
    pages: impl IntoIterator<Item = (String, Vec<pb::Stored>, Vec<pb::Cursor>)>,
    before: &[pb::Cursor],
    given_limit: u32,
) -> (Vec<pb::Stored>, Vec<pb::Cursor>) {
    let entry = |cursor: pb::Cursor| ((cursor.group, cursor.queue), cursor.offset);
    let (mut messages, mut cursors) = (Vec::new(), BTreeMap::from_iter(before.iter().cloned().map(entry)));
    for (group, page, after) in pages {
        messages.extend(page);
        // Another node gives back the cursors of the other groups as it got them.
        cursors.extend(after.into_iter().filter(|cursor| cursor.group == group).map(entry));
    }
    // Store times never go back within a group, so this keeps each group's order.
    messages.sort_by_key(|message| message.stored_millis);
    let mut len = 0;
    let fits = |message: &&pb::Stored| {
        let has_room = len < PAGE_LEN;
        len += message.encoded_len();
        has_room
    };
    let kept = messages.iter().take(limit(given_limit, PAGE_MESSAGES_MAX)).take_while(fits).count();
    for pb::Stored { group, queue, offset, .. } in messages.drain(kept..).rev() {
        cursors.insert((group, queue), offset.unwrap_or_default());
    }
    messages.iter_mut().for_each(|message| redact(call, message));
    (messages, cursors.into_iter().map(|((group, queue), offset)| pb::Cursor { group, queue, offset }).collect())
}
