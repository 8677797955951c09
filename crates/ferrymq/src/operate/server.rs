//! Which node a command asks.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, anyhow};
use clap::Args;
use ferrymq_proto::admin as pb;
use ferrymq_proto::admin::admin_client::AdminClient;
use tonic::transport::{Channel, Endpoint};
use tonic::{Response, Status};

use crate::address::Address;
use crate::settings::{SERVER_VARIABLE, host_port};

const HTTP_PORT: u16 = 8180;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const CALL_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Args)]
pub struct Server {
    /// The HTTP port of any node, or of a group address
    #[arg(long, global = true, env = SERVER_VARIABLE, value_name = "HOST[:PORT]", default_value = "127.0.0.1")]
    #[arg(value_parser = |text: &str| Address::with_default_port(text, HTTP_PORT))]
    server: Address,
    /// The group that is meant [default: the server's own]
    #[arg(long, global = true, value_name = "NAME")]
    pub group: Option<String>,
}

impl Server {
    pub async fn connect(&self) -> anyhow::Result<AdminClient<Channel>> {
        let endpoint = Endpoint::from_shared(format!("http://{}", self.server))?;
        let channel = endpoint.connect_timeout(CONNECT_TIMEOUT).timeout(CALL_TIMEOUT).connect().await;
        let channel = channel.map_err(|cause| anyhow!("{}", anyhow::Error::from(cause).root_cause()));
        Ok(AdminClient::new(
            channel.with_context(|| format!("cannot reach {}; name a node with --server", self.server))?,
        ))
    }

    /// A group of one that listens on every address knows its peer port only as `localhost`.
    pub fn seen_from_here(&self, address: String) -> String {
        match address.parse::<SocketAddr>() {
            Ok(local) if [IpAddr::from(Ipv4Addr::LOCALHOST), Ipv6Addr::LOCALHOST.into()].contains(&local.ip()) => {
                host_port(&self.server.host, local.port())
            }
            _ => address,
        }
    }

    pub fn group(&self) -> String {
        self.group.clone().unwrap_or_default()
    }

    pub async fn describe(&self, admin: &mut AdminClient<Channel>) -> anyhow::Result<pb::Group> {
        answer(admin.describe_group(pb::GroupRequest { group: self.group() }).await)
    }
}

pub fn answer<T>(answer: Result<Response<T>, Status>) -> anyhow::Result<T> {
    answer.map(Response::into_inner).map_err(|status| anyhow!("{}", status.message()))
}
