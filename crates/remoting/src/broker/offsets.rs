//! Translates the commits, queries and resets of a consumer group's offsets.

use std::sync::Arc;

use ferrymq_broker::pb;
use ferrymq_broker::pb::reset::Target;
use ferrymq_model::QueueOffset;
use ferrymq_wire::{Frame, Language, response};
use futures::future::OptionFuture;

use super::{Edge, unless_negative};
use crate::failure::{Failure, Result};
use crate::handlers::{Completion, Source};
use crate::push::offset_table;

pub(super) fn group_queue(request: &Frame) -> Result<pb::GroupQueue> {
    Ok(pb::GroupQueue {
        consumer_group: request.fields.require("consumerGroup")?,
        topic: request.fields.require("topic")?,
        queue: request.fields.require("queueId")?,
    })
}

pub(super) fn commit(edge: &Arc<Edge>, from: Source, request: Frame) -> Result<impl Completion + use<>> {
    let (queue, offset) = (group_queue(&request)?, request.fields.require::<i64>("commitOffset")?);
    let negative = |_| Failure::invalid(format_args!("commitOffset is {offset}, and must not be negative"));
    let offset = QueueOffset(offset.try_into().map_err(negative)?);
    let session = edge.session(&from.connection);
    if request.language == Language::Cpp {
        session.note_cpp();
    }
    let committed = match request.flags.is_oneway() {
        true => edge.broker.offsets.commit_soon(&from.caller, &session, queue, offset).map(|()| None)?,
        false => Some(edge.broker.offsets.commit(&from.caller, &session, queue, offset)?),
    };
    Ok(async move {
        OptionFuture::from(committed).await.transpose()?;
        Ok(Frame::success())
    })
}

pub(super) async fn committed(edge: Arc<Edge>, Source { connection, caller }: Source, request: Frame) -> Result<Frame> {
    let or_start = request.fields.optional("setZeroIfNotFound")?.unwrap_or(true);
    match edge.broker.offsets.committed(&caller, &edge.session(&connection), group_queue(&request)?, or_start).await? {
        Some(offset) => Ok(Frame::success().with("offset", offset)),
        None => Err(Failure::refused(response::QUERY_NOT_FOUND, "the consumer group has no offset in this queue")),
    }
}

pub(super) async fn reset(edge: Arc<Edge>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
    let topic: String = request.fields.require("topic")?;
    let offset = unless_negative(&request, "offset")?.map(Target::Offset);
    let time = request.fields.require::<i64>("timestamp")?.try_into().ok().map(Target::TimeMillis);
    let command = pb::Reset {
        consumer_group: request.fields.require("group")?,
        topic: topic.clone(),
        queue: unless_negative(&request, "queueId")?,
        // Tools that name an offset leave isForce false.
        may_skip: offset.is_some() || request.fields.optional("isForce")?.unwrap_or(false),
        target: offset.or(time),
        ..Default::default()
    };
    let offsets = edge.broker.offsets.reset(&caller, command).await?;
    Ok(Frame::success().with_body(offset_table(edge.broker.name(), &topic, &offsets).encode()))
}
