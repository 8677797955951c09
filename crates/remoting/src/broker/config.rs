//! Shows the settings that a client can see, under RocketMQ's names, and changes the only one that it can change.

use std::sync::Arc;

use ferrymq_access::Resource;
use ferrymq_model::access::Actions;
use ferrymq_model::limits::BODY_LEN_MAX;
use ferrymq_model::{Excerpt, Permissions};
use ferrymq_wire::Frame;

use super::Edge;
use crate::failure::{Failure, Result};
use crate::handlers::Source;

/// The only setting that can be changed remotely. All others come from the node's own machine.
const PERMISSION: &str = "brokerPermission";

pub(super) async fn get(edge: Arc<Edge>, Source { caller, .. }: Source, _: Frame) -> Result<Frame> {
    let (broker, options) = (&edge.broker, edge.broker.topics.settings(&caller).await?);
    let permissions = if options.is_read_only { Permissions::READ } else { Permissions::READ_WRITE };
    let settings = [
        ("brokerClusterName", broker.cluster().to_owned()),
        ("brokerName", broker.name().to_owned()),
        (PERMISSION, permissions.0.to_string()),
        ("autoCreateTopicEnable", options.create_topics.to_string()),
        ("autoCreateSubscriptionGroup", options.create_consumer_groups.to_string()),
        ("maxMessageSize", BODY_LEN_MAX.to_string()),
        ("flushDiskType", "SYNC_FLUSH".to_owned()),
    ];
    let lines = String::from_iter(settings.map(|(key, value)| format!("{key}={value}\n")));
    Ok(Frame::success().with("version", "{}").with_body(lines))
}

pub(super) async fn update(edge: Arc<Edge>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
    let (guard, text, mut is_read_only) = (&edge.guard, String::from_utf8_lossy(&request.body), None);
    guard.check(&caller, Actions::UPDATE, Resource::Cluster)?;
    for line in text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#')) {
        let (key, value) = line.split_once('=').unwrap_or((line, ""));
        is_read_only = Some(match (key.trim(), value.trim()) {
            (PERMISSION, "4") => true,
            (PERMISSION, "6") => false,
            (PERMISSION, _) => return Err(Failure::invalid(format_args!("{PERMISSION} takes 6, or 4 for read-only"))),
            (key, _) => {
                let key = Excerpt::from(key);
                let cause = format!("{key} cannot be changed remotely; only {PERMISSION} can");
                return Ok(guard.refuse(&caller, format_args!("change the setting {key}"), cause)?);
            }
        });
    }
    let is_read_only = is_read_only.ok_or_else(|| Failure::invalid("the body names no setting"))?;
    edge.broker.topics.set_read_only(&caller, is_read_only).await?;
    Ok(Frame::success())
}
