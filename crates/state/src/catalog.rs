//! Topics, consumer groups and the document of cluster-wide settings. Every request needs some of them, so they
//! are all in memory as well.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;

use ferrymq_model::{Permissions, QueueId, names};

use crate::apply::Apply;
use crate::keys::{Key, Table};
use crate::outcome::Applied;
use crate::store::Store;
use crate::{Done, Effect, Error, Queue, Refusal, leases, pb};

const RETRY_QUEUES_DEFAULT: u32 = 1;
/// The bounds go before the pages, since readers trust them.
const TOPIC_TABLES: [Table; 11] = {
    use Table::*;
    [Queues, Pages, Offsets, Missed, Skips, UnknownReaders, Dedup, LiteTopics, Subscribers, Redriven, Broadcast]
};

/// A consumer may hold an offset from before any of them, so the last one is not enough.
const RESTORATIONS_MAX: usize = 64;

/// Never used twice, so nothing of a deleted topic can reach a new one of its name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Topic {
    pub id: TopicId,
    pub config: pb::TopicConfig,
    /// Absent if an earlier release has created it.
    pub creation: Option<pb::Moment>,
    /// There was one of its name before.
    pub is_recreated: bool,
}

impl Topic {
    pub fn allows(&self, wanted: Permissions) -> bool {
        Permissions(self.config.permissions).allow(wanted)
    }

    /// While a topic grows or shrinks, its two counts differ.
    pub fn queues(&self) -> u32 {
        self.config.read_queues.max(self.config.write_queues)
    }

    pub fn queue(&self, id: QueueId) -> Queue {
        Queue { topic: self.id, id }
    }

    /// The one that is named, or all. `name` is the topic's, for the refusal.
    pub fn queues_of(&self, name: &str, named: Option<QueueId>) -> Result<Range<QueueId>, Refusal> {
        match named {
            None => Ok(0..self.queues()),
            Some(queue) if queue < self.queues() => Ok(queue..queue + 1),
            Some(queue) => Err(Refusal::NoSuchQueue { topic: name.to_owned(), queue, queues: self.queues() }),
        }
    }

    pub fn plain_config(queues: u32, permissions: Permissions) -> pb::TopicConfig {
        pb::TopicConfig { read_queues: queues, write_queues: queues, permissions: permissions.0, ..Default::default() }
    }
}

#[derive(Default)]
pub struct Catalog {
    /// Only looked up, never walked: its order differs between replicas.
    topics: HashMap<Arc<str>, Topic>,
    names: BTreeMap<TopicId, Arc<str>>,
    consumer_groups: BTreeMap<String, pb::ConsumerGroupConfig>,
    pub(crate) document: pb::Document,
    record: pb::CatalogRecord,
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

    /// `None` once the topic is deleted.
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

    /// The cluster's other broker groups.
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

    /// The same for a consumer group.
    pub fn check_room_for_group(&self, name: &str, count_max: Option<u32>) -> Result<(), Refusal> {
        let groups = &self.consumer_groups;
        check_room("consumer group", name, groups.len(), count_max.filter(|_| !groups.contains_key(name)))
    }

    pub fn document(&self) -> &pb::Document {
        &self.document
    }

    fn insert(&mut self, name: &str, topic: Topic) {
        let name = Arc::<str>::from(name);
        self.names.insert(topic.id, name.clone());
        self.topics.insert(name, topic);
    }
}

fn check_room(what: &'static str, name: &str, count: usize, limit: Option<u32>) -> Result<(), Refusal> {
    let reached = limit.filter(|&limit| count >= limit as usize);
    reached.map_or(Ok(()), |limit| Err(Refusal::TooManyNames { what, name: name.to_owned(), limit }))
}

impl Apply<'_> {
    pub fn put_topic(&mut self, command: pb::PutTopic) -> Applied {
        self.state.catalog().check_room_for_topic(&command.name, command.topics_max)?;
        let new = command.config.unwrap_or_default();
        let found = self.state.catalog().find_topic(&command.name);
        if found.is_some() && command.only_if_absent {
            return Ok(Done::Nothing);
        }
        let old = found.map(|topic| topic.config).unwrap_or_default();
        let mut config = pb::TopicConfig {
            dedup_window_millis: new.dedup_window_millis.or(old.dedup_window_millis).filter(|&window| window > 0),
            message_type: new.message_type.or(old.message_type).filter(|&kind| kind != 0),
            shrink: None,
            ..new
        };
        if let Some(found) = found.filter(|_| self.guards_offsets()) {
            config = self.keep_undrained(&command.name, &found, config)?;
        }
        let topic = self.store_topic(&command.name, config)?;
        if found.is_none() {
            self.introduce_to_new(&command, &topic)?;
        }
        if old.dedup_window_millis.is_some() && config.dedup_window_millis.is_none() {
            self.forget_sends(topic.id);
        }
        Ok(Done::Nothing)
    }

    pub fn store_topic(&mut self, name: &str, config: pb::TopicConfig) -> Result<Topic, Error> {
        let found = self.state.catalog().find_topic(name);
        let topic = match found {
            Some(topic) if topic.config == config => return Ok(topic),
            Some(topic) => Topic { config, ..topic },
            None => {
                let id = TopicId(self.state.catalog().record.last_topic_id + 1);
                let mut topic = Topic { id, config, creation: None, is_recreated: false };
                topic.is_recreated = self.inherit_readers(name, &topic)?;
                topic.creation = (self.guards_offsets() || topic.is_recreated).then(|| self.moment());
                topic
            }
        };
        self.write_topic(name, topic);
        Ok(topic)
    }

    pub fn write_topic(&mut self, name: &str, topic: Topic) {
        let Topic { id, config, creation, is_recreated } = topic;
        let mut catalog = self.state.catalog.write();
        catalog.record.last_topic_id = catalog.record.last_topic_id.max(id.0);
        catalog.insert(name, topic);
        let record = pb::TopicRecord { id: id.0, config: Some(config), creation, is_recreated };
        self.store.put(Table::Topics.key().name(name), &record);
        self.topic_changed(&mut catalog, id);
    }

    /// Creates a plain topic, unless one has that name.
    pub fn ensure_topic(&mut self, name: &str, queues: u32) -> Result<Topic, Error> {
        let found = self.state.catalog().find_topic(name);
        found.map_or_else(|| self.store_topic(name, Topic::plain_config(queues, Permissions::READ_WRITE)), Ok)
    }

    /// Its timers and halves go when they fall due.
    pub fn drop_topic(&mut self, name: &str, topic: TopicId) -> Result<(), Error> {
        let mut catalog = self.state.catalog.write();
        catalog.topics.remove(name);
        catalog.names.remove(&topic);
        self.topic_changed(&mut catalog, topic);
        drop(catalog);
        self.store.delete(Table::Topics.key().name(name));
        self.drop_tally(topic);
        for table in TOPIC_TABLES.into_iter().chain(leases::TABLES) {
            self.store.clear(table.key().u64(topic.0));
        }
        self.drop_locks_on(topic)
    }

    pub fn set_read_only(&mut self, read_only: bool) -> Applied {
        let mut catalog = self.state.catalog.write();
        if catalog.record.read_only != read_only {
            (catalog.record.read_only, catalog.record.topics_index) = (read_only, self.index);
            self.store.put(Table::Catalog.key(), &catalog.record);
            self.effects.push(Effect::ReadOnlyChanged);
        }
        Ok(Done::Nothing)
    }

    pub fn set_neighbours(&mut self, names: &[String]) -> Applied {
        let mut catalog = self.state.catalog.write();
        catalog.record.neighbours = names.to_vec();
        self.store.put(Table::Catalog.key(), &catalog.record);
        Ok(Done::Nothing)
    }

    /// `index` is that of the first entry which the log did not have before.
    pub fn note_restoration(&mut self, index: u64) -> Applied {
        let mut catalog = self.state.catalog.write();
        let known = &mut catalog.record.restorations;
        if known.last().is_none_or(|last| last.index < index) {
            known.push(pb::Moment { index, ..self.moment() });
            known.drain(..known.len().saturating_sub(RESTORATIONS_MAX));
            self.store.put(Table::Catalog.key(), &catalog.record);
        }
        Ok(Done::Nothing)
    }

    pub fn edit_restorations(&self, change: impl FnMut(&mut pb::Moment)) {
        let mut catalog = self.state.catalog.write();
        catalog.record.restorations.iter_mut().for_each(change);
        self.store.put(Table::Catalog.key(), &catalog.record);
    }

    fn topic_changed(&mut self, catalog: &mut Catalog, id: TopicId) {
        catalog.record.topics_index = self.index;
        self.store.put(Table::Catalog.key(), &catalog.record);
        self.effects.push(Effect::TopicChanged(id));
    }

    pub fn put_consumer_group(&mut self, command: pb::PutConsumerGroup) -> Applied {
        self.state.check_no_job(&command.name, None)?;
        self.state.catalog().check_room_for_group(&command.name, command.groups_max)?;
        let popped_topics = self.state.catalog().consumer_group(&command.name).map(|old| old.popped_topics.clone());
        let popped_topics = popped_topics.unwrap_or_default();
        let config = pb::ConsumerGroupConfig { popped_topics, ..command.config.unwrap_or_default() };
        self.store_consumer_group(&command.name, config);
        // A retry topic only grows: the queues that it would lose may hold messages.
        let (name, queues) = (names::retry_topic(&command.name), self.state.catalog().retry_queues(&command.name));
        let found = self.state.catalog().find_topic(&name);
        if let Some(topic) = found.filter(|topic| topic.config.write_queues < queues) {
            let read_queues = topic.config.read_queues.max(queues);
            self.store_topic(
                &name,
                pb::TopicConfig { read_queues, write_queues: queues, shrink: None, ..topic.config },
            )?;
        }
        Ok(Done::Nothing)
    }

    pub fn set_consume_mode(&mut self, command: pb::SetConsumeMode) -> Applied {
        self.ensure_consumer_group(&command.consumer_group, command.groups)?;
        let mut config = self.state.catalog().consumer_groups[&command.consumer_group].clone();
        match (config.popped_topics.binary_search(&command.topic), command.pop) {
            (Err(place), true) => config.popped_topics.insert(place, command.topic),
            (Ok(place), false) => drop(config.popped_topics.remove(place)),
            _ => {}
        }
        self.store_consumer_group(&command.consumer_group, config);
        Ok(Done::Nothing)
    }

    pub fn ensure_consumer_group(&mut self, name: &str, creation: Option<pb::Creation>) -> Result<(), Refusal> {
        if self.state.catalog().consumer_group(name).is_none() {
            self.state.check_no_job(name, None)?;
            let creation = creation.ok_or_else(|| Refusal::NoSuchConsumerGroup(name.to_owned()))?;
            self.state.catalog().check_room_for_group(name, Some(creation.count_max))?;
            self.store_consumer_group(name, pb::ConsumerGroupConfig::default());
        }
        Ok(())
    }

    fn store_consumer_group(&mut self, name: &str, config: pb::ConsumerGroupConfig) {
        self.store.put(Table::ConsumerGroups.key().name(name), &config);
        self.state.catalog.write().consumer_groups.insert(name.to_owned(), config);
    }

    pub fn delete_consumer_group(&mut self, command: &pb::DeleteConsumerGroup) -> Applied {
        let group = &command.name;
        if self.state.has_jobs(group) {
            return Err(Refusal::Unfinished(group.clone()).into());
        }
        self.state.catalog.write().consumer_groups.remove(group);
        self.store.delete(Table::ConsumerGroups.key().name(group));
        let mut job = pb::job_record::Deletion::default();
        let is_done = !command.with_offsets || self.drop_offsets_of(group, &mut job)?;
        self.drop_expired_locks_of(group)?;
        let of = pb::GroupTopic { consumer_group: group.clone(), topic: 0 };
        Ok(if is_done { Done::Nothing } else { self.begin_job(of, pb::job_record::Work::Deletion(job)) })
    }
}
