//! Answers route and assignment queries from the control plane's table. Each answer follows a barrier, so it shows what
//! was just done in this node's group.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::{Error, Refusal, is_one_at_a_time, pb, self_created};
use ferrymq_control::{Change, Routes, Topic};
use ferrymq_model::{Permissions, names};
use futures::future::join_all;

use super::Edge;
use crate::api::{
    Assignment, Broker, Code, Endpoints, MessageQueue, Permission, QueryAssignmentRequest, QueryRouteRequest, Resource,
};
use crate::caller::Caller;
use crate::endpoints::RouteQuery;
use crate::failure::{Failure, Result};
use crate::fields;
use crate::message::accepted_types;

const ANY_QUEUE: i32 = -1;
/// How long a send waits for other groups to create a topic. It leaves most of the SDKs' 3 s.
const SPREAD_TIMEOUT: Duration = Duration::from_secs(1);

pub async fn route(edge: &Edge, caller: Caller, request: QueryRouteRequest) -> Result<Vec<MessageQueue>> {
    let holders = holders(edge, &caller, &request.topic, &request.endpoints).await?;
    let queues = holders.iter().flat_map(|(broker, topic)| {
        (0..topic.read_queues.max(topic.write_queues)).map(|id| queue(&request.topic, broker, topic, id))
    });
    Ok(queues.collect())
}

/// Lists where a push consumer receives. This is no division of the queues, since a receive takes from all the queues
/// of its broker group.
pub async fn assignments(edge: &Edge, caller: Caller, request: QueryAssignmentRequest) -> Result<Vec<Assignment>> {
    let config = edge.broker.consumer_groups.get(&caller.user, fields::group(&request.group)?).await?;
    let mut queues = Vec::new();
    for (broker, topic) in holders(edge, &caller, &request.topic, &request.endpoints).await? {
        let readable = (0..topic.read_queues).map(|id| queue(&request.topic, &broker, &topic, id));
        let mut readable =
            readable.filter(|queue| matches!(queue.permission(), Permission::Read | Permission::ReadWrite));
        // An ordered consumer gets one message at a time on each assignment, so it needs several.
        match is_one_at_a_time(config.ordered, kind_of(&topic)) {
            true => queues.extend(readable),
            false => queues.extend(readable.next().map(|queue| MessageQueue { id: ANY_QUEUE, ..queue })),
        }
    }
    if queues.is_empty() {
        return Err(Failure::in_field(Code::Forbidden, "topic", "its permissions do not allow reading"));
    }
    Ok(queues.into_iter().map(|queue| Assignment { message_queue: Some(queue) }).collect())
}

/// Returns the groups that have the topic, or else those in which a first send would create it. Producers and consumers
/// ask alike, and the SDKs do not start without a route.
async fn holders(
    edge: &Edge,
    caller: &Caller,
    topic: &Option<Resource>,
    access_point: &Option<Endpoints>,
) -> Result<Vec<(Broker, Topic)>> {
    let name = fields::topic(topic)?;
    edge.guard.check_route(&caller.user, name)?;
    edge.broker.catch_up().await?;
    let routes = current(edge);
    let mut holders = Vec::from_iter(routes.groups.iter().filter_map(|(group, it)| Some((&**group, it.topic(name)?))));
    if holders.is_empty() {
        let mut groups = Vec::from_iter(creators(&routes));
        // While no group takes sends, a consumer can wait here.
        groups.extend((groups.is_empty() && edge.broker.topics.is_created_by_send(name)).then(|| edge.broker.name()));
        let config = self_created(name).filter(|_| !groups.is_empty());
        let pb::TopicConfig { read_queues, write_queues, permissions, .. } =
            config.ok_or_else(|| Error::from(Refusal::NoSuchTopic(name.to_owned())))?;
        let topic = Topic { read_queues, write_queues, permissions, ..Topic::default() };
        holders.extend(groups.into_iter().map(|group| (group, topic)));
    }
    edge.members.note(&routes);
    let is_node = caller.client.telemetry.encoder.is_node;
    let query = RouteQuery { access_point: access_point.as_ref(), is_node, group: edge.broker.name() };
    let holders = holders.into_iter().filter_map(|(group, topic)| {
        let endpoints = Some(edge.members.endpoints(group, query)?);
        Some((Broker { name: group.to_owned(), id: 0, endpoints }, topic))
    });
    let only_elsewhere =
        || Failure::new(Code::TopicNotFound, format_args!("no group that serves gRPC has topic {name}"));
    Some(Vec::from_iter(holders)).filter(|holders| !holders.is_empty()).ok_or_else(only_elsewhere)
}

/// The groups that take sends and let topics create themselves.
fn creators(routes: &Routes) -> impl Iterator<Item = &str> {
    let creators = routes.groups.iter().filter(|(_, group)| {
        let template = group.topic(names::TEMPLATE_TOPIC).map(|topic| Permissions(topic.permissions));
        group.grpc.is_some() && template.is_some_and(|it| it.allow(Permissions::WRITE))
    });
    creators.map(|(name, _)| &**name)
}

/// Has the other groups create a topic that a send has just created here, if it is new to the cluster. An SDK sends
/// only where its next route points, so the topic would never spread otherwise.
pub(super) async fn spread(edge: &Edge, name: &str) {
    let (routes, own) = (current(edge), edge.broker.name());
    if routes.groups.iter().any(|(other, group)| other != own && group.topics.contains_key(name)) {
        return;
    }
    let spread = creators(&routes).filter(|&other| other != own).map(|other| async move {
        if let Err(cause) = edge.control.change(other, Change::EnsureTopic(name.to_owned())).await {
            tracing::debug!(topic = name, group = other, %cause, "cannot create a topic in another group");
        }
    });
    _ = tokio::time::timeout(SPREAD_TIMEOUT, join_all(spread)).await;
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
        accept_message_types: accepted_types(kind_of(topic)),
    }
}
