//! Turns the table into the routes that clients are given.

use std::collections::{BTreeMap, BTreeSet};

use ferrymq_model::Permissions;

use crate::stock_brokers::StockBrokers;
use crate::{Addresses, Group, Groups, Topic, Topics};

/// The listener that every node has.
pub const DEFAULT_LISTENER: &str = "default";
/// The broker id that clients send to.
const MASTER: u64 = 0;

/// A FerryMQ group, or the stock brokers that share a name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BrokerGroup {
    pub cluster: String,
    /// The addresses that a route lists, as `host:port` by broker id.
    pub addresses: BTreeMap<u64, String>,
    /// Those addresses and the nodes behind a group address, for tools that ask each node.
    pub all_addresses: BTreeMap<u64, String>,
    /// The gRPC addresses. Stock brokers have none, since their proxies do not register.
    pub grpc: Option<GrpcAddresses>,
    pub topics: Topics,
    takes_sends: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GrpcAddresses {
    pub group_address: Option<String>,
    /// The addresses of the voters that are heard from, ready or not.
    pub nodes: BTreeMap<u32, String>,
    /// The ids of all voters, heard from or not.
    pub voters: BTreeSet<u32>,
    /// The node for a client that takes one address: the lowest that is ready, or else the lowest.
    pub first: u32,
}

impl BrokerGroup {
    /// Finds a topic. While the group takes no sends, its topics are read-only, so that producers use other groups.
    pub fn topic(&self, name: &str) -> Option<Topic> {
        let topic = *self.topics.get(name)?;
        let withheld = if self.takes_sends { Permissions(0) } else { Permissions::WRITE };
        Some(Topic { permissions: Permissions(topic.permissions).without(withheld).0, ..topic })
    }

    /// Describes a group for one listener, without the nodes that lack it. If all lack it, their default listeners are
    /// used.
    fn of(group: Group, listener: &str) -> Option<Self> {
        let has_it = group.voters().any(|(_, node)| node.listeners.contains_key(listener));
        let listener = if has_it { listener } else { DEFAULT_LISTENER };
        let nodes = group.voters().filter_map(|(id, node)| {
            let listener = node.listeners.get(listener)?;
            Some(NodeAddresses { id, ready: node.ready, node: listener.node.as_ref()?, group: listener.group.as_ref() })
        });
        let nodes = Vec::from_iter(nodes);
        let ready = || nodes.iter().filter(|it| it.ready);
        let lowest = ready().next().or(nodes.first())?;
        // Every node serves every request, so any will do until there is a leader.
        let first = ready().find(|it| Some(it.id) == group.leader).unwrap_or(lowest);
        let front = nodes.iter().find_map(|it| it.group);

        let master = (MASTER, front.unwrap_or(first.node).broker.clone());
        let others = ready().filter(|it| front.is_some() || it.id != first.id);
        let others = others.map(|it| (it.id.into(), it.node.broker.clone()));
        let all_addresses: BTreeMap<_, _> = others.chain([master.clone()]).collect();
        // Consumers send heartbeats to every address in turn, so a dead one would hold them up.
        let addresses = if front.is_some() { [master].into() } else { all_addresses.clone() };
        let grpc = Some(GrpcAddresses {
            group_address: front.map(|front| front.grpc.clone()),
            nodes: nodes.iter().map(|it| (it.id, it.node.grpc.clone())).collect(),
            voters: group.members.iter().filter(|(_, member)| member.is_voter).map(|(&id, _)| id).collect(),
            first: lowest.id,
        });
        let takes_sends = first.ready && !group.read_only;
        Some(Self { cluster: group.cluster, addresses, all_addresses, grpc, topics: group.topics, takes_sends })
    }
}

/// A node, as the clients of one listener see it.
struct NodeAddresses<'a> {
    id: u32,
    ready: bool,
    node: &'a Addresses,
    group: Option<&'a Addresses>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Routes {
    /// The broker groups by name.
    pub groups: BTreeMap<String, BrokerGroup>,
}

impl Routes {
    pub(crate) fn new(groups: Groups, stock_brokers: &StockBrokers, listener: &str) -> Self {
        let mut stock_brokers: Vec<_> =
            stock_brokers.registered().filter(|broker| !groups.contains_key(&broker.id.name)).collect();
        stock_brokers.sort_by_key(|broker| broker.id.number);
        let mut groups: BTreeMap<_, _> =
            groups.into_iter().filter_map(|(name, group)| Some((name, BrokerGroup::of(group, listener)?))).collect();
        for broker in stock_brokers {
            let group = groups.entry(broker.id.name.clone()).or_insert_with(|| BrokerGroup {
                cluster: broker.id.cluster.clone(),
                addresses: BTreeMap::new(),
                all_addresses: BTreeMap::new(),
                grpc: None,
                topics: broker.topics.clone(),
                takes_sends: broker.id.number == MASTER,
            });
            group.addresses.insert(broker.id.number, broker.id.address.clone());
            group.all_addresses.clone_from(&group.addresses);
        }
        Self { groups }
    }
}
