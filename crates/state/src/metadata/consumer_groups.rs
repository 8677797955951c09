//! The commands that create, configure and delete consumer groups.
//!
//! A group cannot be created again while a job is deleting the offsets of its predecessor, or it would lose its own.

use ferrymq_model::names;

use crate::apply::Apply;
use crate::keys::Table;
use crate::outcome::Applied;
use crate::{Done, Refusal, pb};

impl Apply<'_> {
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
            (Err(at), true) => config.popped_topics.insert(at, command.topic),
            (Ok(at), false) => drop(config.popped_topics.remove(at)),
            _ => {}
        }
        self.store_consumer_group(&command.consumer_group, config);
        Ok(Done::Nothing)
    }

    /// Creates the group with default settings if it does not exist. Without a `creation`, a missing group is refused.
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
