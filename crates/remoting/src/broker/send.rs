//! Translates sends: single ones, batches and replies. A body is never copied here.

use std::fmt;
use std::sync::Arc;

use bytestring::ByteString;
use ferrymq_broker::{Receipt, SendRequest, Template};
use ferrymq_model::limits::{self, BODY_LEN_MAX};
use ferrymq_model::{Body, Message, Properties};
use ferrymq_wire::record::{BatchEntry, OffsetMessageId};
use ferrymq_wire::{Connection, FieldError, Frame, Language, request};
use futures::FutureExt;
use smallvec::{SmallVec, smallvec};

use super::{Edge, unless_negative};
use crate::failure::{Failure, Result};
use crate::handlers::{AnswerOrder, Completion, Source};
use crate::records::TRACING;

/// The bits of `sysFlag` that describe a record's layout, and so are not the producer's to set.
const LAYOUT_BITS: i32 = 0xF0;

pub(super) fn send(edge: &Arc<Edge>, from: Source, request: Frame) -> Result<(impl Completion + use<>, AnswerOrder)> {
    let send = decode(&from.connection, request)?;
    let (topic, producers) = (send.topic.clone(), &edge.broker.producers);
    let order = if producers.answers_in_order(&send) { AnswerOrder::Log } else { AnswerOrder::Any };
    let receipt = producers.send(&from.caller, Some(&edge.session(&from.connection)), send)?;
    let (edge, first_id) = (edge.clone(), edge.records.id(&from.connection, Default::default()));
    Ok((receipt.map(move |receipt| Ok(respond(&edge, &topic, first_id, &receipt?))), order))
}

fn decode(connection: &Connection, request: Frame) -> Result<SendRequest> {
    let has_long_keys = matches!(request.code, request::SEND_MESSAGE | request::SEND_REPLY_MESSAGE);
    // Each field has a long name, and a short one in the later request codes.
    let (key, fields) = (|long, short| if has_long_keys { long } else { short }, &request.fields);
    let topic_key = key("topic", "b");
    let message = |body| {
        Ok::<_, Failure>(Message {
            flag: fields.optional(key("flag", "h"))?.unwrap_or(0),
            sys_flag: fields.optional(key("sysFlag", "f"))?.unwrap_or(0) & !LAYOUT_BITS,
            born_millis: fields.optional(key("bornTimestamp", "g"))?.unwrap_or(0),
            born_host: connection.peer_addr(),
            retries: unless_negative(&request, key("reconsumeTimes", "j"))?.unwrap_or(0),
            half: None,
            properties: Properties::new(fields.get_shared(key("properties", "i")).unwrap_or_default()),
            body: Body::new(body),
        })
    };
    // C++ writes 1 for true.
    let is_batch = fields.get(key("batch", "m")).is_some_and(|it| it == "1" || it.eq_ignore_ascii_case("true"));
    let messages = match is_batch {
        true => unpack(&request, &message(Default::default())?)?,
        false => smallvec![message(request.body.clone())?],
    };
    let template_queues = unless_negative(&request, key("defaultTopicQueueNums", "d"))?;
    let template = fields.get_shared(key("defaultTopic", "c")).zip(template_queues);
    // Go writes 0 whether or not its consumer has a limit.
    let is_meant = |&retries_max: &u32| retries_max > 0 || request.language != Language::Go;
    Ok(SendRequest {
        topic: fields.get_shared(topic_key).ok_or(FieldError::Missing { key: topic_key })?,
        queue: unless_negative(&request, key("queueId", "e"))?,
        template: template.map(|(topic, queues)| Template { topic, queues }),
        producer_group: fields.get_shared(key("producerGroup", "a")).unwrap_or_default(),
        retries_max: unless_negative(&request, key("maxReconsumeTimes", "l"))?.filter(is_meant),
        is_reply: matches!(request.code, request::SEND_REPLY_MESSAGE | request::SEND_REPLY_MESSAGE_V2),
        is_admitted: false,
        messages,
    })
}

/// Splits a batch into messages. Each entry takes from `header` what it does not say itself.
fn unpack(request: &Frame, header: &Message) -> Result<SmallVec<[Message; 1]>> {
    limits::check("the batch's length in bytes", request.body.len(), BODY_LEN_MAX).map_err(Failure::illegal_message)?;
    let entries = BatchEntry::decode_all(request.body.clone()).map_err(Failure::illegal_message)?;
    let inherited_len = entries.len() * header.properties.text().len();
    limits::check("the length in bytes of the properties that the batch repeats", inherited_len, BODY_LEN_MAX)
        .map_err(Failure::illegal_message)?;
    let messages = entries.into_iter().enumerate().map(|(index, BatchEntry { flag, body, properties })| {
        let not_text =
            |_| Failure::illegal_message(format_args!("entry {index} of the batch has properties that are not UTF-8"));
        let mut properties = Properties::new(ByteString::try_from(properties).map_err(not_text)?);
        properties.inherit(&header.properties);
        Ok(Message { flag, properties, body: Body::new(body), ..*header })
    });
    messages.collect()
}

fn respond(edge: &Edge, topic: &str, id: OffsetMessageId, receipt: &Receipt) -> Frame {
    let sent = &receipt.sent;
    let ids = fmt::from_fn(|out| {
        sent.positions.iter().enumerate().try_for_each(|(index, position)| {
            let separator = if index == 0 { "" } else { "," };
            write!(out, "{separator}{}", OffsetMessageId { position: position.0 as i64, ..id })
        })
    });
    let mut response = Frame::success()
        .with("msgId", ids)
        .with("queueId", sent.queue)
        .with("queueOffset", sent.offset.unwrap_or_default());
    TRACING.into_iter().for_each(|(key, value)| response.fields.set(key, value));
    if sent.positions.len() == 1 {
        response.fields.set("transactionId", &receipt.id);
    }
    if let Some(handle) = receipt.recall_handle(edge.broker.name(), topic) {
        response.fields.set("recallHandle", handle);
    }
    response
}
