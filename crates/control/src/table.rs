//! The table that the streams carry. Both ends of a stream keep the table that its updates add up to, so only
//! differences travel.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_proto::control as pb;
use tokio::time::Instant;

use crate::stock_brokers::{StockBroker, TIMEOUT_MAX};
use crate::{Document, Group, Groups, StockBrokerId, Topics};

pub(crate) const VERSION: u32 = 2;

/// A document that is compared by identity, since it is large and is only ever replaced by a newer one.
#[derive(Clone, Debug)]
pub(crate) struct SharedDocument(pub Arc<Document>);

impl PartialEq for SharedDocument {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Table {
    pub groups: Groups,
    /// The stock brokers by address.
    pub stock_brokers: BTreeMap<String, StockBroker>,
    pub document: Option<SharedDocument>,
}

impl Table {
    /// The update that turns this table into `new`.
    pub fn difference(&self, new: &Self, now: Instant) -> pb::TableUpdate {
        let groups = changed(&self.groups, &new.groups).map(|(name, old, new)| pb::GroupUpdate {
            name: name.clone(),
            cluster: new.cluster.clone(),
            incarnation: new.incarnation,
            formed_millis: new.formed_millis,
            term: new.term,
            leader: new.leader,
            members_index: new.members_index,
            members: new.members.clone(),
            control_addresses: new.control_addresses.clone(),
            neighbours: new.neighbours.iter().cloned().collect(),
            read_only: new.read_only,
            nodes: new.nodes.clone(),
            topics_index: new.topics_index,
            topics: topics_difference(old.map(|old| &old.topics), &new.topics),
        });
        let stock_brokers =
            changed(&self.stock_brokers, &new.stock_brokers).map(|(address, old, new)| pb::StockBrokerUpdate {
                address: address.clone(),
                revision: new.revision,
                remaining_millis: new.expires.saturating_duration_since(now).as_millis() as u64,
                unregistered: new.unregistered,
                cluster: new.id.cluster.clone(),
                name: new.id.name.clone(),
                id: new.id.number,
                replication_address: new.replication_address.clone(),
                data_version: Some(new.data_version),
                timeout_millis: new.timeout.as_millis() as u64,
                topics: topics_difference(old.map(|old| &old.topics), &new.topics),
            });
        pb::TableUpdate {
            version: VERSION,
            groups: groups.collect(),
            removed_groups: removed(&self.groups, &new.groups).cloned().collect(),
            stock_brokers: stock_brokers.collect(),
            removed_stock_brokers: removed(&self.stock_brokers, &new.stock_brokers).cloned().collect(),
            document: new.document.as_ref().filter(|_| new.document != self.document).map(|it| (*it.0).clone()),
        }
    }

    pub fn apply(&mut self, update: pb::TableUpdate, now: Instant) {
        if let Some(document) = update.document {
            self.document = Some(SharedDocument(Arc::new(document)));
        }
        for name in &update.removed_groups {
            self.groups.remove(name);
        }
        for address in &update.removed_stock_brokers {
            self.stock_brokers.remove(address);
        }
        for new in update.groups {
            let group = Group {
                cluster: new.cluster,
                incarnation: new.incarnation,
                formed_millis: new.formed_millis,
                term: new.term,
                leader: new.leader,
                members_index: new.members_index,
                members: new.members,
                control_addresses: new.control_addresses,
                neighbours: new.neighbours.into_iter().collect(),
                read_only: new.read_only,
                nodes: new.nodes,
                topics_index: new.topics_index,
                topics: updated(self.groups.remove(&new.name).map(|old| old.topics), new.topics),
            };
            self.groups.insert(new.name, group);
        }
        for broker in update.stock_brokers {
            let bounded = |millis| Duration::from_millis(millis).min(TIMEOUT_MAX);
            let topics = updated(self.stock_brokers.remove(&broker.address).map(|old| old.topics), broker.topics);
            let id = StockBrokerId {
                cluster: broker.cluster,
                name: broker.name,
                number: broker.id,
                address: broker.address,
            };
            let broker = StockBroker {
                id,
                revision: broker.revision,
                expires: now + bounded(broker.remaining_millis),
                timeout: bounded(broker.timeout_millis),
                unregistered: broker.unregistered,
                replication_address: broker.replication_address,
                data_version: broker.data_version.unwrap_or_default(),
                topics,
            };
            self.stock_brokers.insert(broker.id.address.clone(), broker);
        }
    }
}

fn changed<'a, K: Ord, V: PartialEq>(
    old: &'a BTreeMap<K, V>,
    new: &'a BTreeMap<K, V>,
) -> impl Iterator<Item = (&'a K, Option<&'a V>, &'a V)> {
    new.iter().map(|(key, new)| (key, old.get(key), new)).filter(|(_, old, new)| *old != Some(new))
}

fn removed<'a, K: Ord, V>(old: &'a BTreeMap<K, V>, new: &'a BTreeMap<K, V>) -> impl Iterator<Item = &'a K> {
    old.keys().filter(|key| !new.contains_key(key))
}

fn topics_difference(old: Option<&Topics>, new: &Topics) -> Option<pb::TopicsUpdate> {
    let old = old.cloned().unwrap_or_default();
    (old != *new).then(|| pb::TopicsUpdate {
        changed: changed(&old, new).map(|(name, _, topic)| (name.to_string(), *topic)).collect(),
        removed: removed(&old, new).map(|name| name.to_string()).collect(),
    })
}

fn updated(topics: Option<Topics>, update: Option<pb::TopicsUpdate>) -> Topics {
    let mut topics = topics.unwrap_or_default();
    if let Some(update) = update {
        let topics = Arc::make_mut(&mut topics);
        for name in &update.removed {
            topics.remove(name.as_str());
        }
        topics.extend(update.changed.into_iter().map(|(name, topic)| (name.into(), topic)));
    }
    topics
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Topic;

    fn table(groups: &[(&str, &[(&str, u32)])]) -> Table {
        let groups = groups.iter().map(|(name, topics)| {
            let topics =
                topics.iter().map(|&(name, read_queues)| (name.into(), Topic { read_queues, ..Topic::default() }));
            (name.to_string(), Group { topics: Arc::new(topics.collect()), ..Group::default() })
        });
        Table { groups: groups.collect(), ..Table::default() }
    }

    #[test]
    fn an_update_turns_any_table_into_any_other() {
        let tables = [
            table(&[]),
            table(&[("a", &[])]),
            table(&[("a", &[("x", 1), ("y", 2)])]),
            table(&[("a", &[("y", 3), ("z", 2)]), ("b", &[("x", 1)])]),
            table(&[("b", &[("x", 1)])]),
        ];
        let now = Instant::now();
        for (old, new) in tables.iter().flat_map(|old| tables.iter().map(move |new| (old, new))) {
            let mut received = old.clone();
            received.apply(old.difference(new, now), now);
            assert_eq!(received, *new);
        }
    }

    #[test]
    fn only_what_changed_travels() {
        let old = table(&[("a", &[("x", 1), ("y", 2)]), ("b", &[("x", 1)])]);
        let new = table(&[("a", &[("x", 1), ("y", 3)]), ("b", &[("x", 1)])]);
        let [update] = &old.difference(&new, Instant::now()).groups[..] else { panic!("one group changed") };
        assert_eq!(Vec::from_iter(update.topics.as_ref().unwrap().changed.keys()), ["y"]);
    }
}
