//! Topics: those that are put, those that create themselves, and those that every group has.

use std::collections::BTreeMap;
use std::time::Duration;

use ferrymq_access::{Caller, Resource};
use ferrymq_model::access::Actions;
use ferrymq_model::limits::{self, QUEUES_MAX};
use ferrymq_model::{Permissions, names};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::{Topic, pb};
use tokio::time::{Instant, sleep};

use crate::{Broker, Error};

pub const TEMPLATE_QUEUES: u32 = 8;
const LOOK_INTERVAL: Duration = Duration::from_millis(100);

impl Broker {
    /// Creates the topic or changes it. An attribute that `config` lacks stays as it is.
    pub async fn put_topic(&self, caller: &Caller, name: &str, config: pb::TopicConfig) -> Result<(), Error> {
        let action = if self.catalog().find_topic(name).is_some() { Actions::UPDATE } else { Actions::CREATE };
        let (resource, pb::TopicConfig { read_queues, write_queues, permissions, .. }) =
            (Resource::Topic(name), config);
        let told =
            format!("put {resource}: {read_queues} read and {write_queues} write queues, permissions {permissions}");
        let audit = self.guard().begin(caller, action, resource, told)?;
        // This node may not know of the topic yet.
        let only_if_absent = !self.guard().allows(caller, Actions::UPDATE, resource);
        audit.end(self.store_topic(name, config, only_if_absent).await)
    }

    pub async fn store_topic(&self, name: &str, config: pb::TopicConfig, only_if_absent: bool) -> Result<(), Error> {
        self.check_changeable(name)?;
        let queues = config.read_queues.max(config.write_queues);
        limits::check("the number of queues", queues as usize, QUEUES_MAX as usize).map_err(Error::invalid_argument)?;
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
    ) -> Result<(), Error> {
        let command = pb::PutTopic {
            name: name.to_owned(),
            config: Some(config),
            only_if_absent,
            topics_max: Some(topics_max),
            readers: self.first_readers(name).await,
            groups: self.options.group_creation(),
        };
        self.propose(Kind::PutTopic(command)).await.map(drop)
    }

    /// Succeeds if there is no such topic.
    pub async fn delete_topic(&self, caller: &Caller, name: &str) -> Result<(), Error> {
        let resource = Resource::Topic(name);
        let audit = self.guard().begin(caller, Actions::DELETE, resource, format!("delete {resource}"))?;
        // An operator who has dealt with the abandoned transactions may clear them away.
        if name != names::ABANDONED_TOPIC
            && let Err(cause) = self.check_changeable(name)
        {
            return audit.end(Err(cause));
        }
        let command = Kind::DeleteTopic(pb::DeleteTopic { name: name.to_owned() });
        audit.end(self.propose_in_turn(ferrymq_state::NO_GROUP, command).await.map(drop))
    }

    /// As far as this node has applied. A topic that does not exist has the type of one that creates itself.
    pub fn message_type(&self, topic: &str) -> pb::MessageType {
        self.catalog().find_topic(topic).map(|topic| topic.config.message_type()).unwrap_or_default()
    }

    pub async fn topic(&self, caller: &Caller, name: &str) -> Result<Topic, Error> {
        self.guard().check_shown(caller, Resource::Topic(name))?;
        self.barrier().await?;
        Ok(self.catalog().topic(name)?)
    }

    /// Those that the caller has any grant on, and a number that rises with each change of the topics.
    pub async fn topic_configs(&self, caller: &Caller) -> Result<(Vec<(String, pb::TopicConfig)>, u64), Error> {
        self.catch_up().await?;
        let catalog = self.catalog();
        let topics = catalog.topics().filter(|(name, _)| self.guard().shows(caller, Resource::Topic(name)));
        Ok((topics.map(|(name, topic)| (name.to_string(), topic.config)).collect(), catalog.topics_index()))
    }

    /// For a send that names no template, as gRPC's. Nothing that a consumer does may lead here.
    pub async fn ensure_topic(&self, caller: &Caller, name: &str) -> Result<Topic, Error> {
        names::check_topic(name)?;
        self.guard().check(caller, Actions::PUBLISH, Resource::Topic(name))?;
        match (self.confirmed(|| async { Ok(self.catalog().topic(name)?) }).await, self_created(name)) {
            (Err(Error::Refused(_)), Some(config)) if self.options.create_topics => {
                self.propose_topic(name, config, true, self.options.self_created_max).await?;
                Ok(self.catalog().topic(name)?)
            }
            (found, _) => found,
        }
    }

    /// For a poll that began at `start`, and has found no such topic. Returns whether it has come in time.
    pub async fn wait_for_topic(&self, name: &str, start: Instant, wait: Duration) -> Result<bool, Error> {
        let _place = self.park("")?;
        // No queue can be watched yet, and the deadline moves when the node begins to drain.
        while let Some(left) = self.signals.polls.deadline(start, wait).checked_duration_since(Instant::now())
            && !left.is_zero()
        {
            if self.catalog().find_topic(name).is_some() {
                return Ok(true);
            }
            sleep(left.min(LOOK_INTERVAL)).await;
        }
        Ok(false)
    }

    /// A retry topic that its consumer's first heartbeat will create. The consumer asks for the route before that,
    /// and would not ask again for half a minute.
    pub fn expected_topic(&self, name: &str) -> Option<pb::TopicConfig> {
        let group = names::retried_group(name).filter(|group| names::check_consumer_group(group).is_ok())?;
        self.config_of(group).ok()?;
        Some(Topic::plain_config(self.catalog().retry_queues(group).max(1), Permissions::READ_WRITE))
    }

    /// A read-only group refuses new sends. All that consumers, timers and open transactions need goes on.
    pub async fn set_read_only(&self, caller: &Caller, read_only: bool) -> Result<(), Error> {
        let action = format!("make {} {}", self.name(), if read_only { "read-only" } else { "writable" });
        let audit = self.guard().begin(caller, Actions::UPDATE, Resource::Cluster, action)?;
        audit.end(self.propose(Kind::SetReadOnly(pb::SetReadOnly { read_only })).await.map(drop))
    }

    /// The topics that every group has, with their queues and permissions.
    pub fn built_in_topics(&self) -> BTreeMap<String, pb::TopicConfig> {
        let plain = |queues| Topic::plain_config(queues, Permissions::READ_WRITE);
        let template = self.options.create_topics.then(|| Topic::plain_config(TEMPLATE_QUEUES, Permissions::ALL));
        let topics = [
            (self.name().to_owned(), plain(1)),
            (self.cluster().to_owned(), plain(16)),
            (names::reply_topic(self.cluster()), plain(1)),
            (names::TRACE_TOPIC.to_owned(), plain(1)),
        ];
        topics.into_iter().chain(template.map(|config| (names::TEMPLATE_TOPIC.to_owned(), config))).collect()
    }

    pub(crate) async fn create_built_in_topics(&self) -> Result<(), Error> {
        let mut commands = Vec::new();
        for (name, config) in self.built_in_topics() {
            if self.catalog().find_topic(&name).is_none() {
                commands.push(Kind::PutTopic(pb::PutTopic {
                    name,
                    config: Some(config),
                    only_if_absent: true,
                    ..Default::default()
                }));
            }
        }
        if !self.options.create_topics && self.catalog().find_topic(names::TEMPLATE_TOPIC).is_some() {
            commands.push(Kind::DeleteTopic(pb::DeleteTopic { name: names::TEMPLATE_TOPIC.to_owned() }));
        }
        futures::future::try_join_all(commands.into_iter().map(|command| self.propose(command))).await.map(drop)
    }

    fn check_changeable(&self, name: &str) -> Result<(), Error> {
        names::check_topic(name)?;
        if names::is_reserved(name) || self.built_in_topics().contains_key(name) {
            return Err(Error::InvalidArgument(format!("topic {name} belongs to the broker, and cannot be changed")));
        }
        Ok(())
    }
}

/// What a first send without a template creates, where topics create themselves. `None` for a reserved name.
pub fn self_created(name: &str) -> Option<pb::TopicConfig> {
    let queues = if group_of(name).is_some() { 1 } else { TEMPLATE_QUEUES };
    (!names::is_reserved(name)).then(|| Topic::plain_config(queues, Permissions::READ_WRITE))
}

/// The consumer group whose retries or dead letters the topic holds.
pub fn group_of(topic: &str) -> Option<&str> {
    names::retried_group(topic).or(names::dead_lettered_group(topic))
}
