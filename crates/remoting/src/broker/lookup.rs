//! Translates the requests that find messages and offsets.

use std::sync::Arc;

use ferrymq_broker::{Boundary, Search};
use ferrymq_model::{Excerpt, Position, QueueId, Timestamp};
use ferrymq_wire::{Frame, request, response};

use super::{Edge, unless_negative};
use crate::failure::{Failure, Result};
use crate::handlers::Source;
use crate::records::LongTopics;

fn queue(request: &Frame) -> Result<(String, QueueId)> {
    Ok((request.fields.require("topic")?, request.fields.require("queueId")?))
}

fn time(request: &Frame, key: &'static str) -> Result<Timestamp> {
    Ok(Timestamp(request.fields.require::<i64>(key)?.try_into().unwrap_or(0)))
}

pub(super) async fn bound(edge: Arc<Edge>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
    let (topic, queue) = queue(&request)?;
    let bounds = edge.broker.lookup.bounds(&caller, &topic, queue).await?;
    Ok(Frame::success().with("offset", if request.code == request::GET_MIN_OFFSET { bounds.start } else { bounds.end }))
}

pub(super) async fn offset_at(edge: Arc<Edge>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
    let (topic, queue) = queue(&request)?;
    let is_upper = request.fields.get("boundaryType").is_some_and(|name| name.eq_ignore_ascii_case("UPPER"));
    let boundary = if is_upper { Boundary::Upper } else { Boundary::Lower };
    let offset = edge.broker.lookup.offset_at(&caller, &topic, queue, time(&request, "timestamp")?, boundary).await?;
    Ok(Frame::success().with("offset", offset))
}

pub(super) async fn first_store_time(edge: Arc<Edge>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
    let (topic, queue) = queue(&request)?;
    let time = edge.broker.lookup.first_store_time(&caller, &topic, queue).await?;
    Ok(Frame::success().with("timestamp", time.map_or(-1, |time| time.0 as i64)))
}

pub(super) async fn message_at(edge: Arc<Edge>, from: Source, request: Frame) -> Result<Frame> {
    let position = Position(request.fields.require("offset")?);
    let message = edge.broker.lookup.message_at(&from.caller, &edge.session(&from.connection), position).await?;
    Ok(Frame::success().with_body(edge.records.encode(&from.connection, LongTopics::of(&request), &[message], &[])?))
}

pub(super) async fn find(edge: Arc<Edge>, Source { connection, caller }: Source, request: Frame) -> Result<Frame> {
    let key: String = request.fields.require("key")?;
    let excerpt = Excerpt::from(&*key);
    let search = Search {
        topic: request.fields.require("topic")?,
        key,
        stored: time(&request, "beginTimestamp")?..=time(&request, "endTimestamp")?,
        messages_max: unless_negative(&request, "maxNum")?.unwrap_or(1),
    };
    let found = edge.broker.lookup.find(&caller, &edge.session(&connection), search).await?;
    let Some(newest) = found.iter().map(|found| found.placement.position).max() else {
        let remark = format!("no message of that topic and time has the key {excerpt}");
        return Err(Failure::refused(response::QUERY_NOT_FOUND, remark));
    };
    Ok(Frame::success()
        // Apply indexes a message as it stores it, so the index is never behind.
        .with("indexLastUpdateTimestamp", edge.broker.now())
        .with("indexLastUpdatePhyoffset", newest)
        .with_body(edge.records.encode(&connection, LongTopics::of(&request), &found, &[])?))
}
