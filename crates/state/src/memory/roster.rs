//! The roster: the clients that are connected to any node of the broker group.
//!
//! A connection is *attached* while it is believed to be open. It is *detached* once it is lost through no act of its
//! client, which then stays a member until its grace ends.

use std::collections::{BTreeMap, BTreeSet};

use crate::keys::Table;
use crate::memory::member_counts::MemberCounts;
use crate::pb::ConnectionId;
use crate::store::Store;
use crate::{Error, meter, pb};

/// What is known of one connection.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ClientEntry {
    pub client: pb::Client,
    /// The end of the connection's grace, while it is detached.
    pub expires_millis: Option<u64>,
    /// When the connection first joined.
    pub since_millis: u64,
}

impl ClientEntry {
    pub fn of_record(pb::ClientRecord { client, expires_millis, since_millis, .. }: pb::ClientRecord) -> Self {
        Self { client: client.unwrap_or_default(), expires_millis, since_millis }
    }

    pub fn into_record(self, connection: ConnectionId) -> pb::ClientRecord {
        let Self { client, expires_millis, since_millis } = self;
        pb::ClientRecord { connection: Some(connection), client: Some(client), expires_millis, since_millis }
    }
}

/// One connection of a member of a consumer group. A client may have several.
#[derive(Clone, Copy, Debug)]
pub struct Member<'a> {
    pub connection: ConnectionId,
    pub client: &'a pb::Client,
    pub consumer: &'a pb::Consumer,
}

#[derive(Default)]
struct Index(BTreeMap<String, BTreeSet<ConnectionId>>);

impl Index {
    fn get(&self, name: &str) -> impl Iterator<Item = ConnectionId> + Clone + use<'_> {
        self.0.get(name).into_iter().flatten().copied().inspect(|_| meter::touch())
    }

    fn set(&mut self, name: &str, connection: ConnectionId, is_present: bool) {
        meter::touch();
        let connections = self.0.entry(name.to_owned()).or_default();
        if is_present {
            connections.insert(connection);
        } else {
            connections.remove(&connection);
        }
        if connections.is_empty() {
            self.0.remove(name);
        }
    }
}

/// All connections, with indexes that hold exactly the connections in `entries`.
#[derive(Default)]
pub struct Roster {
    entries: BTreeMap<ConnectionId, ClientEntry>,
    by_client_id: Index,
    by_consumer_group: Index,
    by_producer_group: Index,
    /// The detached connections, with the end of each one's grace.
    detached: BTreeMap<ConnectionId, u64>,
    pub(crate) counts: MemberCounts,
}

impl Roster {
    pub(crate) fn load(store: &Store) -> Result<Self, Error> {
        let mut roster = Self::default();
        for item in store.records(Table::Clients.key()) {
            let (_, record): (_, pb::ClientRecord) = item?;
            roster.set(record.connection.unwrap_or_default(), Some(ClientEntry::of_record(record)), |_| {});
        }
        Ok(roster)
    }

    /// The client on a connection that is believed to be open.
    pub fn attached(&self, connection: ConnectionId) -> Option<&pb::Client> {
        self.entries.get(&connection).filter(|entry| entry.expires_millis.is_none()).map(|entry| &entry.client)
    }

    /// Each connection, with the end of its grace if it is detached.
    pub fn connections(&self) -> impl Iterator<Item = (ConnectionId, Option<u64>)> {
        self.entries.iter().map(|(&connection, entry)| (connection, entry.expires_millis))
    }

    /// The detached connections whose grace has ended.
    pub fn expired(&self, now_millis: u64) -> impl Iterator<Item = ConnectionId> {
        self.detached.iter().filter(move |&(_, &expires)| expires <= now_millis).map(|(&connection, _)| connection)
    }

    /// The connections of the group's members that end at the same run of the same node as the connection `node`.
    pub fn connections_on(&self, node: ConnectionId, consumer_group: &str) -> Vec<ConnectionId> {
        let range = ConnectionId { number: 0, ..node }..=ConnectionId { number: u64::MAX, ..node };
        self.by_consumer_group.0.get(consumer_group).map_or(Vec::new(), |all| all.range(range).copied().collect())
    }

    /// The connections of the group's members, detached ones included.
    pub fn members<'a>(&'a self, consumer_group: &'a str) -> impl Iterator<Item = Member<'a>> {
        self.by_consumer_group.get(consumer_group).map(move |connection| {
            let client = &self.entries[&connection].client;
            Member { connection, client, consumer: &client.consumers[consumer_group] }
        })
    }

    /// The consumer groups that have a member.
    pub fn consumer_groups(&self) -> impl Iterator<Item = &str> {
        self.by_consumer_group.0.keys().map(String::as_str)
    }

    /// One connection for each process in the consumer group, in the order of the client ids.
    pub fn processes<'a>(&'a self, consumer_group: &'a str) -> impl Iterator<Item = Member<'a>> {
        self.representatives(self.by_consumer_group.get(consumer_group)).into_iter().map(move |(connection, entry)| {
            Member { connection, client: &entry.client, consumer: &entry.client.consumers[consumer_group] }
        })
    }

    /// One record for each process in the consumer group, in the order of the client ids.
    pub fn consumers(&self, consumer_group: &str) -> Vec<pb::ClientRecord> {
        self.records(self.by_consumer_group.get(consumer_group))
    }

    /// One record for each process in the producer group, in the order of the client ids.
    pub fn producers(&self, producer_group: &str) -> Vec<pb::ClientRecord> {
        self.records(self.by_producer_group.get(producer_group))
    }

    fn records(&self, connections: impl Iterator<Item = ConnectionId>) -> Vec<pb::ClientRecord> {
        let representatives = self.representatives(connections).into_iter();
        representatives.map(|(connection, entry)| entry.clone().into_record(connection)).collect()
    }

    /// Picks one connection for each process, which may have one to every node. The oldest open one is preferred.
    fn representatives(&self, connections: impl Iterator<Item = ConnectionId>) -> Vec<(ConnectionId, &ClientEntry)> {
        let mut entries = Vec::from_iter(connections.map(|connection| (connection, &self.entries[&connection])));
        entries.sort_by_key(|&(_, entry)| (&entry.client.id, entry.expires_millis.is_some(), entry.since_millis));
        let by_id =
            entries.chunk_by(|(_, one), (_, other)| !one.client.id.is_empty() && one.client.id == other.client.id);
        by_id.flat_map(|sharers| distinct_processes(sharers).unwrap_or_else(|| sharers[..1].to_vec())).collect()
    }

    /// The members' client ids, without repeats. A client finds its share of the queues by the first occurrence of its
    /// id in this list, so nobody would read the share of a second.
    pub fn member_ids<'a>(&'a self, consumer_group: &'a str) -> BTreeSet<&'a str> {
        self.members(consumer_group).map(|member| member.client.id.as_str()).collect()
    }

    /// The subscription of the whole group. As in RocketMQ, the newest among its members' wins. A broadcasting member
    /// filters only for itself, so it counts last.
    pub fn subscription<'a>(&'a self, consumer_group: &'a str, topic: &str) -> Option<&'a pb::Subscription> {
        let consumers = self.members(consumer_group).map(|member| member.consumer);
        let subscriptions = consumers.filter_map(|it| Some((it.broadcasting, it.subscriptions.get(topic)?)));
        subscriptions.max_by_key(|&(broadcasting, it)| (!broadcasting, it.version)).map(|(_, it)| it)
    }

    /// The open connections of the producers in the group.
    pub(crate) fn open_producers(&self, producer_group: &str) -> Vec<ConnectionId> {
        self.by_producer_group.get(producer_group).filter(|id| !self.detached.contains_key(id)).collect()
    }

    pub fn connections_of(&self, client_id: &str) -> impl Iterator<Item = ConnectionId> + use<'_> {
        self.by_client_id.get(client_id)
    }

    pub(crate) fn get(&self, connection: ConnectionId) -> Option<&ClientEntry> {
        self.entries.get(&connection)
    }

    /// Replaces or removes a connection. `on_change` is given each consumer group that gains or loses a client id or a
    /// topic.
    pub(crate) fn set(
        &mut self,
        connection: ConnectionId,
        entry: Option<ClientEntry>,
        mut on_change: impl FnMut(&str),
    ) {
        let old = self.entries.remove(&connection).map(|entry| entry.client);
        let (old, new) = (old.as_ref(), entry.as_ref().map(|entry| &entry.client));
        if old != new {
            old.into_iter().for_each(|client| self.index(connection, client, false));
            new.into_iter().for_each(|client| self.index(connection, client, true));
            // The new client is counted in first, so that a key which both have does not seem to go and come.
            new.into_iter().for_each(|client| self.counts.count(client, 1, &mut on_change));
            old.into_iter().for_each(|client| self.counts.count(client, -1, &mut on_change));
        }
        match entry.as_ref().and_then(|entry| entry.expires_millis) {
            Some(expires) => self.detached.insert(connection, expires),
            None => self.detached.remove(&connection),
        };
        self.entries.extend(entry.map(|entry| (connection, entry)));
    }

    fn index(&mut self, connection: ConnectionId, client: &pb::Client, is_present: bool) {
        if !client.id.is_empty() {
            self.by_client_id.set(&client.id, connection, is_present);
        }
        client.consumers.keys().for_each(|group| self.by_consumer_group.set(group, connection, is_present));
        client.producer_groups.iter().for_each(|group| self.by_producer_group.set(group, connection, is_present));
    }
}

/// One connection of each process among those of one client id, if they show that there are several.
///
/// Addresses tell nothing, since balancers and NAT change them. But a remoting client sends heartbeats on one
/// connection to a node. Behind a group address it has just one in all, though the node that it has left may not know
/// that yet; the versions of its subscriptions, which are times of its own, are then the same on both.
fn distinct_processes<'a>(sharers: &[(ConnectionId, &'a ClientEntry)]) -> Option<Vec<(ConnectionId, &'a ClientEntry)>> {
    // The gRPC SDKs have no version. They make up unique ids, and some open two connections to a node.
    let is_evidence =
        |it: &ClientEntry| it.expires_millis.is_none() && !it.client.provisional && it.client.version != 0;
    let open = sharers.iter().copied().filter(|(_, entry)| is_evidence(entry));
    let mut by_node = BTreeMap::<_, Vec<_>>::new();
    open.clone().for_each(|it| by_node.entry((it.0.replica, it.0.boot)).or_default().push(it));
    let mut found = by_node.into_values().max_by_key(Vec::len)?;

    let versions = |entry: &ClientEntry| {
        let subscriptions = entry.client.consumers.values().flat_map(|consumer| consumer.subscriptions.values());
        Vec::from_iter(subscriptions.map(|subscription| subscription.version))
    };
    if open.clone().all(|(_, entry)| entry.client.is_sole_connection) {
        let mut seen = BTreeSet::from_iter(found.iter().map(|(_, entry)| versions(entry)));
        found.extend(open.filter(|(_, entry)| seen.insert(versions(entry))));
    }
    found.sort_by_key(|&(connection, entry)| (entry.since_millis, connection));
    (found.len() > 1).then_some(found)
}
