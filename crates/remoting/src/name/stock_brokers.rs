//! Translates what a stock broker asks of its name servers. Its requests take effect in their order of arrival.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_access::Resource;
use ferrymq_control::{DataVersion, Registration, StockBrokerId, Topic};
use ferrymq_model::Excerpt;
use ferrymq_model::access::Actions;
use ferrymq_wire::body::{self, JsonBody, KeyValues, TopicConfig, TopicConfigs};
use ferrymq_wire::{Frame, response};

use super::Names;
use super::config::{self, ORDER_NAMESPACE};
use crate::failure::{Failure, Result};
use crate::handlers::{Completion, Source};

/// The first byte of a zlib stream, with which no JSON text begins.
const ZLIB_START: u8 = 0x78;

pub(super) fn register(names: &Arc<Names>, from: Source, request: Frame) -> Result<impl Completion + use<>> {
    // Whoever registers can draw any topic's clients to an address of its choice.
    let address = Excerpt::from(request.fields.get("brokerAddr").unwrap_or_default());
    let audit = names.begin(&from.caller, format!("register the stock broker at {address}"))?;
    let registered = decode(names, &request).map(|registration| names.control.register(registration));
    let master = audit.end(registered.and_then(|registered| {
        registered.map_err(|cause| {
            tracing::warn!(peer = %from.connection.peer_addr(), %cause, "a stock broker's registration is refused");
            Failure::refused(response::SYSTEM_ERROR, cause)
        })
    }))?;
    let mut response = Frame::success();
    if let Some(master) = master {
        response = response.with("masterAddr", master.address).with("haServerAddr", master.replication_address);
    }
    if let Some(table) = config::namespace(names, ORDER_NAMESPACE) {
        response = response.with_body(KeyValues { table }.encode());
    }
    Ok(ready(Ok(response)))
}

fn decode(names: &Names, request: &Frame) -> Result<Registration> {
    let fields = &request.fields;
    let found = crc32fast::hash(&request.body) & 0x7FFF_FFFF;
    if let Some(given) = fields.optional::<u32>("bodyCrc32")?.filter(|&given| given != 0 && given != found) {
        let remark = format!("bodyCrc32 is {given}, but the body's checksum is {found}");
        return Err(Failure::refused(response::SYSTEM_ERROR, remark));
    }
    // A 5.x broker says that its body is not compressed even when it is.
    let is_compressed = fields.optional("compressed")?.unwrap_or(false) || request.body.first() == Some(&ZLIB_START);
    let listed = TopicConfigs::from_registration(&request.body, is_compressed).map_err(Failure::invalid)?;
    let topic = |config: TopicConfig| Topic {
        read_queues: config.read_queue_nums,
        write_queues: config.write_queue_nums,
        permissions: config.perm,
        sys_flag: config.topic_sys_flag,
        ..Topic::default()
    };
    let timeout = fields.optional("heartbeatTimeoutMillis")?.map(Duration::from_millis);
    Ok(Registration {
        id: StockBrokerId {
            cluster: fields.require("clusterName")?,
            name: fields.require("brokerName")?,
            number: fields.require("brokerId")?,
            address: fields.require("brokerAddr")?,
        },
        replication_address: fields.optional("haServerAddr")?.unwrap_or_default(),
        timeout: timeout.unwrap_or(names.stock_broker_timeout),
        data_version: data_version(listed.data_version),
        topics: listed.topic_config_table.into_iter().map(|(name, config)| (name, topic(config))).collect(),
    })
}

fn data_version(body::DataVersion { timestamp, counter, state_version }: body::DataVersion) -> DataVersion {
    DataVersion { timestamp, counter, state_version }
}

pub(super) fn unregister(names: &Arc<Names>, from: Source, request: Frame) -> Result<impl Completion + use<>> {
    let (name, address): (String, String) =
        (request.fields.require("brokerName")?, request.fields.require("brokerAddr")?);
    let audit = names.begin(&from.caller, format!("unregister the stock broker at {}", Excerpt::from(&*address)))?;
    names.control.unregister(&name, &address);
    Ok(ready(audit.end(Ok(Frame::success()))))
}

pub(super) fn heartbeat(names: &Arc<Names>, from: Source, request: Frame) -> Result<impl Completion + use<>> {
    names.check(&from.caller, Actions::UPDATE)?;
    let renewed = names.control.renew(&request.fields.require::<String>("brokerAddr")?);
    renewed.ok_or_else(|| Failure::refused(response::SYSTEM_ERROR, "no broker is registered at that address"))?;
    Ok(ready(Ok(Frame::success())))
}

/// The broker registers again only if it is told that its version has changed.
pub(super) fn query_data_version(names: &Arc<Names>, from: Source, request: Frame) -> Result<impl Completion + use<>> {
    names.check(&from.caller, Actions::UPDATE)?;
    let given = data_version(body::DataVersion::decode(&request.body)?);
    let known = names.control.renew(&request.fields.require::<String>("brokerAddr")?);
    let mut response = Frame::success().with("changed", known != Some(given));
    if let Some(DataVersion { timestamp, counter, state_version }) = known {
        response = response.with_body(body::DataVersion { timestamp, counter, state_version }.encode());
    }
    Ok(ready(Ok(response)))
}

/// A FerryMQ group's topic leaves the routes when the group deletes it, so this concerns only stock brokers.
pub(super) fn forget_topic(names: &Arc<Names>, from: Source, request: Frame) -> Result<impl Completion + use<>> {
    let cluster: Option<String> = request.fields.optional("clusterName")?;
    let name: String = request.fields.require("topic")?;
    let topic = Resource::Topic(&name);
    let audit = names.guard.begin(&from.caller, Actions::DELETE, topic, format!("drop {topic} from the routes"))?;
    names.control.forget_topic(&name, cluster.as_deref());
    Ok(ready(audit.end(Ok(Frame::success()))))
}
