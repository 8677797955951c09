//! Stock brokers that use the name port as their name server, so that a cluster can hold both kinds while it migrates.
//!
//! A broker may reach only a single node through the group address, so each node passes on what it hears, and the
//! highest revision of a broker's entry wins.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_model::Permissions;
use ferrymq_model::limits::{self, OverLimit};
use tokio::time::Instant;

use crate::{DataVersion, Topic, Topics};

pub(crate) const TIMEOUT_MAX: Duration = Duration::from_hours(24);
/// An expired broker is kept this long, so that the other nodes hear of its last revision.
const LINGER: Duration = Duration::from_secs(10);
const BROKERS_MAX: usize = 1024;
/// The most topics of all stock brokers together, so that the whole table fits in one update.
const TOPICS_MAX: usize = 200_000;
const TEXT_LEN_MAX: usize = 512;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StockBrokerId {
    pub cluster: String,
    /// RocketMQ's broker name.
    pub name: String,
    /// RocketMQ's broker id: 0 for the master.
    pub number: u64,
    pub address: String,
}

#[derive(Clone, Debug)]
pub struct Registration {
    pub id: StockBrokerId,
    pub replication_address: String,
    pub timeout: Duration,
    pub data_version: DataVersion,
    /// The topics that the broker lists. After a change, it may list only those that changed.
    pub topics: BTreeMap<String, Topic>,
}

/// A stock broker that has registered with some node's name port.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct StockBroker {
    pub id: StockBrokerId,
    /// A counter that each node raises when it changes the entry. The highest wins.
    pub revision: u64,
    pub expires: Instant,
    pub timeout: Duration,
    /// Whether the broker has left the routes. Its entry stays until it expires, so that an older revision cannot bring
    /// it back.
    pub unregistered: bool,
    pub replication_address: String,
    pub data_version: DataVersion,
    pub topics: Topics,
}

impl StockBroker {
    fn unregister(&mut self) {
        (self.unregistered, self.topics) = (true, Arc::default());
    }
}

/// Where a slave replicates from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Master {
    pub address: String,
    pub replication_address: String,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refused {
    #[error("the broker name {0} belongs to a FerryMQ group; give the broker another brokerName")]
    NameTaken(String),
    #[error(transparent)]
    OverLimit(#[from] OverLimit),
}

/// The stock brokers by address, unregistered ones included.
#[derive(Default)]
pub(crate) struct StockBrokers(pub BTreeMap<String, StockBroker>);

impl StockBrokers {
    pub fn registered(&self) -> impl Iterator<Item = &StockBroker> {
        self.0.values().filter(|broker| !broker.unregistered)
    }

    /// Adds or renews a broker, in place of any other with its name and id. A slave is told its master, if that is
    /// registered.
    pub fn register(&mut self, registration: Registration, now: Instant) -> Result<Option<Master>, Refused> {
        let Registration { id, replication_address, timeout, data_version, topics: listed } = registration;
        for text in [&id.cluster, &id.name, &id.address, &replication_address].into_iter().chain(listed.keys()) {
            limits::check("the length in bytes of a name or an address", text.len(), TEXT_LEN_MAX)?;
        }
        let old = self.0.get(&id.address);
        let kept = old.filter(|old| !old.unregistered && old.id.name == id.name);
        let mut topics = kept.map(|old| old.topics.clone()).unwrap_or_default();
        // Permissions that were changed here last until the broker's own topics change.
        let is_repeated = kept.is_some_and(|old| old.data_version == data_version);
        for (name, topic) in listed {
            let known = topics.get(name.as_str());
            if known.is_none_or(|known| *known != topic && !is_repeated) {
                Arc::make_mut(&mut topics).insert(name.into(), topic);
            }
        }
        let others = || self.0.values().filter(|other| other.id.address != id.address);
        let topic_count = topics.len() + others().map(|other| other.topics.len()).sum::<usize>();
        limits::check("the number of stock brokers", others().count() + 1, BROKERS_MAX)?;
        limits::check("the number of topics on stock brokers", topic_count, TOPICS_MAX)?;

        let (revision, timeout) = (old.map_or(0, |old| old.revision.saturating_add(1)), timeout.min(TIMEOUT_MAX));
        self.change(|other| (&other.name, other.number) == (&id.name, id.number), StockBroker::unregister);
        let master = self.registered().find(|other| other.id.name == id.name && other.id.number == 0);
        let master = master.filter(|master| master.id.address != id.address).map(|master| Master {
            address: master.id.address.clone(),
            replication_address: master.replication_address.clone(),
        });
        let (expires, unregistered) = (now + timeout, false);
        let broker =
            StockBroker { id, revision, expires, timeout, unregistered, replication_address, data_version, topics };
        self.0.insert(broker.id.address.clone(), broker);
        Ok(master)
    }

    pub fn unregister(&mut self, name: &str, address: &str) {
        self.change(|id| id.name == name && id.address == address, StockBroker::unregister);
    }

    /// Notes a heartbeat, and returns the version of the broker's topics if it is registered.
    pub fn renew(&mut self, address: &str, now: Instant) -> Option<DataVersion> {
        self.change(|id| id.address == address, |broker| broker.expires = now + broker.timeout);
        self.0.get(address).filter(|broker| !broker.unregistered).map(|broker| broker.data_version)
    }

    /// Removes a topic, which a registration never does.
    pub fn forget_topic(&mut self, topic: &str, cluster: Option<&str>) {
        let is_meant = |id: &StockBrokerId| cluster.is_none_or(|cluster| id.cluster == cluster);
        self.change(is_meant, |broker| {
            if broker.topics.contains_key(topic) {
                Arc::make_mut(&mut broker.topics).remove(topic);
            }
        });
    }

    /// Sets or clears the write permission on all topics of the brokers of one name, and returns the number of topics.
    pub fn set_writable(&mut self, name: &str, is_writable: bool) -> Option<usize> {
        let is_meant = |id: &StockBrokerId| id.name == name;
        self.change(is_meant, |broker| {
            for topic in Arc::make_mut(&mut broker.topics).values_mut() {
                let others = Permissions(topic.permissions).without(Permissions::WRITE).0;
                topic.permissions = if is_writable { others | Permissions::WRITE.0 } else { others };
            }
        });
        self.registered().filter(|broker| broker.id.name == name).map(|broker| broker.topics.len()).max()
    }

    /// Takes what another node knows, if that is newer.
    pub fn adopt(&mut self, broker: &StockBroker, now: Instant) {
        let is_wanted = match self.0.get(&broker.id.address) {
            Some(known) => known.revision < broker.revision,
            None => broker.expires > now && self.0.len() < BROKERS_MAX,
        };
        if is_wanted {
            self.0.insert(broker.id.address.clone(), broker.clone());
        }
    }

    /// Unregisters the silent brokers, and returns whether anything has changed. No revision is raised, since another
    /// node may have heard from them.
    pub fn expire(&mut self, now: Instant) -> bool {
        let mut has_changed = self.0.extract_if(.., |_, broker| broker.expires + LINGER <= now).count() > 0;
        for broker in self.0.values_mut().filter(|broker| !broker.unregistered && broker.expires <= now) {
            let StockBrokerId { name, address, .. } = &broker.id;
            tracing::warn!(broker = name, address, "a stock broker has fallen silent, and leaves the routes");
            broker.unregister();
            has_changed = true;
        }
        has_changed
    }

    fn change(&mut self, is_meant: impl Fn(&StockBrokerId) -> bool, change: impl Fn(&mut StockBroker)) {
        for broker in self.0.values_mut().filter(|broker| !broker.unregistered && is_meant(&broker.id)) {
            change(broker);
            broker.revision = broker.revision.saturating_add(1);
        }
    }
}
