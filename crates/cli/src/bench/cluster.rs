//! Finds the brokers, connects to them and creates the topics.

use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use ferrymq_client::remoting::Client;
use ferrymq_client::{Signer, requests};
use ferrymq_wire::body::{BrokerData, ClusterInfo, JsonBody};
use ferrymq_wire::{Frame, request};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::options::Common;
use crate::address::Address;

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
pub const ADMIN_TIMEOUT: Duration = Duration::from_secs(10);
pub const ADMIN_CALLS_MAX: usize = 64;

/// A broker that takes sends.
#[derive(Clone)]
pub struct Target {
    /// The broker name, which is absent when `--broker` gives an address that the name server does not list.
    pub name: Option<String>,
    pub address: Address,
    pub signer: Signer,
}

/// Returns every master that the name server knows, or else the node that `--broker` gives.
pub async fn targets(options: &Common) -> anyhow::Result<Vec<Target>> {
    let (server, signer) = (&options.server, options.credentials.signer()?);
    let connection = ferrymq_wire::connect((server.host.as_str(), server.port), CONNECT_TIMEOUT)
        .await
        .with_context(|| format!("cannot reach a name server at {server} (start one, or correct --server)"))?;
    let cluster = cluster_info(&Client { connection, signer: signer.clone(), timeout: ADMIN_TIMEOUT })
        .await
        .with_context(|| format!("{server} did not list its brokers (--server takes a name server's address)"))?;

    if let Some(address) = &options.broker {
        let is_listed = |broker: &&BrokerData| {
            broker.broker_addrs.values().any(|listed| Address::with_port(listed).is_ok_and(|listed| listed == *address))
        };
        let name = cluster.broker_addr_table.values().find(is_listed).map(|broker| broker.broker_name.clone());
        return Ok(vec![Target { name, address: address.clone(), signer }]);
    }
    let mut targets = Vec::new();
    for (name, broker) in &cluster.broker_addr_table {
        let Some(master) = broker.master() else { continue };
        let address = Address::with_port(master)
            .map_err(|cause| anyhow!("{server} lists the broker {name} at the invalid address {master:?}: {cause}"))?;
        targets.push(Target { name: Some(name.clone()), address, signer: signer.clone() });
    }
    ensure!(!targets.is_empty(), "the name server at {server} lists no master; start a broker, or wait until it joins");
    Ok(targets)
}

impl Target {
    pub async fn connect(&self) -> anyhow::Result<Client> {
        let address = (self.address.host.as_str(), self.address.port);
        let connection = ferrymq_wire::connect(address, CONNECT_TIMEOUT).await.with_context(|| self.unreachable())?;
        Ok(Client { connection, signer: self.signer.clone(), timeout: ADMIN_TIMEOUT })
    }

    pub async fn open_socket(&self) -> anyhow::Result<TcpStream> {
        let connected = timeout(CONNECT_TIMEOUT, TcpStream::connect((self.address.host.as_str(), self.address.port)));
        let stream = connected.await.with_context(|| self.unreachable())?.with_context(|| self.unreachable())?;
        stream.set_nodelay(true)?;
        Ok(stream)
    }

    fn unreachable(&self) -> String {
        format!("cannot reach the broker at {}", self.address)
    }

    pub async fn create_topics(&self, client: &Client, topics: &[String], queues: u32) -> anyhow::Result<()> {
        let created = stream::iter(topics).map(|topic| async move {
            let failure = || format!("cannot create the topic {topic} on the broker at {}", self.address);
            client.call(requests::create_topic(topic, queues), &[]).await.map(drop).with_context(failure)
        });
        created.buffer_unordered(ADMIN_CALLS_MAX).try_collect().await
    }

    /// Follows a master that has moved. Like a stock client, it keeps the old address if the name server has no news.
    pub async fn refresh(&mut self, options: &Common) {
        if options.broker.is_none()
            && let Ok(targets) = targets(options).await
            && let Some(current) = targets.into_iter().find(|target| target.name == self.name)
        {
            *self = current;
        }
    }
}

async fn cluster_info(client: &Client) -> anyhow::Result<ClusterInfo> {
    let response = client.call(Frame::request(request::GET_BROKER_CLUSTER_INFO), &[]).await?;
    Ok(ClusterInfo::decode(&response.body)?)
}
