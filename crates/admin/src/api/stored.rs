//! Stored messages as the admin API shows them, and pages of them.

use std::collections::BTreeMap;

use bytes::Bytes;
use ferrymq_access::{Caller, Guard, Visibility};
use ferrymq_broker::Cursors;
use ferrymq_broker::PAGE_LEN;
use ferrymq_broker::first_topic;
use ferrymq_broker::{Delivery, keys_of};
use ferrymq_model::{QueueOffset, property};
use ferrymq_proto::admin as pb;
use ferrymq_wire::record::OffsetMessageId;
use prost::Message;

use super::Parts;

/// Of a body in a list.
pub(super) const PREVIEW_LEN: usize = 64 << 10;

impl Parts {
    pub(super) fn stored(&self, delivery: &Delivery, body_len_max: usize) -> pb::Stored {
        let Delivery { topic, placement, message } = delivery;
        let [id, tag, keys, born_host] =
            message.properties.get_each([property::ID, property::TAG, property::KEYS, property::BORN_HOST]);
        let properties = |is_wanted: fn(&str) -> bool| {
            let wanted = message.properties.iter().filter(|(name, _)| is_wanted(name));
            wanted.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
        };
        let compression = message.sys_flag & ferrymq_model::Message::COMPRESSION;
        let (body, listener) = (message.body.bytes(), self.listener.get());
        let store_host = listener.map_or(self.broker_port, |it| it.store_host.for_client(self.broker_port));
        pb::Stored {
            id: id.unwrap_or_default().to_owned(),
            offset_id: OffsetMessageId { store_host, position: placement.position.0 as i64 }.to_string(),
            topic: topic.to_string(),
            first_topic: Some(first_topic(delivery)).filter(|first| **first != **topic).map(str::to_owned),
            group: self.group.clone().unwrap_or_default(),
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
}

/// A copy needs the rights to its first topic too.
pub(super) fn sight(guard: &Guard, caller: &Caller, stored: &pb::Stored) -> Visibility {
    let topics = [&stored.topic].into_iter().chain(&stored.first_topic);
    topics.map(|topic| guard.visibility(caller, topic)).min().unwrap_or(Visibility::Nothing)
}

/// Leaves only the envelope, unless the caller may see the contents.
pub(super) fn seal(guard: &Guard, caller: &Caller, stored: &mut pb::Stored) {
    if sight(guard, caller, stored) != Visibility::Contents {
        (stored.body, stored.tag, stored.keys, stored.properties) = (Bytes::new(), None, Vec::new(), BTreeMap::new());
        (stored.flag, stored.system_properties) = (0, BTreeMap::new());
    }
}

pub(super) fn read_cursors(group: &str, cursors: &[pb::Cursor]) -> Cursors {
    cursors.iter().filter(|it| it.group == group).map(|it| (it.queue, QueueOffset(it.offset))).collect()
}

pub(super) fn write_cursors(group: &str, cursors: Cursors) -> Vec<pb::Cursor> {
    cursors.into_iter().map(|(queue, offset)| pb::Cursor { group: group.to_owned(), queue, offset: offset.0 }).collect()
}

/// One page from those of all groups. The cursors go back to what does not fit, and a silent group keeps its own.
pub(super) fn merge_pages(
    pages: impl IntoIterator<Item = (String, Vec<pb::Stored>, Vec<pb::Cursor>)>,
    before: &[pb::Cursor],
    count: usize,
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
    let kept = messages.iter().take(count).take_while(fits).count();
    for pb::Stored { group, queue, offset, .. } in messages.drain(kept..).rev() {
        cursors.insert((group, queue), offset.unwrap_or_default());
    }
    (messages, cursors.into_iter().map(|((group, queue), offset)| pb::Cursor { group, queue, offset }).collect())
}
