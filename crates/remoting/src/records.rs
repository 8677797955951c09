//! Writes stored messages in the form that clients decode.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::{Bytes, BytesMut};
use bytestring::ByteString;
use ferrymq_broker::Delivery;
use ferrymq_model::limits::TOPIC_LEN_MAX;
use ferrymq_model::{Position, property};
use ferrymq_net::Listener;
use ferrymq_wire::record::{OffsetMessageId, Record};
use ferrymq_wire::{Connection, Frame, Language, response};
use smallvec::SmallVec;

use crate::failure::{Failure, Result};

/// Clients trace a message only if these are in its send's response, and in its record.
pub(crate) const TRACING: [(&str, &str); 2] = [(property::REGION, "DefaultRegion"), (property::TRACE_ON, "true")];
/// The version of Java 5.1.0, which is the first client that decodes long topics.
const LONG_TOPICS_SINCE: i32 = 433;
/// An upper bound on a record's fixed part and the properties that are added to it.
const OVERHEAD_LEN: usize = 192;

/// Whether a client can decode a record whose topic is over the usual limit, as that of a retry can be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct LongTopics(pub bool);

impl LongTopics {
    pub fn of(request: &Frame) -> Self {
        Self(request.language == Language::Java && request.version >= LONG_TOPICS_SINCE)
    }
}

pub(crate) struct Records {
    pub cluster: String,
    pub group: String,
    pub listener: Arc<Listener>,
}

impl Records {
    pub fn store_host(&self, connection: &Connection) -> SocketAddr {
        self.listener.store_host.for_client(connection.local_addr())
    }

    pub fn id(&self, connection: &Connection, position: Position) -> OffsetMessageId {
        OffsetMessageId { store_host: self.store_host(connection), position: position.0 as i64 }
    }

    pub fn encode(
        &self,
        connection: &Connection,
        long_topics: LongTopics,
        deliveries: &[Delivery],
        extra: &[(&str, &str)],
    ) -> Result<Bytes> {
        let len = |it: &Delivery| it.message.stored_len() + it.topic.len() + self.cluster.len() + OVERHEAD_LEN;
        let mut out = BytesMut::with_capacity(deliveries.iter().map(len).sum());
        let (store_host, mut topic) = (self.store_host(connection), ByteString::new());
        for delivery @ Delivery { placement, message, .. } in deliveries {
            let label = label(delivery, long_topics);
            if topic != label {
                topic = label.into();
            }
            let record = Record {
                topic: topic.clone(),
                queue_id: placement.queue.id as i32,
                queue_offset: placement.offset.unwrap_or_default().0 as i64,
                position: placement.position.0 as i64,
                flag: message.flag,
                sys_flag: message.sys_flag,
                born_timestamp: message.born_millis,
                born_host: message.born_host,
                store_timestamp: placement.stored.0 as i64,
                store_host,
                reconsume_times: message.retries.try_into().unwrap_or(i32::MAX),
                prepared_position: message.half.unwrap_or_default().0 as i64,
                body_crc: message.body.crc(),
                body: message.body.bytes().clone(),
                properties: message.properties.text().as_bytes().clone(),
            };
            let transaction_id = message.half.and_then(|_| message.properties.get(property::ID));
            let mut added = SmallVec::<[_; 8]>::from_slice(extra);
            added.push((property::CLUSTER, &self.cluster));
            added.extend(TRACING.into_iter().chain(transaction_id.map(|id| (property::TRANSACTION_ID, id))));
            record.encode_with(&mut out, &added).map_err(|cause| Failure::refused(response::SYSTEM_ERROR, cause))?;
        }
        Ok(out.freeze())
    }
}

/// Returns the topic to write into a record. A client silently skips a record whose topic is too long for it, and would
/// put a retry's first topic back in any case.
fn label(delivery: &Delivery, long_topics: LongTopics) -> &str {
    if delivery.topic.len() <= TOPIC_LEN_MAX || long_topics.0 {
        return &delivery.topic;
    }
    let topic = delivery.message.properties.get(property::RETRY_TOPIC).unwrap_or(&delivery.topic);
    &topic[..topic.floor_char_boundary(TOPIC_LEN_MAX)]
}
