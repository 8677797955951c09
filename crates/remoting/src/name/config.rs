//! The key-value config.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrymq_broker::pb;
use ferrymq_model::Excerpt;
use ferrymq_wire::body::{JsonBody, KeyValues};
use ferrymq_wire::{Connection, Frame, request, response};

use crate::edge::Edge;
use crate::failure::{Failure, Result};

/// By topic: `group:queues;...`, which fixes the list of queues that an ordered producer picks from.
pub(super) const ORDER_NAMESPACE: &str = "ORDER_TOPIC_CONFIG";

pub(super) fn namespace(edge: &Edge, name: &str) -> Option<BTreeMap<String, String>> {
    Some(edge.broker.catalog().document().namespaces.get(name)?.values.clone())
}

pub(super) fn queue_order(edge: &Edge, topic: &str) -> Option<String> {
    value(edge, ORDER_NAMESPACE, topic)
}

fn value(edge: &Edge, namespace: &str, key: &str) -> Option<String> {
    edge.broker.catalog().document().namespaces.get(namespace)?.values.get(key).cloned()
}

pub(super) async fn edit(edge: Arc<Edge>, _: Connection, request: Frame) -> Result<Frame> {
    let command = pb::EditDocument {
        namespace: request.fields.require("namespace")?,
        key: request.fields.require("key")?,
        value: (request.code == request::PUT_KV_CONFIG).then(|| request.fields.require("value")).transpose()?,
    };
    edge.broker.edit_document(command).await?;
    Ok(Frame::success())
}

pub(super) async fn get(edge: Arc<Edge>, _: Connection, request: Frame) -> Result<Frame> {
    let (name, key): (String, String) = (request.fields.require("namespace")?, request.fields.require("key")?);
    edge.broker.catch_up().await?;
    let value = value(&edge, &name, &key).ok_or_else(|| {
        let remark = format!("namespace {} has no key {}", Excerpt::from(&*name), Excerpt::from(&*key));
        Failure::refused(response::QUERY_NOT_FOUND, remark)
    })?;
    Ok(Frame::success().with("value", value))
}

pub(super) async fn list(edge: Arc<Edge>, _: Connection, request: Frame) -> Result<Frame> {
    let name: String = request.fields.require("namespace")?;
    edge.broker.catch_up().await?;
    let table = namespace(&edge, &name).ok_or_else(|| {
        Failure::refused(response::QUERY_NOT_FOUND, format_args!("namespace {} has no keys", Excerpt::from(&*name)))
    })?;
    Ok(Frame::success().with_body(KeyValues { table }.encode()))
}
