//! Answers the queries for routes, cluster information and topic lists from the control plane's table, and changes
//! whether a group's routes are writable.

use std::sync::Arc;

use ferrymq_access::Resource;
use ferrymq_control::{BrokerGroup, Change, Topic};
use ferrymq_model::Excerpt;
use ferrymq_wire::body::{BrokerData, ClusterInfo, JsonBody, QueueData, TopicList, TopicRoute};
use ferrymq_wire::{Frame, request, response};

use super::Names;
use crate::failure::{Failure, Result};
use crate::handlers::Source;

/// The bits of a stock broker's `topicSysFlag`.
const UNIT: i32 = 1;
const HAS_UNIT_SUBSCRIBER: i32 = 2;

pub(super) async fn route(names: Arc<Names>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
    let name: String = request.fields.require("topic")?;
    names.guard.check_route(&caller, &name)?;
    let routes = names.routes().await?;
    let mut holders: Vec<_> = routes.groups.iter().filter_map(|group| Some((group, group.1.topic(&name)?))).collect();
    // An expected topic is named only if no group has it, since a consumer's heartbeats go wherever its routes point,
    // and would create it there.
    if holders.is_empty()
        && let Some(broker) = &names.broker
        && let Some(config) = broker.topics.expected(&caller, &name)
    {
        let (read_queues, write_queues, permissions) = (config.read_queues, config.write_queues, config.permissions);
        let topic = Topic { read_queues, write_queues, permissions, ..Topic::default() };
        holders.extend(routes.groups.get_key_value(broker.name()).map(|group| (group, topic)));
    }
    if holders.is_empty() {
        let remark = format!("topic {} does not exist in any broker group", Excerpt::from(&*name));
        return Err(Failure::refused(response::TOPIC_NOT_EXIST, remark));
    }
    // `ORDER_TOPIC_CONFIG` is left out, as RocketMQ does by default. Nothing keeps its counts in step with the topic.
    let mut route = TopicRoute::default();
    for ((name, group), topic) in holders {
        route.broker_datas.push(broker_data(name, group));
        route.queue_datas.push(QueueData {
            broker_name: name.clone(),
            read_queue_nums: topic.read_queues,
            write_queue_nums: topic.write_queues,
            perm: topic.permissions,
            topic_sys_flag: topic.sys_flag,
        });
    }
    Ok(Frame::success().with_body(route.encode()))
}

fn broker_data(name: &str, group: &BrokerGroup) -> BrokerData {
    BrokerData { cluster: group.cluster.clone(), broker_name: name.to_owned(), broker_addrs: group.addresses.clone() }
}

pub(super) async fn cluster_info(names: Arc<Names>, _: Source, _: Frame) -> Result<Frame> {
    let mut info = ClusterInfo::default();
    for (name, group) in &names.routes().await?.groups {
        let data = BrokerData { broker_addrs: group.all_addresses.clone(), ..broker_data(name, group) };
        info.broker_addr_table.insert(name.clone(), data);
        info.cluster_addr_table.entry(group.cluster.clone()).or_default().insert(name.clone());
    }
    Ok(Frame::success().with_body(info.encode()))
}

pub(super) async fn topics(names: Arc<Names>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
    let cluster: Option<String> =
        (request.code == request::GET_TOPICS_BY_CLUSTER).then(|| request.fields.require("cluster")).transpose()?;
    let (mask, wanted) = match request.code {
        request::GET_UNIT_TOPIC_LIST => (UNIT, UNIT),
        request::GET_HAS_UNIT_SUB_TOPIC_LIST => (HAS_UNIT_SUBSCRIBER, HAS_UNIT_SUBSCRIBER),
        request::GET_HAS_UNIT_SUB_UNUNIT_TOPIC_LIST => (UNIT | HAS_UNIT_SUBSCRIBER, HAS_UNIT_SUBSCRIBER),
        _ => (0, 0),
    };
    let routes = names.routes().await?;
    let groups = routes.groups.values().filter(|group| cluster.as_ref().is_none_or(|name| *name == group.cluster));
    let topics = groups.flat_map(|group| group.topics.iter()).filter(|(_, topic)| topic.sys_flag & mask == wanted);
    let topics = topics.filter(|(name, _)| names.guard.shows(&caller, Resource::Topic(name)));
    let topic_list = topics.map(|(name, _)| name.to_string()).collect();
    Ok(Frame::success().with_body(TopicList { topic_list, broker_addr: None }.encode()))
}

/// Lists the names of clusters and groups, which resolve as topics too.
pub(super) async fn system_topics(names: Arc<Names>, _: Source, _: Frame) -> Result<Frame> {
    let routes = names.routes().await?;
    let topic_list = routes.groups.iter().flat_map(|(name, group)| [name.clone(), group.cluster.clone()]).collect();
    let own = names.broker.as_ref().and_then(|broker| routes.groups.get(broker.name()));
    let broker_addr = own.or(routes.groups.values().next()).and_then(|group| group.addresses.values().next().cloned());
    Ok(Frame::success().with_body(TopicList { topic_list, broker_addr }.encode()))
}

/// Keeps producers off a broker group, or lets them back. A FerryMQ group notes the change in its log, so it holds on
/// every name port and outlasts restarts.
pub(super) async fn set_writable(names: Arc<Names>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
    let name: String = request.fields.require("brokerName")?;
    let is_writable = request.code == request::ADD_WRITE_PERM_OF_BROKER;
    let state = if is_writable { "writable" } else { "read-only" };
    let audit = names.begin(&caller, format!("make {} {state}", Excerpt::from(&*name)))?;
    names.catch_up().await?;
    let count = audit.end(match names.control.set_stock_broker_writable(&name, is_writable) {
        Some(count) => Ok(count),
        None => {
            let changed = names.control.change(&name, Change::ReadOnly(!is_writable)).await;
            changed.map(|()| names.control.groups().get(&name).map_or(0, |group| group.topics.len()))
        }
    })?;
    Ok(Frame::success().with(if is_writable { "addTopicCount" } else { "wipeTopicCount" }, count))
}
