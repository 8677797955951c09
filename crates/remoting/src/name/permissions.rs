//! Translates the requests that keep producers off a broker group, and let them back.

use std::sync::Arc;

use ferrymq_control::Change;
use ferrymq_model::Excerpt;
use ferrymq_wire::{Frame, request};

use super::Names;
use crate::failure::Result;
use crate::handlers::Source;

/// A FerryMQ group notes the change in its log, so it holds on every name port and outlasts restarts.
pub(super) async fn set(names: Arc<Names>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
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
