//! Translates the requests that create, show, change and delete topics.

use std::sync::Arc;

use ferrymq_broker::{attributes, pb, set_attribute};
use ferrymq_model::{Excerpt, names};
use ferrymq_wire::Frame;
use ferrymq_wire::body::{DataVersion, JsonBody, TopicConfig, TopicConfigs, TopicList};

use super::Edge;
use crate::failure::{Failure, Result};
use crate::handlers::Source;

pub(super) async fn put(edge: Arc<Edge>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
    let fields = &request.fields;
    if let Some(flag) = fields.optional::<i32>("topicSysFlag")?.filter(|&flag| flag != 0) {
        return Err(Failure::invalid(format_args!("topicSysFlag is {flag}, but unit topics are not supported; use 0")));
    }
    let mut config = pb::TopicConfig {
        read_queues: fields.require("readQueueNums")?,
        write_queues: fields.require("writeQueueNums")?,
        permissions: fields.require("perm")?,
        ordered: fields.optional("order")?.unwrap_or(false),
        ..pb::TopicConfig::default()
    };
    for change in fields.get("attributes").unwrap_or_default().split(',').filter(|change| !change.is_empty()) {
        let (name, value) = parse_change(change).ok_or_else(|| {
            Failure::invalid(format_args!(
                "the attribute change {} is neither +name=value nor -name",
                Excerpt::from(change)
            ))
        })?;
        set_attribute(&mut config, name, value)?;
    }
    edge.broker.topics.put(&caller, &fields.require::<String>("topic")?, config).await?;
    Ok(Frame::success())
}

fn parse_change(change: &str) -> Option<(&str, Option<&str>)> {
    match change.split_once('=') {
        Some((name, value)) => Some((name.strip_prefix('+')?, Some(value))),
        None => Some((change.strip_prefix('-')?, None)),
    }
}

pub(super) async fn get(edge: Arc<Edge>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
    let topic_name: String = request.fields.require("topic")?;
    let config = edge.broker.topics.get(&caller, &topic_name).await?.config;
    Ok(Frame::success().with_body(encode(topic_name, config).encode()))
}

pub(super) async fn list(edge: Arc<Edge>, Source { caller, .. }: Source, _: Frame) -> Result<Frame> {
    let (topics, version) = edge.broker.topics.list(&caller).await?;
    let configs = TopicConfigs {
        topic_config_table: topics.into_iter().map(|(name, config)| (name.clone(), encode(name, config))).collect(),
        data_version: DataVersion { counter: version as i64, ..DataVersion::default() },
    };
    Ok(Frame::success().with_body(configs.encode()))
}

fn encode(topic_name: String, config: pb::TopicConfig) -> TopicConfig {
    TopicConfig {
        topic_name,
        read_queue_nums: config.read_queues,
        write_queue_nums: config.write_queues,
        perm: config.permissions,
        topic_filter_type: "SINGLE_TAG".to_owned(),
        topic_sys_flag: 0,
        order: config.ordered,
        attributes: attributes(&config),
    }
}

pub(super) async fn delete(edge: Arc<Edge>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
    edge.broker.topics.delete(&caller, &request.fields.require::<String>("topic")?).await?;
    Ok(Frame::success())
}

pub(super) async fn built_in(edge: Arc<Edge>, _: Source, _: Frame) -> Result<Frame> {
    let topic_list = edge.broker.topics.built_in().into_keys().chain([names::ABANDONED_TOPIC.to_owned()]).collect();
    Ok(Frame::success().with_body(TopicList { topic_list, broker_addr: None }.encode()))
}
