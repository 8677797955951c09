//! Lets a long-running command go on with another member of the group when its node fails.

use std::collections::VecDeque;

use ferrymq_proto::admin as pb;

use super::api::Api;
use super::server::Server;
use crate::address::Address;

pub struct Failover<'a> {
    server: &'a Server,
    api: Api,
    /// The hosts to try next. Those that were not named by the user come with their peer addresses.
    hosts: VecDeque<(String, Option<String>)>,
}

impl<'a> Failover<'a> {
    /// Connects, and learns the other members. A user who may not observe the cluster stays with its first node.
    pub async fn new(server: &'a Server) -> anyhow::Result<Self> {
        let api = server.connect().await?;
        let members = members(&api).await.into_iter();
        let members = members.filter_map(|address| Some((Address::with_port(&address).ok()?.host, Some(address))));
        let mut hosts = VecDeque::from_iter(members.filter(|(host, _)| host != server.host()));
        hosts.push_back((server.host().to_owned(), None));
        Ok(Self { server, api, hosts })
    }

    pub fn api(&self) -> &Api {
        &self.api
    }

    /// Tries the next member of the server's group, on the same HTTP port.
    pub async fn try_next(&mut self) {
        self.hosts.rotate_left(1);
        let Some((host, peer_address)) = self.hosts.back() else { return };
        let Ok(api) = self.server.connect_to(host).await else { return };
        // The port is a guess, so another cluster's node may have answered.
        match peer_address {
            Some(address) if !members(&api).await.contains(address) => {}
            _ => self.api = api,
        }
    }
}

/// The peer addresses of the node's own group.
async fn members(api: &Api) -> Vec<String> {
    let group = api.admin().describe_group(pb::GroupRequest::default()).await;
    group.into_iter().flat_map(|group| group.into_inner().members).map(|member| member.address).collect()
}
