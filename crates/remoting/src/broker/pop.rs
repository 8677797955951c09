//! Translates pops and their acks, which are leases in remoting's form.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::{Error, Leased, Receive, pb};
use ferrymq_model::{Excerpt, QueueOffset, handle, limits};
use ferrymq_wire::body::{AckBatch, AckRange, JsonBody};
use ferrymq_wire::{Frame, response};
use futures::future::try_join_all;

use super::pull::filter_kind;
use super::{Edge, unless_negative};
use crate::failure::{Failure, Result};
use crate::handlers::{Completion, Source};
use crate::records::LongTopics;

const FROM_OLDEST: i32 = 0;
const BATCH_LEN_MAX: usize = 256 << 10;

pub(super) fn pop(edge: &Arc<Edge>, from: Source, request: Frame) -> Result<impl Completion + use<>> {
    let fields = &request.fields;
    let invisible = Duration::from_millis(fields.require("invisibleTime")?);
    let receive = Receive {
        consumer_group: fields.require("consumerGroup")?,
        topic: fields.require::<String>("topic")?.into(),
        client_id: None,
        filter: (filter_kind(fields.get("expType").unwrap_or_default())?, fields.optional("exp")?.unwrap_or_default()),
        messages_max: unless_negative(&request, "maxMsgNums")?.unwrap_or(1),
        invisible: Some(invisible),
        pushed: true,
        ordered: fields.optional("order")?.unwrap_or(false),
        from_oldest: fields.optional("initMode")? == Some(FROM_OLDEST),
        attempt_id: fields.optional("attemptId")?,
        wait: Duration::from_millis(unless_negative(&request, "pollTime")?.unwrap_or(0)),
    };
    let (edge, session) = (edge.clone(), edge.session(&from.connection));
    let long_topics = LongTopics::of(&request);
    Ok(async move {
        let (mut leased, unsent) = edge.broker.leases.receive(from.caller, session, receive).await?;
        let code = if leased.is_empty() { response::POLLING_TIMEOUT } else { response::SUCCESS };
        let token = leased.first().map_or(0, |leased| leased.receipt.token);
        // A batch of acks counts from the first offset that the client saw in each queue.
        leased.sort_by_key(|leased| (leased.receipt.queue, leased.receipt.offset));
        let deliveries = leased.into_iter().map(|Leased { mut delivery, attempt, .. }| {
            delivery.message.retries = attempt - 1;
            delivery
        });
        let records = edge.records.encode(&from.connection, long_topics, &Vec::from_iter(deliveries), &[])?;
        unsent.sent();
        Ok(with_lease(Frame::response(code), &edge, token, invisible).with("restNum", 0).with_body(records))
    })
}

fn with_lease(response: Frame, edge: &Edge, token: u32, invisible: Duration) -> Frame {
    response
        .with("popTime", edge.broker.now())
        .with("invisibleTime", invisible.as_millis())
        .with("reviveQid", handle::revive_id(token))
}

/// Returns the consumer group, the topic and the receipt.
fn decode_receipt(request: &Frame) -> Result<(String, String, pb::Receipt)> {
    let (fields, text) = (&request.fields, request.fields.require::<String>("extraInfo")?);
    let token = handle::token_in(&text);
    let not_ours = || Failure::illegal_message(format_args!("extraInfo {} is not from a pop", Excerpt::from(&*text)));
    let receipt = pb::Receipt {
        queue: fields.require("queueId")?,
        offset: fields.require("offset")?,
        token: token.ok_or_else(not_ours)?,
    };
    Ok((fields.require("consumerGroup")?, fields.require("topic")?, receipt))
}

pub(super) async fn ack(edge: Arc<Edge>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
    let (group, topic, receipt) = decode_receipt(&request)?;
    acked(edge.broker.leases.ack(&caller, (&group, &topic), vec![receipt]).await?)
}

pub(super) async fn ack_batch(edge: Arc<Edge>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
    limits::check("the batch's length in bytes", request.body.len(), BATCH_LEN_MAX).map_err(Failure::invalid)?;
    let ranges = AckBatch::decode(&request.body)?.acks;
    // Each bit becomes a receipt, so they are counted before any is kept.
    let count = ranges.iter().map(|range| Ok(receipts_in(range)?.count())).sum::<Result<usize>>()?;
    limits::check("the number of receipts", count, limits::RECEIPTS_MAX).map_err(Failure::invalid)?;
    let receipts = ranges.iter().map(|range| Ok(receipts_in(range)?.collect())).collect::<Result<Vec<_>>>()?;
    let subjects = ranges.iter().map(|range| (&*range.consumer_group, &*range.topic));
    let acks = subjects.zip(receipts).map(|(subject, receipts)| edge.broker.leases.ack(&caller, subject, receipts));
    acked(try_join_all(acks).await?.concat())
}

fn receipts_in(range: &AckRange) -> Result<impl Iterator<Item = pb::Receipt>> {
    let offsets = handle::offsets_in(&range.bits, QueueOffset(range.start_offset));
    let offsets = offsets.ok_or_else(|| Failure::invalid("b is not Base64"))?;
    // No lease has the token that stands in for a malformed one.
    let (queue, token) = (range.queue_id, handle::token_of(range.revive_queue_id).unwrap_or(u32::MAX));
    Ok(offsets.map(move |offset| pb::Receipt { queue, offset: offset.0, token }))
}

fn acked(honoured: Vec<bool>) -> Result<Frame> {
    if honoured.contains(&false) { Err(Error::StaleReceipt.into()) } else { Ok(Frame::success()) }
}

pub(super) async fn change_invisible(edge: Arc<Edge>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
    let (group, topic, receipt) = decode_receipt(&request)?;
    let invisible = Duration::from_millis(request.fields.require("invisibleTime")?);
    let suspend = request.fields.optional("suspend")?.unwrap_or(false);
    edge.broker.leases.change_invisible(&caller, (&group, &topic), receipt, invisible, suspend).await?;
    Ok(with_lease(Frame::success(), &edge, receipt.token, invisible))
}
