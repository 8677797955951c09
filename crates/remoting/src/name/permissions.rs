//! Keeping producers off a broker group, and letting them back.

use std::sync::Arc;

use ferrymq_control::Change;
use ferrymq_wire::{Connection, Frame, request};

use super::Names;
use crate::failure::Result;

/// A FerryMQ group notes it in its log, so it holds on every name port and outlasts restarts.
pub(super) async fn set(names: Arc<Names>, _: Connection, request: Frame) -> Result<Frame> {
    let name: String = request.fields.require("brokerName")?;
    let is_writable = request.code == request::ADD_WRITE_PERM_OF_BROKER;
    names.catch_up().await?;
    let count = match names.control.set_guest_writable(&name, is_writable) {
        Some(count) => count,
        None => {
            names.control.change(&name, Change::ReadOnly(!is_writable)).await?;
            names.control.groups().get(&name).map_or(0, |group| group.topics.len())
        }
    };
    Ok(Frame::success().with(if is_writable { "addTopicCount" } else { "wipeTopicCount" }, count))
}
