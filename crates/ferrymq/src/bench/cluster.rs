//! Finds the brokers, connects to them and creates the topic.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use ferrymq_wire::body::{BrokerData, ClusterInfo, JsonBody};
use ferrymq_wire::{Connection, ConnectionOptions, Frame, Router, request, response};

use super::message::DEFAULT_TOPIC;
use super::options::Produce;
use crate::address::Address;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const ADMIN_TIMEOUT: Duration = Duration::from_secs(10);
const PERM_READ_WRITE: u32 = 6;
/// More than the header of any send.
const HEADER_BYTES_MAX: usize = 1024;

/// A broker that takes sends.
#[derive(Clone, Debug)]
pub struct Target {
    /// Absent when `--broker` gives an address that the name server does not list.
    pub name: Option<String>,
    pub address: Address,
}

/// Every master that the name server knows, or else the node that `--broker` gives.
pub async fn targets(options: &Produce) -> anyhow::Result<Vec<Target>> {
    let server = &options.server;
    let connection = ferrymq_wire::connect((server.host.as_str(), server.port), CONNECT_TIMEOUT)
        .await
        .with_context(|| format!("cannot reach a name server at {server} (start one, or correct --server)"))?;
    let cluster = cluster_info(&connection)
        .await
        .with_context(|| format!("{server} did not list its brokers (--server takes a name server's address)"))?;

    if let Some(address) = &options.broker {
        let is_listed = |broker: &&BrokerData| {
            broker.broker_addrs.values().any(|listed| Address::with_port(listed).is_ok_and(|listed| listed == *address))
        };
        let name = cluster.broker_addr_table.values().find(is_listed).map(|broker| broker.broker_name.clone());
        return Ok(vec![Target { name, address: address.clone() }]);
    }
    let mut targets = Vec::new();
    for (name, broker) in &cluster.broker_addr_table {
        let Some(master) = broker.master() else { continue };
        let address = Address::with_port(master)
            .map_err(|cause| anyhow!("{server} lists the broker {name} at the invalid address {master:?}: {cause}"))?;
        targets.push(Target { name: Some(name.clone()), address });
    }
    ensure!(!targets.is_empty(), "the name server at {server} lists no master; start a broker, or wait until it joins");
    Ok(targets)
}

impl Target {
    pub async fn connect(&self, options: &Produce) -> anyhow::Result<Connection> {
        let in_flight = options.in_flight as usize;
        // Room for one round of sends. Only a broker that has stopped reading lets more than that pile up.
        let call_bytes_max = in_flight.saturating_mul(options.size as usize + HEADER_BYTES_MAX);
        let limits = ConnectionOptions { calls_max: in_flight, call_bytes_max, ..ConnectionOptions::default() };
        let address = &self.address;
        ferrymq_wire::connect_with((address.host.as_str(), address.port), CONNECT_TIMEOUT, Router::new(), limits)
            .await
            .with_context(|| format!("cannot reach the broker at {address}"))
    }

    pub async fn create_topic(&self, connection: &Connection, options: &Produce) -> anyhow::Result<()> {
        let request = Frame::request(request::UPDATE_AND_CREATE_TOPIC)
            .with("topic", &options.topic)
            .with("defaultTopic", DEFAULT_TOPIC)
            .with("readQueueNums", options.queues)
            .with("writeQueueNums", options.queues)
            .with("perm", PERM_READ_WRITE)
            .with("topicFilterType", "SINGLE_TAG")
            .with("topicSysFlag", 0)
            .with("order", false);
        let failure = || format!("cannot create the topic {} on the broker at {}", options.topic, self.address);
        ask(connection, request).await.map(drop).with_context(failure)
    }

    /// Follows a master that has moved. Like a stock client, it keeps the old address if the name server has no news.
    pub async fn refresh(&mut self, options: &Produce) {
        if options.broker.is_none()
            && let Ok(targets) = targets(options).await
            && let Some(current) = targets.into_iter().find(|target| target.name == self.name)
        {
            *self = current;
        }
    }
}

/// What a response other than success says.
pub fn refusal(response: &Frame) -> String {
    format!("refused with code {}: {}", response.code, response.remark.as_deref().unwrap_or("no reason given"))
}

async fn cluster_info(connection: &Connection) -> anyhow::Result<ClusterInfo> {
    let response = ask(connection, Frame::request(request::GET_BROKER_CLUSTER_INFO)).await?;
    Ok(ClusterInfo::decode(&response.body)?)
}

async fn ask(connection: &Connection, request: Frame) -> anyhow::Result<Frame> {
    let response = connection.call(request, ADMIN_TIMEOUT).await?;
    ensure!(response.code == response::SUCCESS, refusal(&response));
    Ok(response)
}
