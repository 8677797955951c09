//! Translates heartbeats, unregistrations and queries for a consumer group's members.

use std::sync::Arc;

use ferrymq_broker::pb;
use ferrymq_broker::pb::consumer::{Mode, Start};
use ferrymq_model::{FilterKind, names};
use ferrymq_wire::body::{
    ConsumeFrom, ConsumeType, ConsumerData, ConsumerIdList, Heartbeat, JsonBody, MessageModel, ProducerData,
    SubscriptionData,
};
use ferrymq_wire::{Frame, response};

use super::Edge;
use super::pull::{class_filter_refused, filter_kind};
use crate::failure::{Failure, Result};
use crate::handlers::{Completion, Source};

/// One heartbeat speaks for every group in a process, so a group that is refused keeps no other out.
pub(super) fn heartbeat(edge: &Arc<Edge>, from: Source, request: Frame) -> Result<impl Completion + use<>> {
    let Heartbeat { client_id, producer_data_set, consumer_data_set } = Heartbeat::decode(&request.body)?;
    let mut refusal = None;
    let producers = producer_data_set.into_iter().filter_map(|it| producer(it).map_err(|it| refusal = Some(it)).ok());
    let producer_groups = producers.collect();
    let consumers = consumer_data_set.into_iter().filter_map(|it| consumer(it).map_err(|it| refusal = Some(it)).ok());
    let client = pb::Client {
        id: client_id,
        language: request.language.name().to_owned(),
        version: request.version,
        producer_groups,
        consumers: consumers.collect(),
        is_sole_connection: edge.listener.has_group_address,
        ..pb::Client::default()
    };
    // Clients keep a failed heartbeat from the application, whose consumer just stays idle.
    if let Some(Failure::Refused(_, cause)) = &refusal {
        tracing::warn!(peer = %from.connection.peer_addr(), cause, "a client is kept out of its group");
    }
    edge.client(&from.connection).set_language(request.language);
    let joined = edge.broker.clients.heartbeat(&from.caller, &edge.session(&from.connection), client)?;
    Ok(async move {
        joined.await?;
        refusal.map_or_else(|| Ok(Frame::success()), Err)
    })
}

fn producer(data: ProducerData) -> Result<String> {
    names::check_producer_group(&data.group_name).map_err(Failure::invalid)?;
    Ok(data.group_name)
}

fn consumer(data: ConsumerData) -> Result<(String, pb::Consumer)> {
    names::check_consumer_group(&data.group_name).map_err(Failure::invalid)?;
    let mode = match data.consume_type {
        ConsumeType::Pull => Mode::Pull,
        ConsumeType::Push => Mode::Push,
        ConsumeType::Pop => Mode::Pop,
    };
    let start = match data.consume_from_where {
        ConsumeFrom::LastOffset => Start::Last,
        ConsumeFrom::FirstOffset => Start::First,
        ConsumeFrom::Timestamp => Start::Timestamp,
    };
    let consumer = pb::Consumer {
        mode: mode.into(),
        start: start.into(),
        broadcasting: data.message_model == MessageModel::Broadcasting,
        subscriptions: data.subscription_data_set.into_iter().map(subscription).collect::<Result<_>>()?,
    };
    Ok((data.group_name, consumer))
}

fn subscription(data: SubscriptionData) -> Result<(String, pb::Subscription)> {
    if data.class_filter_mode {
        return Err(class_filter_refused(&data.topic));
    }
    let sql = filter_kind(&data.expression_type)? == FilterKind::Sql;
    Ok((data.topic, pb::Subscription { expression: data.sub_string, sql, version: data.sub_version }))
}

pub(super) fn unregister(edge: &Arc<Edge>, from: Source, request: Frame) -> Result<impl Completion + use<>> {
    let command = pb::Unregister {
        client_id: request.fields.require("clientID")?,
        producer_group: request.fields.optional("producerGroup")?,
        consumer_group: request.fields.optional("consumerGroup")?,
        ..pb::Unregister::default()
    };
    let left = edge.broker.clients.unregister(&from.caller, &edge.session(&from.connection), command)?;
    Ok(async move { Ok(left.await.map(|()| Frame::success())?) })
}

pub(super) async fn members(edge: Arc<Edge>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
    let group: String = request.fields.require("consumerGroup")?;
    let consumer_id_list = edge.broker.clients.members(&caller, &group).await?;
    if consumer_id_list.is_empty() {
        return Err(Failure::refused(response::SYSTEM_ERROR, format_args!("consumer group {group} has no members")));
    }
    Ok(Frame::success().with_body(ConsumerIdList { consumer_id_list }.encode()))
}
