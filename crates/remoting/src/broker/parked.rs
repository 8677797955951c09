//! Requests that park a message or decide a parked one: retries, transactions and recall.

use std::sync::Arc;

use ferrymq_broker::{Recall, SendBack};
use ferrymq_model::{Excerpt, Position};
use ferrymq_wire::{Frame, response};
use futures::future::OptionFuture;

use super::unless_negative;
use crate::edge::Edge;
use crate::failure::{Failure, Result};
use crate::handlers::{Asker, Pending};

const UNDECIDED: i32 = 0;
const COMMIT: i32 = 8;
const ROLLBACK: i32 = 12;

pub(super) async fn send_back(edge: Arc<Edge>, Asker { connection, caller }: Asker, request: Frame) -> Result<Frame> {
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

pub(super) fn end_transaction(
    edge: &Arc<Edge>,
    Asker { caller, .. }: Asker,
    request: Frame,
) -> Result<impl Pending + use<>> {
    let producer_group: String = request.fields.require("producerGroup")?;
    let half = Position(request.fields.require("commitLogOffset")?);
    let resolved = match request.fields.require("commitOrRollback")? {
        UNDECIDED => None,
        decision @ (COMMIT | ROLLBACK) => {
            Some(edge.broker.transactions.resolve(&caller, &producer_group, half, decision == COMMIT)?)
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

pub(super) fn recall(edge: &Arc<Edge>, Asker { caller, .. }: Asker, request: Frame) -> Result<impl Pending + use<>> {
    let (topic, handle): (String, String) = (request.fields.require("topic")?, request.fields.require("recallHandle")?);
    let recall = Recall::from_handle(edge.broker.name(), &handle).filter(|recall| recall.topic == topic);
    let recall = recall.ok_or_else(|| {
        let (handle, topic, group) = (Excerpt::from(&*handle), Excerpt::from(&*topic), edge.broker.name());
        let remark = format!("the recall handle {handle} is not from a send to topic {topic} in {group}");
        Failure::refused(response::ILLEGAL_OPERATION, remark)
    })?;
    let (response, recalled) =
        (Frame::success().with("msgId", &recall.id), edge.broker.producers.recall(&caller, recall)?);
    Ok(async move { Ok(recalled.await.map(|()| response)?) })
}
