//! Translates the requests that make a message pending, or decide a pending one: retries, transactions and recall.

use std::sync::Arc;

use ferrymq_broker::{Recall, SendBack};
use ferrymq_model::{Excerpt, Position};
use ferrymq_wire::{Frame, response};
use futures::future::OptionFuture;

use super::{Edge, unless_negative};
use crate::failure::{Failure, Result};
use crate::handlers::{Completion, Source};

const UNDECIDED: i32 = 0;
const COMMIT: i32 = 8;
const ROLLBACK: i32 = 12;

pub(super) async fn send_back(edge: Arc<Edge>, Source { connection, caller }: Source, request: Frame) -> Result<Frame> {
    let position = Position(request.fields.require("offset")?);
    let send_back = SendBack {
        consumer_group: request.fields.require("group")?,
        position,
        origin_id: edge.records.id(&connection, position).to_string(),
        level: request.fields.optional("delayLevel")?.unwrap_or(0),
        retries_max: unless_negative(&request, "maxReconsumeTimes")?,
    };
    edge.broker.retries.send_back(&caller, &edge.session(&connection), send_back).await?;
    Ok(Frame::success())
}

pub(super) fn end_transaction(edge: &Arc<Edge>, from: Source, request: Frame) -> Result<impl Completion + use<>> {
    let producer_group: String = request.fields.require("producerGroup")?;
    let half = Position(request.fields.require("commitLogOffset")?);
    let resolved = match request.fields.require("commitOrRollback")? {
        UNDECIDED => None,
        decision @ (COMMIT | ROLLBACK) => {
            Some(edge.broker.transactions.resolve(&from.caller, &producer_group, half, decision == COMMIT)?)
        }
        other => {
            let remark = format!("commitOrRollback is {other}; use {COMMIT} to commit or {ROLLBACK} to roll back");
            return Err(Failure::invalid(remark));
        }
    };
    Ok(async move {
        OptionFuture::from(resolved).await.transpose()?;
        Ok(Frame::success())
    })
}

pub(super) fn recall(edge: &Arc<Edge>, from: Source, request: Frame) -> Result<impl Completion + use<>> {
    let (topic, handle): (String, String) = (request.fields.require("topic")?, request.fields.require("recallHandle")?);
    let recall = Recall::from_handle(edge.broker.name(), &handle).filter(|recall| recall.topic == topic);
    let recall = recall.ok_or_else(|| {
        let (handle, topic, group) = (Excerpt::from(&*handle), Excerpt::from(&*topic), edge.broker.name());
        let remark = format!("the recall handle {handle} is not from a send to topic {topic} in {group}");
        Failure::refused(response::ILLEGAL_OPERATION, remark)
    })?;
    let (response, recalled) =
        (Frame::success().with("msgId", &recall.id), edge.broker.producers.recall(&from.caller, recall)?);
    Ok(async move { Ok(recalled.await.map(|()| response)?) })
}
