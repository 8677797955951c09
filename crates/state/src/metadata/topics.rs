//! The commands that create, change and delete topics, and those that change the broker group's own record.
//!
//! Every change to a topic, or to whether sends are taken, raises the catalog's `topics_index`, by which the control
//! plane tells the newer of two reports.

use ferrymq_model::Permissions;

use crate::apply::Apply;
use crate::keys::Table;
use crate::outcome::Applied;
use crate::{Catalog, Done, Effect, Error, Topic, TopicId, leases, pb};

/// The tables whose keys begin with a topic's id. The bounds of its queues are deleted before the pages, since readers
/// trust them.
const TOPIC_TABLES: [Table; 11] = {
    use Table::*;
    [Queues, Pages, Offsets, Missed, Skips, UnknownReaders, Dedup, LiteTopics, Subscribers, Redriven, Broadcast]
};

/// The most restores and recoveries that are remembered. A consumer may hold an offset from before any of them, so the
/// last one is not enough.
const RESTORATIONS_MAX: usize = 64;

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

    /// Creates the topic or replaces its configuration. A new topic inherits the readers of a deleted one of its name.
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

    /// Deletes the topic and its records. Its timers and halves stay until they fall due.
    pub fn drop_topic(&mut self, name: &str, topic: TopicId) -> Result<(), Error> {
        let mut catalog = self.state.catalog.write();
        catalog.remove(name, topic);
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

    /// Records a restore or a recovery. `index` is the first entry that may differ from the log that clients knew.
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
}
