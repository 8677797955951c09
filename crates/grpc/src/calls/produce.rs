//! Translates a producer's calls. The SDKs have no producer groups, so a topic's name serves as one.

use ferrymq_broker::{Error, Recall, Receipt, Refusal, SendRequest};
use ferrymq_model::{Excerpt, Position, limits, property};
use futures::future::{OptionFuture, join_all};

use super::Edge;
use super::routes::spread;
use crate::api::{
    Code, EndTransactionRequest, MessageType, RecallMessageRequest, SendMessageRequest, SendResultEntry,
    TransactionResolution,
};
use crate::caller::Caller;
use crate::failure::{Failure, InField, Result, status};
use crate::fields;
use crate::message::{Incoming, stored_type};

const BATCH_MAX: usize = 1024;
/// The most bytes in the bodies of one send, once they are inflated.
const BATCH_LEN_MAX: usize = 16 << 20;

/// Checks every message before it stores any.
pub async fn send(edge: &Edge, caller: Caller, request: SendMessageRequest) -> Result<Vec<SendResultEntry>> {
    let count = request.messages.len();
    limits::check("their number", count, BATCH_MAX).in_field(Code::PayloadTooLarge, "messages")?;
    let first = request.messages.first().ok_or("there are none").in_field(Code::MessageCorrupted, "messages")?;
    let name = fields::topic(&first.topic)?.to_owned();
    let mut checked = edge.broker.producers.begin_typed(&caller.user, &name, count)?;
    let (mut messages, mut len) = (Vec::with_capacity(count), 0);
    let mut inflated = caller.client.peer.inflow.share.take(0);
    for message in request.messages {
        let sent_len = message.body.len();
        if fields::topic(&message.topic)? != name {
            let cause = "it differs among the messages of one send";
            return Err(Failure::in_field(Code::MessageCorrupted, "topic", cause));
        }
        let incoming = Incoming::decode(message, caller.client.address())?;
        let growth = incoming.message.body.bytes().len().saturating_sub(sent_len);
        if growth > 0 && growth > inflated.share().room() {
            return Err(ferrymq_net::flow::Busy::count(inflated.share().budget()).into());
        }
        inflated.resize(inflated.amount() + growth);
        len += incoming.message.body.bytes().len();
        limits::check("the length of their bodies in bytes", len, BATCH_LEN_MAX)
            .in_field(Code::PayloadTooLarge, "messages")?;
        checked.check(stored_type(incoming.kind), &incoming.message).map_err(|cause| refusal(incoming.kind, cause))?;
        messages.push(incoming);
    }
    checked.admit(spread(edge, &name)).await?;

    let sends = messages.into_iter().map(|Incoming { kind, message }| {
        if kind == MessageType::Transaction {
            caller.client.produces(&name);
        }
        let id = message.properties.get(property::ID).unwrap_or_default().to_owned();
        let request = SendRequest {
            topic: name.as_str().into(),
            queue: None,
            template: None,
            producer_group: name.as_str().into(),
            retries_max: None,
            is_reply: false,
            is_admitted: true,
            messages: [message].into(),
        };
        let (sent, name) = (edge.broker.producers.send(&caller.user, Some(&caller.client.session), request), &name);
        async move {
            let receipt = async { sent?.await }.await.map_err(|cause| refusal(kind, cause));
            let entry = receipt.as_ref().map(|receipt| entry(edge, name, kind, receipt)).unwrap_or_default();
            SendResultEntry { status: Some(status(&receipt)), message_id: id, ..entry }
        }
    });
    Ok(join_all(sends).await)
}

/// Names the field behind a refusal of the broker, which alone knows how far ahead a time may be.
fn refusal(kind: MessageType, cause: Error) -> Failure {
    match (kind, &cause) {
        (MessageType::Delay, Error::IllegalMessage(_)) => {
            Failure::in_field(Code::IllegalDeliveryTime, "delivery_timestamp", cause)
        }
        (MessageType::Transaction, Error::IllegalMessage(_)) => {
            Failure::in_field(Code::BadRequest, "orphaned_transaction_recovery_duration", cause)
        }
        _ => cause.into(),
    }
}

fn entry(edge: &Edge, topic: &str, kind: MessageType, receipt: &Receipt) -> SendResultEntry {
    let (position, offset) = (receipt.sent.positions[0], receipt.sent.offset);
    SendResultEntry {
        transaction_id: if kind == MessageType::Transaction { position.to_string() } else { String::new() },
        offset: offset.unwrap_or_default().0 as i64,
        recall_handle: receipt.recall_handle(edge.broker.name(), topic).unwrap_or_default(),
        ..SendResultEntry::default()
    }
}

/// Takes a producer's decision. The answer to a check can arrive before the producer's own call, so a decision that
/// agrees with the first one succeeds.
pub async fn end_transaction(edge: &Edge, caller: Caller, request: EndTransactionRequest) -> Result<()> {
    let topic = fields::topic(&request.topic)?;
    let invalid = |cause: &str| {
        let id = Excerpt::from(&*request.transaction_id);
        Failure::in_field(Code::InvalidTransactionId, "transaction_id", format_args!("{id} {cause}"))
    };
    let half = Position(request.transaction_id.parse().map_err(|_| invalid("is not from a send"))?);
    let commit = match TransactionResolution::try_from(request.resolution).in_field(Code::BadRequest, "resolution")? {
        TransactionResolution::Unspecified => None,
        resolution => Some(resolution == TransactionResolution::Commit),
    };
    let resolved = commit.map(|commit| edge.broker.transactions.resolve(&caller.user, topic, half, commit));
    match OptionFuture::from(resolved.transpose()?).await.transpose() {
        Err(Error::Refused(Refusal::NoSuchHalf(_))) => {
            match edge.broker.transactions.was_committed(&caller.user, half).await {
                Ok(was_committed) if Some(was_committed) == commit => Ok(()),
                Ok(true) => Err(invalid("is already committed, and the first decision stands")),
                Ok(false) => Err(invalid("is already rolled back or abandoned, and the first decision stands")),
                Err(Error::NoSuchMessage(_)) => Err(invalid("is not from a send")),
                Err(cause) => Err(cause.into()),
            }
        }
        Err(Error::Refused(Refusal::OtherProducerGroup(_))) => Err(invalid("is not from a send to this topic")),
        ended => Ok(ended.map(drop)?),
    }
}

/// Returns the message's id.
pub async fn recall(edge: &Edge, caller: Caller, request: RecallMessageRequest) -> Result<String> {
    let (topic, group) = (fields::topic(&request.topic)?, edge.broker.name());
    let recall = Recall::from_handle(group, &request.recall_handle).filter(|recall| recall.topic == topic);
    let recall = recall.ok_or_else(|| {
        let cause =
            format!("{} is not from a send to topic {topic} in {group}", Excerpt::from(&*request.recall_handle));
        Failure::in_field(Code::BadRequest, "recall_handle", cause)
    })?;
    let id = recall.id.clone();
    edge.broker.producers.recall(&caller.user, recall)?.await?;
    Ok(id)
}
