//! Translates consumption by lease: receives, subscriptions to lite topics, and what a consumer does with a receipt
//! handle. Leases whose stream is cut short are given back.

use ferrymq_broker::pb::subscribe::{Action, Start};
use ferrymq_broker::{Error, Leased, Receive, Refusal, Unsent};
use ferrymq_model::names;
use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::{Edge, Messages, encode, nothing_found};
use crate::api::offset_option::{OffsetType, Policy};
use crate::api::{
    AckMessageRequest, AckMessageResultEntry, ChangeInvisibleDurationRequest, Code,
    ForwardMessageToDeadLetterQueueRequest, LiteSubscriptionAction, ReceiveMessageRequest, SyncLiteSubscriptionRequest,
};
use crate::caller::Caller;
use crate::failure::{Failure, InField, Result, status};
use crate::fields;

/// The most entries in one ack.
const ENTRIES_MAX: usize = 4096;

/// A receive takes from all of the topic's queues, whichever one is named, since Node always names the first.
///
/// The request is consumed here, so that nothing else of it is kept while the receive waits.
fn decode(caller: &Caller, request: ReceiveMessageRequest) -> Result<Receive> {
    let (group, topic) =
        (fields::group(&request.group)?, fields::topic(&fields::queue(&request.message_queue)?.topic)?);
    let invisible = (!request.auto_renew).then(|| fields::invisible(request.invisible_duration)).transpose()?;
    let wait = fields::duration(Code::IllegalPollingTime, "long_polling_timeout", request.long_polling_timeout)?;
    let messages_max = fields::batch_size(request.batch_size)?;
    Ok(Receive {
        consumer_group: group.to_owned(),
        topic: topic.into(),
        client_id: Some(caller.client.id.clone()),
        filter: fields::filter(request.filter_expression)?,
        messages_max,
        invisible,
        pushed: request.auto_renew,
        ordered: false,
        from_oldest: false,
        attempt_id: request.attempt_id.filter(|id| !id.is_empty()),
        wait: caller.wait(wait),
    })
}

/// A route names a topic that a first send would create, so a receive waits for that as it does for a message.
async fn lease(edge: &Edge, caller: &Caller, request: Receive) -> Result<(Vec<Leased>, Unsent)> {
    let (broker, start) = (&edge.broker, Instant::now());
    loop {
        let rest = Receive { wait: request.wait.saturating_sub(start.elapsed()), ..request.clone() };
        match broker.leases.receive(caller.user.clone(), caller.client.session.clone(), rest).await {
            Err(Error::Refused(Refusal::NoSuchTopic(name))) if broker.topics.is_created_by_send(&name) => {
                caller.client.awaits(&caller.user, &request).await?;
                if !broker.topics.wait_for(&caller.user, &name, start, request.wait).await? {
                    return Err(nothing_found());
                }
            }
            leased => return Ok(leased?),
        }
    }
}

pub async fn receive(edge: &Edge, caller: Caller, request: ReceiveMessageRequest) -> Result<Messages> {
    let receive = decode(&caller, request)?;
    let (leased, unsent) = lease(edge, &caller, receive).await?;
    if leased.is_empty() {
        return Err(nothing_found());
    }
    let encoder = caller.client.telemetry.encoder;
    let messages = stream::iter(leased).then(move |Leased { delivery, receipt, attempt, invisible }| async move {
        let mut message = encode(encoder, delivery).await?;
        let system = message.system_properties.get_or_insert_default();
        system.receipt_handle = Some(fields::write_receipt(receipt));
        system.delivery_attempt = Some(attempt.try_into().unwrap_or(i32::MAX));
        system.invisible_duration = Some(fields::write_duration(invisible));
        Ok(message)
    });
    // The SDKs hand on nothing of a stream that is cut short.
    let end = stream::once(async move { unsent.sent() }).flat_map(|()| stream::empty());
    Ok(messages.chain(end).boxed())
}

pub async fn subscribe(edge: &Edge, caller: Caller, request: SyncLiteSubscriptionRequest) -> Result<()> {
    let of = (fields::group(&request.group)?, fields::topic(&request.topic)?);
    let action = LiteSubscriptionAction::try_from(request.action).in_field(Code::BadRequest, "action")?;
    let (action, lite_topics) = match action {
        LiteSubscriptionAction::PartialAdd => (Action::Add, request.lite_topic_set),
        LiteSubscriptionAction::PartialRemove => (Action::Remove, request.lite_topic_set),
        LiteSubscriptionAction::CompleteAdd => (Action::Replace, request.lite_topic_set),
        LiteSubscriptionAction::CompleteRemove => (Action::Replace, Vec::new()),
    };
    let checked = lite_topics.iter().try_for_each(|name| names::check_lite_topic(name));
    checked.in_field(Code::IllegalLiteTopic, "lite_topic_set")?;
    let start = request.offset_option.and_then(|option| option.offset_type).map(start).transpose()?.flatten();
    Ok(edge.broker.leases.subscribe(&caller.user, of, &caller.client.id, action, lite_topics, start).await?)
}

/// Returns `None` for the option that goes on where the consumer group is.
fn start(option: OffsetType) -> Result<Option<Start>> {
    let natural = |number| fields::natural(Code::IllegalOffset, "offset_option", number);
    Ok(match option {
        OffsetType::Policy(policy) => {
            match Policy::try_from(policy).in_field(Code::BadRequest, "offset_option.policy")? {
                Policy::Last => None,
                Policy::Min => Some(Start::Offset(0)),
                Policy::Max => Some(Start::BeforeEnd(0)),
            }
        }
        OffsetType::Offset(offset) => Some(Start::Offset(natural(offset)?)),
        OffsetType::TailN(count) => Some(Start::BeforeEnd(natural(count)?)),
        OffsetType::Timestamp(millis) => Some(Start::TimeMillis(natural(millis)?)),
    })
}

pub async fn ack(edge: &Edge, caller: Caller, request: &AckMessageRequest) -> Result<Vec<AckMessageResultEntry>> {
    let subject = (fields::group(&request.group)?, fields::topic(&request.topic)?);
    if !(1..=ENTRIES_MAX).contains(&request.entries.len()) {
        let cause = format!("there are {}; give from 1 to {ENTRIES_MAX}", request.entries.len());
        return Err(Failure::in_field(Code::BadRequest, "entries", cause));
    }
    let receipts = Vec::from_iter(request.entries.iter().map(|entry| fields::receipt(&entry.receipt_handle)));
    let well_formed = receipts.iter().flatten().copied().collect();
    let mut honoured = edge.broker.leases.ack(&caller.user, subject, well_formed).await?.into_iter();
    let outcomes = receipts.into_iter().map(|receipt| {
        receipt?;
        if honoured.next() == Some(true) { Ok(()) } else { Err(Error::StaleReceipt.into()) }
    });
    Ok(ack_entries(request, outcomes))
}

pub fn ack_entries(
    request: &AckMessageRequest,
    outcomes: impl Iterator<Item = Result<()>>,
) -> Vec<AckMessageResultEntry> {
    let entries =
        request.entries.iter().zip(outcomes).take(ENTRIES_MAX).map(|(entry, outcome)| AckMessageResultEntry {
            message_id: entry.message_id.clone(),
            receipt_handle: entry.receipt_handle.clone(),
            status: Some(status(&outcome)),
        });
    entries.collect()
}

pub async fn change_invisible(edge: &Edge, caller: Caller, request: &ChangeInvisibleDurationRequest) -> Result<()> {
    let subject = (fields::group(&request.group)?, fields::topic(&request.topic)?);
    let receipt = fields::receipt(&request.receipt_handle)?;
    let invisible = fields::invisible(request.invisible_duration)?;
    Ok(edge.broker.leases.change_invisible(&caller.user, subject, receipt, invisible, request.suspend()).await?)
}

pub async fn dead_letter(edge: &Edge, caller: Caller, request: ForwardMessageToDeadLetterQueueRequest) -> Result<()> {
    let subject = (fields::group(&request.group)?, fields::topic(&request.topic)?);
    match edge.broker.leases.dead_letter(&caller.user, subject, fields::receipt(&request.receipt_handle)?).await {
        // The message is settled, or is another delivery's to settle. After any error the SDKs would ask for ever.
        Err(Error::StaleReceipt) => Ok(()),
        buried => Ok(buried?),
    }
}
