//! Translates receives, and subscriptions to lite topics. Leases whose stream is cut short are given back.

use ferrymq_broker::pb::subscribe::{Action, Start};
use ferrymq_broker::{Error, Leased, Receive, Refusal, Unsent};
use ferrymq_model::names;
use futures::{StreamExt, stream};
use tokio::time::Instant;

use super::{Edge, Messages, encode, nothing_found};
use crate::api::offset_option::{OffsetType, Policy};
use crate::api::{Code, LiteSubscriptionAction, ReceiveMessageRequest, SyncLiteSubscriptionRequest};
use crate::caller::Caller;
use crate::failure::{Failure, Result};
use crate::fields;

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
    let action = LiteSubscriptionAction::try_from(request.action)
        .map_err(|cause| Failure::in_field(Code::BadRequest, "action", cause))?;
    let (action, lite_topics) = match action {
        LiteSubscriptionAction::PartialAdd => (Action::Add, request.lite_topic_set),
        LiteSubscriptionAction::PartialRemove => (Action::Remove, request.lite_topic_set),
        LiteSubscriptionAction::CompleteAdd => (Action::Replace, request.lite_topic_set),
        LiteSubscriptionAction::CompleteRemove => (Action::Replace, Vec::new()),
    };
    let checked = lite_topics.iter().try_for_each(|name| names::check_lite_topic(name));
    checked.map_err(|cause| Failure::in_field(Code::IllegalLiteTopic, "lite_topic_set", cause))?;
    let start = request.offset_option.and_then(|option| option.offset_type).map(start).transpose()?.flatten();
    Ok(edge.broker.leases.subscribe(&caller.user, of, &caller.client.id, action, lite_topics, start).await?)
}

/// Returns `None` for the option that goes on where the consumer group is.
fn start(option: OffsetType) -> Result<Option<Start>> {
    let natural = |number| fields::natural(Code::IllegalOffset, "offset_option", number);
    Ok(match option {
        OffsetType::Policy(policy) => match Policy::try_from(policy) {
            Ok(Policy::Last) => None,
            Ok(Policy::Min) => Some(Start::Offset(0)),
            Ok(Policy::Max) => Some(Start::BeforeEnd(0)),
            Err(cause) => return Err(Failure::in_field(Code::BadRequest, "offset_option.policy", cause)),
        },
        OffsetType::Offset(offset) => Some(Start::Offset(natural(offset)?)),
        OffsetType::TailN(count) => Some(Start::BeforeEnd(natural(count)?)),
        OffsetType::Timestamp(millis) => Some(Start::TimeMillis(natural(millis)?)),
    })
}
