//! The topics, the consumer groups and the document of cluster-wide settings.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use crate::keys::{Key, Table};
use crate::store::Store;
use crate::{Error, Refusal, Topic, TopicId, pb};

pub const RETRY_QUEUES_DEFAULT: u32 = 1;

/// The broker group's metadata, as far as it has been applied.
#[derive(Default)]
pub struct Catalog {
    /// The topics by name. This map must never be walked, since its order differs between replicas.
    topics: HashMap<Arc<str>, Topic>,
    /// The name of each topic in `topics`, and of no other.
    names: BTreeMap<TopicId, Arc<str>>,
    pub(crate) consumer_groups: BTreeMap<String, pb::ConsumerGroupConfig>,
    pub(crate) document: pb::Document,
    pub(crate) record: pb::CatalogRecord,
}

impl Catalog {
    pub(crate) fn load(store: &Store) -> Result<Self, Error> {
        let name = |key: &Key| key.name_at(0).map(str::to_owned).ok_or(Error::Damaged("a name is not text"));
        let mut catalog = Self {
            document: store.get(&Table::Document.key())?.unwrap_or_default(),
            record: store.get(&Table::Catalog.key())?.unwrap_or_default(),
            ..Self::default()
        };
        for item in store.records::<pb::TopicRecord>(Table::Topics.key()) {
            let (key, record) = item?;
            let pb::TopicRecord { id, config, creation, is_recreated } = record;
            let config = config.unwrap_or_default();
            catalog.insert(&name(&key)?, Topic { id: TopicId(id), config, creation, is_recreated });
        }
        for item in store.records(Table::ConsumerGroups.key()) {
            let (key, config) = item?;
            catalog.consumer_groups.insert(name(&key)?, config);
        }
        Ok(catalog)
    }

    pub fn find_topic(&self, name: &str) -> Option<Topic> {
        self.topics.get(name).copied()
    }

    pub fn topic(&self, name: &str) -> Result<Topic, Refusal> {
        self.find_topic(name).ok_or_else(|| Refusal::NoSuchTopic(name.to_owned()))
    }

    /// Finds a topic and its name, unless the topic has been deleted.
    pub fn topic_by_id(&self, id: TopicId) -> Option<(&Arc<str>, Topic)> {
        self.names.get(&id).map(|name| (name, self.topics[name]))
    }

    pub fn topics(&self) -> impl Iterator<Item = (&Arc<str>, Topic)> {
        self.names.values().map(|name| (name, self.topics[name]))
    }

    /// Whether the broker group takes no new sends.
    pub fn is_read_only(&self) -> bool {
        self.record.read_only
    }

    /// The names of the cluster's other broker groups.
    pub fn neighbours(&self) -> &[String] {
        &self.record.neighbours
    }

    /// When the broker group was restored or recovered, oldest first.
    pub fn restorations(&self) -> &[pb::Moment] {
        &self.record.restorations
    }

    /// The log index of the last change to the topics, or to whether they take sends.
    pub fn topics_index(&self) -> u64 {
        self.record.topics_index
    }

    pub fn consumer_group(&self, name: &str) -> Option<&pb::ConsumerGroupConfig> {
        self.consumer_groups.get(name)
    }

    pub fn consumer_groups(&self) -> &BTreeMap<String, pb::ConsumerGroupConfig> {
        &self.consumer_groups
    }

    /// How many queues the group's retry topic has. With none, failed messages are not retried.
    pub fn retry_queues(&self, consumer_group: &str) -> u32 {
        self.consumer_group(consumer_group).and_then(|config| config.retry_queues).unwrap_or(RETRY_QUEUES_DEFAULT)
    }

    /// Refuses a topic that would be new, if there are `count_max` already.
    pub(crate) fn check_room_for_topic(&self, name: &str, count_max: Option<u32>) -> Result<(), Refusal> {
        check_room("topic", name, self.topics.len(), count_max.filter(|_| !self.topics.contains_key(name)))
    }

    /// Refuses a consumer group that would be new, if there are `count_max` already.
    pub fn check_room_for_group(&self, name: &str, count_max: Option<u32>) -> Result<(), Refusal> {
        let groups = &self.consumer_groups;
        check_room("consumer group", name, groups.len(), count_max.filter(|_| !groups.contains_key(name)))
    }

    pub fn document(&self) -> &pb::Document {
        &self.document
    }

    pub(crate) fn remove(&mut self, name: &str, topic: TopicId) {
        self.topics.remove(name);
        self.names.remove(&topic);
    }

    pub(crate) fn insert(&mut self, name: &str, topic: Topic) {
        let name = Arc::<str>::from(name);
        self.names.insert(topic.id, name.clone());
        self.topics.insert(name, topic);
    }
}

fn check_room(what: &'static str, name: &str, count: usize, limit: Option<u32>) -> Result<(), Refusal> {
    let reached = limit.filter(|&limit| count >= limit as usize);
    reached.map_or(Ok(()), |limit| Err(Refusal::TooManyNames { what, name: name.to_owned(), limit }))
}
