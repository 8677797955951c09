//! The table as clients are told it.

use std::collections::BTreeMap;

use ferrymq_model::Permissions;

use crate::guests::Guests;
use crate::table::Groups;
use crate::{Group, Topic, Topics};

/// The broker id that clients send to.
const MASTER: u64 = 0;

/// A FerryMQ group, or the stock brokers that share a name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BrokerGroup {
    pub cluster: String,
    /// What a route lists: `host:port` by broker id.
    pub addresses: BTreeMap<u64, String>,
    /// Also has the nodes behind a group address, for tools that ask each one.
    pub all_addresses: BTreeMap<u64, String>,
    /// `None` for stock brokers, whose proxies do not register.
    pub grpc: Option<GrpcAddresses>,
    pub topics: Topics,
    takes_sends: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GrpcAddresses {
    pub group_address: Option<String>,
    /// Of the nodes that are heard from, ready or not.
    pub nodes: BTreeMap<u32, String>,
}

impl BrokerGroup {
    /// While the group can take no sends, its topics are read-only, so that producers use other groups.
    pub fn topic(&self, name: &str) -> Option<Topic> {
        let topic = *self.topics.get(name)?;
        let withheld = if self.takes_sends { Permissions(0) } else { Permissions::WRITE };
        Some(Topic { permissions: Permissions(topic.permissions).without(withheld).0, ..topic })
    }

    fn of(group: Group) -> Option<Self> {
        let ready = || group.nodes.iter().filter(|(_, node)| node.ready);
        // Every node serves every request, so any will do until there is a leader.
        let first = ready().find(|(id, _)| Some(**id) == group.leader).or(ready().next());
        let (&first_id, first_node) = first.or(group.nodes.iter().next())?;
        let master = (MASTER, group.group_address.as_ref().unwrap_or(&first_node.address).clone());
        let others = ready().filter(|(id, _)| group.group_address.is_some() || **id != first_id);
        let others = others.map(|(&id, node)| (id.into(), node.address.clone()));
        let all_addresses: BTreeMap<_, _> = others.chain([master.clone()]).collect();
        // Consumers send heartbeats to every address in turn, so a dead one would hold them up.
        let addresses = if group.group_address.is_some() { [master].into() } else { all_addresses.clone() };
        let takes_sends = first.is_some();
        let nodes = group.nodes.iter().map(|(&id, node)| (id, node.grpc_address.clone())).collect();
        let grpc = Some(GrpcAddresses { group_address: group.grpc_group_address, nodes });
        Some(Self { cluster: group.cluster, addresses, all_addresses, grpc, topics: group.topics, takes_sends })
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Routes {
    /// By name.
    pub groups: BTreeMap<String, BrokerGroup>,
}

impl Routes {
    pub(crate) fn new(groups: Groups, guests: &Guests) -> Self {
        let mut guests: Vec<_> = guests.registered().filter(|guest| !groups.contains_key(&guest.id.name)).collect();
        guests.sort_by_key(|guest| guest.id.number);
        let mut groups: BTreeMap<_, _> =
            groups.into_iter().filter_map(|(name, group)| Some((name, BrokerGroup::of(group)?))).collect();
        for guest in guests {
            let group = groups.entry(guest.id.name.clone()).or_insert_with(|| BrokerGroup {
                cluster: guest.id.cluster.clone(),
                addresses: BTreeMap::new(),
                all_addresses: BTreeMap::new(),
                grpc: None,
                topics: guest.topics.clone(),
                takes_sends: guest.id.number == MASTER,
            });
            group.addresses.insert(guest.id.number, guest.id.address.clone());
            group.all_addresses.clone_from(&group.addresses);
        }
        Self { groups }
    }
}
