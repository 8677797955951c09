//! Writes a stored message as an SDK gets it. No compression is read by every SDK, so bodies go out inflated.

use std::fmt::Write;
use std::net::SocketAddr;

use bytes::Bytes;
use ferrymq_broker::{Delivery, keys_of};
use ferrymq_model::{Message, Timestamp, names, property};
use md5::{Digest as _, Md5};
use prost::Message as _;

use crate::api::{self, DeadLetterQueue, Digest, DigestType, Encoding, MessageType, Resource, SystemProperties};
use crate::fields::write_time;

/// The longest message for Node, which takes no frame over 4 MiB. The rest is room for the receipt.
const NODE_LEN_MAX: usize = (4 << 20) - 1024;

/// Encodes messages for one client.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MessageEncoder {
    pub is_node: bool,
    pub store_host: SocketAddr,
}

impl MessageEncoder {
    /// Whether encoding takes long enough to hold up other calls.
    pub fn is_heavy(delivery: &Delivery) -> bool {
        delivery.is_compressed() || delivery.message.body.bytes().len() > 256 << 10
    }

    pub fn encode(self, delivery: &Delivery) -> api::Message {
        let Delivery { topic, message, .. } = delivery;
        let (encoding, body) = match delivery.plain_body() {
            Some(body) => (Encoding::Identity, body),
            // A body that does not inflate goes as it is, for the consumer to find corrupt.
            None => (Encoding::Gzip, message.body.bytes().clone()),
        };
        let user = message.properties.iter().filter(|(name, _)| !property::is_reserved(name));
        let mut encoded = api::Message {
            topic: Some(Resource { name: topic.to_string(), ..Resource::default() }),
            user_properties: user.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            system_properties: Some(self.system_properties(delivery)),
            body: Bytes::new(),
        };
        match self.is_node && encoding == Encoding::Identity && encoded.encoded_len() + body.len() > NODE_LEN_MAX {
            true => set_body(&mut encoded, Encoding::Gzip, ferrymq_model::compression::gzip(&body)),
            false => set_body(&mut encoded, encoding, body),
        }
        encoded
    }

    fn system_properties(self, Delivery { topic, placement, message }: &Delivery) -> SystemProperties {
        let [id, tag, keys, message_group, lite_topic, priority, due, born_host, trace_context, first_topic] =
            message.properties.get_each([
                property::ID,
                property::TAG,
                property::KEYS,
                property::MESSAGE_GROUP,
                property::LITE_TOPIC,
                property::PRIORITY,
                property::TIMER_DUE_MILLIS,
                property::BORN_HOST,
                property::TRACE_CONTEXT,
                property::RETRY_TOPIC,
            ]);
        let origin = first_topic.zip(id).filter(|_| names::dead_lettered_group(topic).is_some());
        SystemProperties {
            message_id: id.unwrap_or_default().to_owned(),
            message_type: kind_of(message).into(),
            tag: tag.map(str::to_owned),
            keys: keys_of(keys).map(str::to_owned).collect(),
            message_group: message_group.map(str::to_owned),
            lite_topic: lite_topic.map(str::to_owned),
            priority: priority.and_then(|priority| priority.parse().ok()),
            delivery_timestamp: due.and_then(|due| due.parse().ok()).map(|due| write_time(Timestamp(due))),
            trace_context: trace_context.map(str::to_owned),
            born_timestamp: Some(write_time(Timestamp(message.born_millis.try_into().unwrap_or(0)))),
            born_host: born_host.map_or_else(|| message.born_host.to_string(), str::to_owned),
            store_timestamp: Some(write_time(placement.stored)),
            store_host: self.store_host.to_string(),
            queue_id: placement.queue.id as i32,
            queue_offset: placement.offset.map(|offset| offset.0 as i64),
            delivery_attempt: Some(message.retries.saturating_add(1).try_into().unwrap_or(i32::MAX)),
            dead_letter_queue: origin
                .map(|(topic, id)| DeadLetterQueue { topic: topic.to_owned(), message_id: id.to_owned() }),
            ..SystemProperties::default()
        }
    }
}

/// MD5 in upper case is the one digest that every SDK accepts.
fn set_body(message: &mut api::Message, encoding: Encoding, body: Bytes) {
    let mut checksum = String::with_capacity(32);
    Md5::digest(&body).iter().for_each(|byte| write!(checksum, "{byte:02X}").expect("a string takes any text"));
    let system = message.system_properties.get_or_insert_default();
    (system.body_encoding, system.body_digest) =
        (encoding.into(), Some(Digest { r#type: DigestType::Md5.into(), checksum }));
    message.body = body;
}

fn kind_of(message: &Message) -> MessageType {
    let marks = message.properties.iter().filter_map(|(name, _)| match name {
        property::HALF => Some((0, MessageType::Transaction)),
        property::DELAY_LEVEL
        | property::TIMER_DUE_MILLIS
        | property::TIMER_DELAY_MILLIS
        | property::TIMER_DELAY_SECONDS => Some((1, MessageType::Delay)),
        property::MESSAGE_GROUP => Some((2, MessageType::Fifo)),
        property::PRIORITY => Some((3, MessageType::Priority)),
        property::LITE_TOPIC => Some((4, MessageType::Lite)),
        _ => None,
    });
    let committed = message.half.map(|_| (0, MessageType::Transaction));
    marks.chain(committed).min().map_or(MessageType::Normal, |(_, kind)| kind)
}
