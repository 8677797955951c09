//! Remembers the consumer groups that read a deleted topic, so that they become the readers of a new topic of its name.
//!
//! There can be more of them than one entry gets through. A job then goes on, which belongs to [`NO_GROUP`]. A topic
//! stays until all its readers are remembered, since their offsets go with it.

use std::collections::BTreeSet;

use ferrymq_model::Timestamp;

use crate::apply::Apply;
use crate::consumption::offsets::group_topic;
use crate::consumption::readers::MEMORY_MILLIS;
use crate::jobs::NO_GROUP;
use crate::keys::{Key, Table};
use crate::outcome::Applied;
use crate::pb::job_record::{Readers, Work};
use crate::{Done, ENTRY_WORK, Error, Topic, pb};

const READER_WORK: usize = 8;

fn deleted_key(name: &str) -> Key {
    Table::DeletedTopics.key().name(name)
}

fn readers_key(name: &str) -> Key {
    Table::FormerReaders.key().name(name)
}

pub(crate) fn is_forgotten(record: &pb::DeletedTopicRecord, now: Timestamp) -> bool {
    Timestamp(record.deleted_millis).plus_millis(MEMORY_MILLIS) <= now
}

impl Apply<'_> {
    pub fn delete_topic(&mut self, name: &str) -> Applied {
        let Some(topic) = self.state.catalog().find_topic(name) else { return Ok(Done::Nothing) };
        self.state.check_no_job_on(name, topic.id)?;
        let mut job = Readers::default();
        if !self.guards_offsets() {
            self.drop_topic(name, topic.id)?;
        } else if !self.remember_readers(name, &topic, &mut job)? {
            return Ok(self.begin_job(group_topic(NO_GROUP, topic.id), Work::RememberReaders(job)));
        }
        Ok(Done::Nothing)
    }

    /// Remembers the next readers. Once all are remembered, it deletes the topic and returns true.
    pub fn remember_readers(&mut self, name: &str, topic: &Topic, job: &mut Readers) -> Result<bool, Error> {
        let count = self.readers_in_a_step();
        let consumers = self.state.consumers_from(topic.id, &job.next_group).take(count + 1);
        let consumers = consumers.collect::<Result<Vec<_>, _>>()?;
        let roster = self.state.roster();
        let subscribers = Vec::from_iter(roster.counts.subscribers_from(name, &job.next_group).take(count + 1));
        self.spend(READER_WORK * (consumers.len() + subscribers.len()));

        // Both lists are sorted by name, so the step ends where the first of them was cut off.
        let ends = [consumers.get(count).map(|it| &*it.group), subscribers.get(count).map(|it| it.0)];
        let next = ends.into_iter().flatten().min().map(str::to_owned);
        let committers = consumers.iter().filter(|it| it.reads_whole).map(|it| &*it.group);
        let committers = committers.filter(|group| self.state.has_group(group));
        // A pull consumer may keep its offsets elsewhere, so its subscription alone does not make its group a reader.
        let readers =
            BTreeSet::from_iter(committers.chain(subscribers.iter().filter(|it| it.1.led > 0).map(|it| it.0)));
        for group in readers.into_iter().take_while(|&group| next.as_deref().is_none_or(|next| group < next)) {
            self.store.put(readers_key(name).name(group), &group.to_owned());
        }
        drop(roster);

        if let Some(next) = next {
            job.next_group = next;
            return Ok(false);
        }
        self.store.put(deleted_key(name), &pb::DeletedTopicRecord { deleted_millis: self.now.0 });
        self.drop_topic(name, topic.id)?;
        Ok(true)
    }

    /// Gives a new topic the readers of a deleted one of its name, and returns whether there was such a topic.
    pub fn inherit_readers(&mut self, name: &str, topic: &Topic) -> Result<bool, Error> {
        if self.store.get::<pb::DeletedTopicRecord>(&deleted_key(name))?.is_none() {
            return Ok(false);
        }
        self.store.delete(deleted_key(name));
        let mut job = Readers::default();
        if !self.add_placeholders(name, topic, &mut job)? {
            self.begin_job(group_topic(NO_GROUP, topic.id), Work::InheritReaders(job));
        }
        Ok(true)
    }

    /// Gives the next former readers a placeholder for an offset, and returns whether all have one.
    pub fn add_placeholders(&self, name: &str, topic: &Topic, job: &mut Readers) -> Result<bool, Error> {
        let count = if topic.config.message_type() == pb::MessageType::Lite { 0 } else { self.readers_in_a_step() };
        let found = self.store.scan(readers_key(name).name(&job.next_group), readers_key(name).prefix_end());
        let groups = found.take(count + 1).map(|found| Ok(prost::Message::decode(&found?.1[..])?));
        let mut groups = groups.collect::<Result<Vec<String>, Error>>()?;
        self.spend(READER_WORK * groups.len());
        let next = groups.split_off(count.min(groups.len())).pop().filter(|_| count > 0);
        groups.iter().try_for_each(|group| self.ensure_placeholder(group, topic.id))?;
        match &next {
            Some(next) => job.next_group.clone_from(next),
            None => self.store.clear(readers_key(name)),
        }
        Ok(next.is_none())
    }

    pub fn forget_deleted_topic(&self, name: &str) -> Result<(), Error> {
        if self.store.get(&deleted_key(name))?.is_some_and(|record| is_forgotten(&record, self.now)) {
            self.store.delete(deleted_key(name));
            self.store.clear(readers_key(name));
        }
        Ok(())
    }

    /// The number of readers that this entry handles. It is capped, because a send that creates its topic may name no
    /// level, and then has no limit on its allowance.
    fn readers_in_a_step(&self) -> usize {
        (self.allowance().min(ENTRY_WORK) / READER_WORK).max(1)
    }
}
