//! Routes and assignments.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::pb;
use ferrymq_control::{Change, Routes, Topic};
use ferrymq_model::{Permissions, names};
use futures::future::join_all;

use super::receive::is_in_order;
use crate::api::{
    Assignment, Broker, Code, Endpoints, MessageQueue, Permission, QueryAssignmentRequest, QueryRouteRequest, Resource,
};
use crate::caller::Caller;
use crate::edge::Edge;
use crate::endpoints::Standpoint;
use crate::failure::{Failure, Result};
use crate::fields;
use crate::message::accepted_types;

const ANY_QUEUE: i32 = -1;
/// How long a route waits for other groups to create a topic. It leaves most of the SDKs' 3 s.
const SPREAD_TIMEOUT: Duration = Duration::from_secs(1);

pub async fn route(edge: &Edge, caller: Caller, request: QueryRouteRequest) -> Result<Vec<MessageQueue>> {
    let holders = holders(edge, &caller, &request.topic, &request.endpoints).await?;
    let queues = holders.iter().flat_map(|(broker, topic)| {
        (0..topic.read_queues.max(topic.write_queues)).map(|id| queue(&request.topic, broker, topic, id))
    });
    Ok(queues.collect())
}

/// Not a division of the queues: a receive takes from all the queues of its group.
pub async fn assignments(edge: &Edge, caller: Caller, request: QueryAssignmentRequest) -> Result<Vec<Assignment>> {
    let config = edge.broker.consumer_group(&caller.user, fields::group(&request.group)?).await?;
    let mut queues = Vec::new();
    for (broker, topic) in holders(edge, &caller, &request.topic, &request.endpoints).await? {
        let readable = (0..topic.read_queues).map(|id| queue(&request.topic, &broker, &topic, id));
        let mut readable =
            readable.filter(|queue| matches!(queue.permission(), Permission::Read | Permission::ReadWrite));
        // An ordered consumer gets one message at a time on each, so it needs several.
        match is_in_order(config.ordered, kind_of(&topic)) {
            true => queues.extend(readable),
            false => queues.extend(readable.next().map(|queue| MessageQueue { id: ANY_QUEUE, ..queue })),
        }
    }
    if queues.is_empty() {
        return Err(Failure::in_field(Code::Forbidden, "topic", "its permissions do not allow reading"));
    }
    Ok(queues.into_iter().map(|queue| Assignment { message_queue: Some(queue) }).collect())
}

/// The groups that have the topic. If none has, it is created.
async fn holders(
    edge: &Edge,
    caller: &Caller,
    topic: &Option<Resource>,
    access_point: &Option<Endpoints>,
) -> Result<Vec<(Broker, Topic)>> {
    let name = fields::topic(topic)?;
    edge.broker.guard().check_route(&caller.user, name)?;
    edge.broker.catch_up().await?;
    let mut routes = current(edge);
    if routes.groups.values().all(|group| group.topic(name).is_none()) {
        create(edge, caller, &routes, name).await?;
        routes = current(edge);
    }
    edge.members.note(&routes);
    let is_node = caller.client.telemetry.audience.is_node;
    let from = Standpoint { access_point: access_point.as_ref(), is_node, group: edge.broker.name() };
    let holders = routes.groups.iter().filter_map(|(group_name, group)| {
        let (topic, endpoints) = (group.topic(name)?, edge.members.endpoints(group_name, from)?);
        Some((Broker { name: group_name.clone(), id: 0, endpoints: Some(endpoints) }, topic))
    });
    let only_elsewhere =
        || Failure::new(Code::TopicNotFound, format_args!("no group that serves gRPC has topic {name}"));
    Some(Vec::from_iter(holders)).filter(|holders| !holders.is_empty()).ok_or_else(only_elsewhere)
}

/// In every group that takes sends and lets topics create themselves. An SDK sends only where its route points, so
/// the topic would never spread otherwise.
async fn create(edge: &Edge, caller: &Caller, routes: &Routes, name: &str) -> Result<()> {
    edge.broker.check_first_use(&caller.user, name)?;
    let others = routes.groups.iter().filter(|(other, group)| {
        let template = group.topic(names::TEMPLATE_TOPIC).map(|topic| Permissions(topic.permissions));
        *other != edge.broker.name() && group.grpc.is_some() && template.is_some_and(|it| it.allow(Permissions::WRITE))
    });
    let others = Vec::from_iter(others.map(|(other, _)| other));
    let is_read_only = edge.broker.catalog().is_read_only();
    if others.is_empty() || !is_read_only {
        edge.broker.ensure_topic(&caller.user, name).await?;
    }
    let spread = others.into_iter().map(|other| async move {
        let mut changes = edge.control.changes();
        if let Err(cause) = edge.control.change(other, Change::EnsureTopic(name.to_owned())).await {
            return tracing::debug!(topic = name, group = other, %cause, "cannot create a topic in another group");
        }
        // A Node producer keeps its first route for good.
        let has_it = || current(edge).groups.get(other).is_some_and(|group| group.topics.contains_key(name));
        while !has_it() && changes.changed().await.is_ok() {}
    });
    _ = tokio::time::timeout(SPREAD_TIMEOUT, join_all(spread)).await;
    Ok(())
}

fn current(edge: &Edge) -> Arc<Routes> {
    edge.control.refresh();
    edge.control.routes(&edge.listener.name)
}

fn kind_of(topic: &Topic) -> pb::MessageType {
    topic.message_type.try_into().unwrap_or_default()
}

fn queue(name: &Option<Resource>, broker: &Broker, topic: &Topic, id: u32) -> MessageQueue {
    let allows = |wanted, queues| Permissions(topic.permissions).allow(wanted) && id < queues;
    let permission =
        match (allows(Permissions::READ, topic.read_queues), allows(Permissions::WRITE, topic.write_queues)) {
            (true, true) => Permission::ReadWrite,
            (true, false) => Permission::Read,
            (false, true) => Permission::Write,
            (false, false) => Permission::None,
        };
    MessageQueue {
        topic: name.clone(),
        id: id as i32,
        permission: permission.into(),
        broker: Some(broker.clone()),
        accept_message_types: accepted_types(kind_of(topic)).iter().map(|&kind| kind.into()).collect(),
    }
}
