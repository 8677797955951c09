//! Shows the clients of both protocols to RocketMQ's tools, and passes on the tools' questions to consumers.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use ferrymq_broker::pb::consumer::{Mode, Start};
use ferrymq_broker::{Addressee, Answer, pb};
use ferrymq_model::{Filter, FilterKind, Position};
use ferrymq_wire::body::{
    ClientConnection, ConsumeFrom, ConsumeType, ConsumerConnections, JsonBody, MessageModel, ProducerConnections,
    RunningInfo, ShownSubscription, SubscriptionData,
};
use ferrymq_wire::record::OffsetMessageId;
use ferrymq_wire::{Frame, Language, response};

use super::Edge;
use crate::failure::{Failure, Result};
use crate::handlers::Source;

/// RocketMQ 5.0.0, which brought pop consumption and the gRPC SDKs.
const VERSION_5: i32 = 413;

pub(super) async fn producers(edge: Arc<Edge>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
    let group: String = request.fields.require("producerGroup")?;
    let records = edge.broker.clients.producers(&caller, &group).await?;
    let connection_set = Vec::from_iter(records.iter().flat_map(|record| &record.client).map(connection));
    if connection_set.is_empty() {
        return Err(Failure::refused(response::SYSTEM_ERROR, format_args!("producer group {group} has no members")));
    }
    Ok(Frame::success().with_body(ProducerConnections { connection_set }.encode()))
}

pub(super) async fn consumers(edge: Arc<Edge>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
    let group: String = request.fields.require("consumerGroup")?;
    let records = edge.broker.clients.consumers(&caller, &group).await?;
    let clients = records.iter().flat_map(|record| &record.client);
    let consumers = clients.clone().flat_map(|client| client.consumers.values());
    let Some(first) = consumers.clone().next() else {
        let remark = format!("consumer group {group} has no members");
        return Err(Failure::refused(response::CONSUMER_NOT_ONLINE, remark));
    };
    let topics = consumers.flat_map(|consumer| consumer.subscriptions.keys());
    let filter_of = |topic: &str| edge.broker.clients.subscription(&caller, &group, topic);
    let filters = BTreeMap::from_iter(topics.filter_map(|it| Some((it, filter_of(it)?))));
    let body = ConsumerConnections {
        connection_set: clients.map(connection).collect(),
        subscription_table: filters.into_iter().map(|(topic, it)| (topic.clone(), subscription(topic, &it))).collect(),
        consume_type: consume_type(first, &request),
        message_model: if first.broadcasting { MessageModel::Broadcasting } else { MessageModel::Clustering },
        consume_from_where: match first.start() {
            Start::Last => ConsumeFrom::LastOffset,
            Start::First => ConsumeFrom::FirstOffset,
            Start::Timestamp => ConsumeFrom::Timestamp,
        },
    };
    Ok(Frame::success().with_body(body.encode()))
}

pub(super) async fn describe(edge: Arc<Edge>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
    let (group, id): (String, String) = (request.fields.require("consumerGroup")?, request.fields.require("clientId")?);
    let record = edge.broker.clients.consumer(&caller, &group, &id).await?;
    let sdk = record.client.as_ref().filter(|client| is_sdk(client));
    let Some(consumer) = sdk.and_then(|client| client.consumers.get(&group)) else {
        let with_stacks = request.fields.optional("jstackEnable")?.unwrap_or(false);
        let to = Addressee { consumer_group: &group, client_id: &id };
        return Ok(relayed(edge.broker.relay.describe_consumer(&caller, to, with_stacks).await?));
    };
    // Tools give a message directly to no other type of consumer.
    let properties = [
        ("PROP_CONSUME_TYPE", "CONSUME_PASSIVELY".to_owned()),
        ("PROP_CONSUMER_START_TIMESTAMP", record.since_millis.to_string()),
    ];
    let info = RunningInfo {
        properties: properties.into_iter().map(|(name, value)| (name.to_owned(), value)).collect(),
        subscription_set: consumer.subscriptions.iter().map(|(topic, it)| subscription(topic, it)).collect(),
    };
    Ok(Frame::success().with_body(info.encode()))
}

pub(super) async fn consume(edge: Arc<Edge>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
    let (group, id): (String, String) = (request.fields.require("consumerGroup")?, request.fields.require("clientId")?);
    let position = Position(request.fields.require::<OffsetMessageId>("msgId")?.position as u64);
    let (record, start) = (edge.broker.clients.consumer(&caller, &group, &id).await?, Instant::now());
    let to = Addressee { consumer_group: &group, client_id: &id };
    let answer = edge.broker.relay.consume_directly(&caller, to, position).await?;
    if !record.client.as_ref().is_some_and(is_sdk) {
        return Ok(relayed(answer));
    }
    let (result, millis) = (if answer.code == 0 { "CR_SUCCESS" } else { "CR_LATER" }, start.elapsed().as_millis());
    Ok(Frame::success().with_body(format!(r#"{{"consumeResult":"{result}","spentTimeMills":{millis}}}"#)))
}

/// Passes on a client's answer. Its own error code could mean something else to a tool, and must not count as this
/// node's error.
fn relayed(Answer { code, remark, body }: Answer) -> Frame {
    match code {
        response::SUCCESS => Frame::success().with_body(body),
        _ => {
            Frame::error(response::SYSTEM_ERROR, format_args!("the client says {code}: {}", remark.unwrap_or_default()))
        }
    }
}

/// Whether the client is a gRPC SDK. Those have no number in RocketMQ's list of versions.
fn is_sdk(client: &pb::Client) -> bool {
    client.version == 0 && !client.provisional
}

fn connection(client: &pb::Client) -> ClientConnection {
    let language = match &*client.language {
        "GOLANG" => Language::Go,
        "DOT_NET" => Language::Dotnet,
        name => Language::from_name(name),
    };
    ClientConnection {
        client_id: if client.id.is_empty() { &client.address } else { &client.id }.clone(),
        client_addr: client.address.clone(),
        language: language.name().to_owned(),
        version: if is_sdk(client) { VERSION_5 } else { client.version },
    }
}

/// Older tools do not know pop. They are told "pull", since for a push consumer they would judge what is consumed by an
/// offset, which leases lack.
fn consume_type(consumer: &pb::Consumer, request: &Frame) -> ConsumeType {
    match consumer.mode() {
        Mode::Push => ConsumeType::Push,
        Mode::Pop if request.version >= VERSION_5 => ConsumeType::Pop,
        Mode::Pop | Mode::Pull => ConsumeType::Pull,
    }
}

fn subscription(topic: &str, given: &pb::Subscription) -> ShownSubscription {
    let filter = (!given.sql).then(|| Filter::parse(FilterKind::Tag, &given.expression).ok()).flatten();
    let data = SubscriptionData {
        topic: topic.to_owned(),
        sub_string: given.expression.clone(),
        expression_type: if given.sql { "SQL92" } else { "TAG" }.to_owned(),
        sub_version: given.version,
        class_filter_mode: false,
    };
    ShownSubscription { data, tags_set: filter.iter().flat_map(Filter::tags).map(str::to_owned).collect() }
}
