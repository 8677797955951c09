//! Routes, cluster information and topic lists.

use std::sync::Arc;

use ferrymq_control::{BrokerGroup, Routes, Topic};
use ferrymq_model::Excerpt;
use ferrymq_wire::body::{BrokerData, ClusterInfo, JsonBody, QueueData, TopicList, TopicRoute};
use ferrymq_wire::{Connection, Frame, request, response};

use super::config;
use crate::edge::Edge;
use crate::failure::{Failure, Result};

/// The bits of a stock broker's `topicSysFlag`.
const UNIT: i32 = 1;
const HAS_UNIT_SUBSCRIBER: i32 = 2;

/// A client keeps a route for half a minute, so it must show what was done just before, through any node.
async fn current(edge: &Edge) -> Result<Arc<Routes>> {
    edge.broker.catch_up().await?;
    edge.control.refresh();
    Ok(edge.control.routes())
}

pub(super) async fn route(edge: Arc<Edge>, _: Connection, request: Frame) -> Result<Frame> {
    let name: String = request.fields.require("topic")?;
    let routes = current(&edge).await?;
    let mut holders: Vec<_> = routes.groups.iter().filter_map(|group| Some((group, group.1.topic(&name)?))).collect();
    // Only if no group has it: a consumer's heartbeats go wherever its routes point, and would create it there.
    if holders.is_empty()
        && let Some(config) = edge.broker.expected_topic(&name)
    {
        let (read_queues, write_queues, permissions) = (config.read_queues, config.write_queues, config.permissions);
        let topic = Topic { read_queues, write_queues, permissions, ..Topic::default() };
        holders.extend(routes.groups.get_key_value(edge.broker.name()).map(|group| (group, topic)));
    }
    if holders.is_empty() {
        let remark = format!("topic {} does not exist in any broker group", Excerpt::from(&*name));
        return Err(Failure::refused(response::TOPIC_NOT_EXIST, remark));
    }
    let mut route = TopicRoute { order_topic_conf: config::queue_order(&edge, &name), ..TopicRoute::default() };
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

pub(super) async fn cluster_info(edge: Arc<Edge>, _: Connection, _: Frame) -> Result<Frame> {
    let mut info = ClusterInfo::default();
    for (name, group) in &current(&edge).await?.groups {
        let data = BrokerData { broker_addrs: group.all_addresses.clone(), ..broker_data(name, group) };
        info.broker_addr_table.insert(name.clone(), data);
        info.cluster_addr_table.entry(group.cluster.clone()).or_default().insert(name.clone());
    }
    Ok(Frame::success().with_body(info.encode()))
}

pub(super) async fn topics(edge: Arc<Edge>, _: Connection, request: Frame) -> Result<Frame> {
    let cluster: Option<String> =
        (request.code == request::GET_TOPICS_BY_CLUSTER).then(|| request.fields.require("cluster")).transpose()?;
    let (mask, wanted) = match request.code {
        request::GET_UNIT_TOPIC_LIST => (UNIT, UNIT),
        request::GET_HAS_UNIT_SUB_TOPIC_LIST => (HAS_UNIT_SUBSCRIBER, HAS_UNIT_SUBSCRIBER),
        request::GET_HAS_UNIT_SUB_UNUNIT_TOPIC_LIST => (UNIT | HAS_UNIT_SUBSCRIBER, HAS_UNIT_SUBSCRIBER),
        _ => (0, 0),
    };
    let routes = current(&edge).await?;
    let groups = routes.groups.values().filter(|group| cluster.as_ref().is_none_or(|name| *name == group.cluster));
    let topics = groups.flat_map(|group| group.topics.iter()).filter(|(_, topic)| topic.sys_flag & mask == wanted);
    let topic_list = topics.map(|(name, _)| name.to_string()).collect();
    Ok(Frame::success().with_body(TopicList { topic_list, broker_addr: None }.encode()))
}

/// The names of clusters and groups, which resolve as topics too.
pub(super) async fn system_topics(edge: Arc<Edge>, _: Connection, _: Frame) -> Result<Frame> {
    let routes = current(&edge).await?;
    let topic_list = routes.groups.iter().flat_map(|(name, group)| [name.clone(), group.cluster.clone()]).collect();
    let broker_addr = routes.groups.get(edge.broker.name()).and_then(|own| own.addresses.values().next().cloned());
    Ok(Frame::success().with_body(TopicList { topic_list, broker_addr }.encode()))
}
