//! Keeps the topics: those that are put, those that create themselves, and those that every group has.
//!
//! Only an operator or a send creates a topic, never a consumer. Built-in and reserved topics cannot be changed.

mod attributes;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ferrymq_access::{Caller, Guard, Resource};
use ferrymq_model::access::Actions;
use ferrymq_model::limits::{self, QUEUES_MAX};
use ferrymq_model::{Permissions, names};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::{GUARDED_LEVEL, Topic, pb};
use tokio::time::{Instant, sleep};

pub(crate) use self::attributes::type_name;
pub use self::attributes::{attributes, set_attribute};
use crate::introductions::{OtherBrokers, valid_reader};
use crate::pacing::Pacer;
use crate::{ConsumerGroups, Error, Log, Options, Result};

pub const TEMPLATE_QUEUES: u32 = 8;
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// The most readers in the command that creates a topic. Any others are introduced afterwards.
const FIRST_READERS_MAX: usize = 1024;

/// The settings of a broker group that RocketMQ's tools are shown.
pub struct GroupSettings {
    pub is_read_only: bool,
    pub create_topics: bool,
    pub create_consumer_groups: bool,
}

/// The part that keeps the topics.
pub struct Topics {
    pub(crate) log: Arc<Log>,
    pub(crate) guard: Arc<Guard>,
    pub(crate) options: Arc<Options>,
    pub(crate) groups: Arc<ConsumerGroups>,
    pub(crate) pacer: Arc<Pacer>,
    pub(crate) other_brokers: OnceLock<Box<dyn OtherBrokers>>,
}

impl Topics {
    /// Creates the topic or changes it. An attribute that `config` lacks stays as it is.
    pub async fn put(&self, caller: &Caller, name: &str, config: pb::TopicConfig) -> Result<()> {
        let action = if self.log.catalog().find_topic(name).is_some() { Actions::UPDATE } else { Actions::CREATE };
        let (resource, pb::TopicConfig { read_queues, write_queues, permissions, .. }) =
            (Resource::Topic(name), config);
        let told =
            format!("put {resource}: {read_queues} read and {write_queues} write queues, permissions {permissions}");
        let audit = self.guard.begin(caller, action, resource, told)?;
        // This node may not know of the topic yet, and a caller who may only create it must not change it.
        let only_if_absent = !self.guard.allows(caller, Actions::UPDATE, resource);
        audit.end(self.store(name, config, only_if_absent).await)
    }

    pub(crate) async fn store(&self, name: &str, config: pb::TopicConfig, only_if_absent: bool) -> Result<()> {
        self.check_changeable(name)?;
        let queues = config.read_queues.max(config.write_queues);
        limits::check("the number of queues", queues as usize, QUEUES_MAX as usize)?;
        if queues == 0 {
            return Err(Error::InvalidArgument(format!("topic {name} would have 0 queues, and needs at least 1")));
        }
        if !Permissions::ALL.allow(Permissions(config.permissions)) {
            let given = config.permissions;
            return Err(Error::InvalidArgument(format!(
                "the permissions are {given}; add up 4 to read, 2 to write, 1 to inherit"
            )));
        }
        self.propose_topic(name, config, only_if_absent, self.options.names_max).await
    }

    async fn propose_topic(
        &self,
        name: &str,
        config: pb::TopicConfig,
        only_if_absent: bool,
        topics_max: u32,
    ) -> Result<()> {
        let command = pb::PutTopic {
            name: name.to_owned(),
            config: Some(config),
            only_if_absent,
            topics_max: Some(topics_max),
            readers: self.first_readers(name).await,
            groups: self.options.group_creation(),
        };
        self.log.propose(Kind::PutTopic(command)).await.map(drop)
    }

    /// Asks the other brokers who reads a topic that is new here, so that none of those can miss its first messages.
    async fn first_readers(&self, topic: &str) -> Vec<pb::introduce::Reader> {
        let is_new = self.log.catalog().find_topic(topic).is_none() && self.log.replica.level() >= GUARDED_LEVEL;
        let Some(others) = self.other_brokers.get().filter(|_| is_new) else { return Vec::new() };
        others.readers(topic).await.iter().filter_map(valid_reader).take(FIRST_READERS_MAX).collect()
    }

    /// Deletes the topic. It succeeds if there is no such topic.
    pub async fn delete(&self, caller: &Caller, name: &str) -> Result<()> {
        let resource = Resource::Topic(name);
        let audit = self.guard.begin(caller, Actions::DELETE, resource, format!("delete {resource}"))?;
        // An operator who has dealt with the abandoned transactions may clear them away.
        if name != names::ABANDONED_TOPIC
            && let Err(cause) = self.check_changeable(name)
        {
            return audit.end(Err(cause));
        }
        let command = Kind::DeleteTopic(pb::DeleteTopic { name: name.to_owned() });
        audit.end(self.log.propose_in_turn(ferrymq_state::NO_GROUP, command).await.map(drop))
    }

    pub async fn get(&self, caller: &Caller, name: &str) -> Result<Topic> {
        self.guard.check_shown(caller, Resource::Topic(name))?;
        self.log.barrier().await?;
        Ok(self.log.catalog().topic(name)?)
    }

    /// Returns the topics that the caller has any grant on, and a number that rises with each change of the topics.
    pub async fn list(&self, caller: &Caller) -> Result<(Vec<(String, pb::TopicConfig)>, u64)> {
        self.log.catch_up().await?;
        let catalog = self.log.catalog();
        let topics = catalog.topics().filter(|(name, _)| self.guard.shows(caller, Resource::Topic(name)));
        Ok((topics.map(|(name, topic)| (name.to_string(), topic.config)).collect(), catalog.topics_index()))
    }

    /// Returns the topic, and first creates it if a send that names no template may. Nothing that a consumer does may
    /// lead here.
    pub async fn ensure(&self, caller: &Caller, name: &str) -> Result<Topic> {
        names::check_topic(name)?;
        self.guard.check(caller, Actions::PUBLISH, Resource::Topic(name))?;
        match (self.log.confirmed(|| async { Ok(self.log.catalog().topic(name)?) }).await, self_created(name)) {
            (Err(Error::Refused(_)), Some(config)) if self.options.create_topics => {
                self.propose_topic(name, config, true, self.options.self_created_max).await?;
                Ok(self.log.catalog().topic(name)?)
            }
            (found, _) => found,
        }
    }

    /// Parks a poll that began at `start`, and has found no such topic. Returns whether the topic has come in time.
    pub async fn wait_for(&self, caller: &Caller, name: &str, start: Instant, wait: Duration) -> Result<bool> {
        self.guard.check(caller, Actions::SUBSCRIBE, Resource::Topic(name))?;
        let _permit = self.pacer.permit("")?;
        // No queue can be watched yet, and the deadline moves when the node begins to drain.
        while let Some(left) = self.pacer.polls.deadline(start, wait).checked_duration_since(Instant::now())
            && !left.is_zero()
        {
            if self.log.catalog().find_topic(name).is_some() {
                return Ok(true);
            }
            sleep(left.min(LOOK_INTERVAL)).await;
        }
        Ok(false)
    }

    /// Returns the settings of a retry topic that its consumer's first heartbeat will create. The consumer asks for the
    /// route before that, and would not ask again for half a minute.
    pub fn expected(&self, caller: &Caller, name: &str) -> Option<pb::TopicConfig> {
        self.guard.check_route(caller, name).ok()?;
        let group = names::retried_group(name).filter(|group| names::check_consumer_group(group).is_ok())?;
        self.groups.config(group).ok()?;
        Some(Topic::plain_config(self.log.catalog().retry_queues(group).max(1), Permissions::READ_WRITE))
    }

    /// Whether a first send would create a topic of this name here. It depends only on the node's settings.
    pub fn is_created_by_send(&self, name: &str) -> bool {
        self.options.create_topics && self_created(name).is_some()
    }

    pub async fn settings(&self, caller: &Caller) -> Result<GroupSettings> {
        self.guard.check(caller, Actions::OBSERVE, Resource::Cluster)?;
        self.log.catch_up().await?;
        let Options { create_topics, create_consumer_groups, .. } = *self.options;
        Ok(GroupSettings { is_read_only: self.log.catalog().is_read_only(), create_topics, create_consumer_groups })
    }

    /// A read-only group refuses new sends. All that consumers, timers and open transactions need goes on.
    pub async fn set_read_only(&self, caller: &Caller, read_only: bool) -> Result<()> {
        let action = format!("make {} {}", self.log.name(), if read_only { "read-only" } else { "writable" });
        let audit = self.guard.begin(caller, Actions::UPDATE, Resource::Cluster, action)?;
        audit.end(self.log.propose(Kind::SetReadOnly(pb::SetReadOnly { read_only })).await.map(drop))
    }

    /// The topics that every group has, with their queues and permissions.
    pub fn built_in(&self) -> BTreeMap<String, pb::TopicConfig> {
        let plain = |queues| Topic::plain_config(queues, Permissions::READ_WRITE);
        let template = self.options.create_topics.then(|| Topic::plain_config(TEMPLATE_QUEUES, Permissions::ALL));
        let topics = [
            (self.log.name().to_owned(), plain(1)),
            (self.log.cluster().to_owned(), plain(16)),
            (names::reply_topic(self.log.cluster()), plain(1)),
            (names::TRACE_TOPIC.to_owned(), plain(1)),
        ];
        topics.into_iter().chain(template.map(|config| (names::TEMPLATE_TOPIC.to_owned(), config))).collect()
    }

    pub(crate) async fn create_built_in(&self) -> Result<()> {
        let mut commands = Vec::new();
        for (name, config) in self.built_in() {
            if self.log.catalog().find_topic(&name).is_none() {
                let put = pb::PutTopic { name, config: Some(config), only_if_absent: true, ..Default::default() };
                commands.push(Kind::PutTopic(put));
            }
        }
        if !self.options.create_topics && self.log.catalog().find_topic(names::TEMPLATE_TOPIC).is_some() {
            commands.push(Kind::DeleteTopic(pb::DeleteTopic { name: names::TEMPLATE_TOPIC.to_owned() }));
        }
        futures::future::try_join_all(commands.into_iter().map(|command| self.log.propose(command))).await.map(drop)
    }

    fn check_changeable(&self, name: &str) -> Result<()> {
        names::check_topic(name)?;
        if names::is_reserved(name) || self.built_in().contains_key(name) {
            return Err(Error::InvalidArgument(format!("topic {name} belongs to the broker, and cannot be changed")));
        }
        Ok(())
    }
}

/// Returns what a first send without a template creates, where topics create themselves, or `None` for a reserved name.
pub fn self_created(name: &str) -> Option<pb::TopicConfig> {
    let queues = if group_of(name).is_some() { 1 } else { TEMPLATE_QUEUES };
    (!names::is_reserved(name)).then(|| Topic::plain_config(queues, Permissions::READ_WRITE))
}

/// The consumer group whose retries or dead letters the topic holds.
pub fn group_of(topic: &str) -> Option<&str> {
    names::retried_group(topic).or(names::dead_lettered_group(topic))
}
