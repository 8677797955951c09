//! Creates, changes and deletes consumer groups, and decides from their settings whether they may consume.
//!
//! A change of a consumer group waits for that group's jobs, so it never meets a half-done seek or deletion.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrymq_access::{AuditRecord, Caller, Guard, Resource};
use ferrymq_model::access::Actions;
use ferrymq_model::limits::{self, QUEUES_MAX};
use ferrymq_model::{Permissions, names};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::pb::consumer_group_config::RetryPolicy;
use ferrymq_state::{Catalog, Refusal, Topic, pb};

use crate::{Error, Log, Options, Result, millis};

const RETRY_DELAYS_MAX: usize = 1024;
/// The consumer groups that every RocketMQ broker has. `mqadmin` and the dashboard read messages as the first of them.
const BUILT_IN_GROUPS: [&str; 8] = [
    "TOOLS_CONSUMER",
    "FILTERSRV_CONSUMER",
    "SELF_TEST_C_GROUP",
    "CID_ONS-HTTP-PROXY",
    "CID_ONSAPI_PULL",
    "CID_ONSAPI_PERMISSION",
    "CID_ONSAPI_OWNER",
    "CID_RMQ_SYS_TRANS",
];

/// The part that keeps the consumer groups.
pub struct ConsumerGroups {
    pub(crate) log: Arc<Log>,
    pub(crate) guard: Arc<Guard>,
    pub(crate) options: Arc<Options>,
}

impl ConsumerGroups {
    pub async fn put(&self, caller: &Caller, name: &str, config: pb::ConsumerGroupConfig) -> Result<()> {
        names::check_consumer_group(name)?;
        self.log.barrier().await?;
        let action = if self.log.catalog().consumer_group(name).is_some() { Actions::UPDATE } else { Actions::CREATE };
        let resource = Resource::ConsumerGroup(name);
        let audit = self.guard.begin(caller, action, resource, format!("put {resource}"))?;
        audit.end(self.store(name, config).await)
    }

    async fn store(&self, name: &str, config: pb::ConsumerGroupConfig) -> Result<()> {
        let delays = match &config.retry_policy {
            Some(RetryPolicy::RetryList(list)) => &list.delays_millis[..],
            Some(RetryPolicy::RetryGrowth(growth)) => &[growth.max_millis],
            None => &[],
        };
        let longest = delays.iter().max().map_or(0, |&millis| millis as usize);
        limits::check("the number of retry queues", config.retry_queues() as usize, QUEUES_MAX as usize)
            .and(limits::check("the number of retry delays", delays.len(), RETRY_DELAYS_MAX))
            .and(limits::check("the longest retry delay in ms", longest, millis(self.options.delay_max) as usize))?;
        let command = pb::PutConsumerGroup {
            name: name.to_owned(),
            config: Some(config),
            groups_max: Some(self.options.names_max),
        };
        self.log.propose_in_turn(name, Kind::PutConsumerGroup(command)).await.map(drop)
    }

    /// Creates the built-in consumer groups, unless groups create themselves. In that case these do too, and so stay
    /// out of the lists until something uses them.
    pub(crate) async fn create_built_in(&self) -> Result<()> {
        let is_lacking =
            |name: &&str| !self.options.create_consumer_groups && self.log.catalog().consumer_group(name).is_none();
        let puts = BUILT_IN_GROUPS.into_iter().filter(is_lacking).map(|name| {
            let command = pb::PutConsumerGroup { name: name.to_owned(), config: None, groups_max: None };
            self.log.propose(Kind::PutConsumerGroup(command))
        });
        futures::future::try_join_all(Vec::from_iter(puts)).await.map(drop)
    }

    pub async fn delete(&self, caller: &Caller, name: &str, with_offsets: bool) -> Result<()> {
        let resource = Resource::ConsumerGroup(name);
        self.guard.check_named(caller, Actions::DELETE, resource)?;
        let audit = AuditRecord::new(caller, format!("delete {resource}"));
        let command = pb::DeleteConsumerGroup { name: name.to_owned(), with_offsets };
        audit.end(self.log.propose_in_turn(name, Kind::DeleteConsumerGroup(command)).await.map(drop))
    }

    /// Returns the consumer group's settings, which are the defaults if it would be created on first use.
    pub async fn get(&self, caller: &Caller, name: &str) -> Result<pb::ConsumerGroupConfig> {
        self.guard.check_shown(caller, Resource::ConsumerGroup(name))?;
        self.log.barrier().await?;
        self.config(name)
    }

    /// Returns the consumer groups that the caller has any grant on.
    pub async fn list(&self, caller: &Caller) -> Result<BTreeMap<String, pb::ConsumerGroupConfig>> {
        self.log.catch_up().await?;
        let mut groups = self.log.catalog().consumer_groups().clone();
        groups.retain(|name, _| self.guard.shows(caller, Resource::ConsumerGroup(name)));
        Ok(groups)
    }

    /// Sets whether remoting consumers that leave their assignments to the broker are told to pop the topic.
    pub async fn set_consume_mode(
        &self,
        caller: &Caller,
        consumer_group: String,
        topic: String,
        pop: bool,
    ) -> Result<()> {
        names::check_consumer_group(&consumer_group)?;
        names::check_topic(&topic)?;
        if pop && names::retried_group(&topic).is_some() {
            return Err(Error::InvalidArgument(format!("topic {topic} holds retries, which are always pulled")));
        }
        let action = format!("have {consumer_group} {} {topic}", if pop { "pop" } else { "pull" });
        let audit = self.guard.begin(caller, Actions::UPDATE, Resource::ConsumerGroup(&consumer_group), action)?;
        let groups = self.options.group_creation();
        let command = pb::SetConsumeMode { consumer_group: consumer_group.clone(), topic, pop, groups };
        audit.end(self.log.propose_in_turn(&consumer_group, Kind::SetConsumeMode(command)).await.map(drop))
    }

    /// As [`get`](Self::get), without a check of the caller and without a barrier.
    pub(crate) fn config(&self, group: &str) -> Result<pb::ConsumerGroupConfig> {
        let catalog = self.log.catalog();
        match catalog.consumer_group(group) {
            Some(config) => Ok(config.clone()),
            None => Ok(self.may_create(&catalog, group).map(|()| Default::default())?),
        }
    }

    /// Returns the topic and the consumer group's settings, if both allow the group to consume the topic.
    pub(crate) fn consumable(&self, group: &str, name: &str) -> Result<(Topic, pb::ConsumerGroupConfig)> {
        let config = self.config(group)?;
        let refuse = |what| Err(Error::NotAllowed { consumer_group: group.to_owned(), what });
        if config.paused {
            return refuse("consuming");
        }
        if config.broadcasting_refused
            && self.log.state.roster().members(group).any(|member| member.consumer.broadcasting)
        {
            return refuse("broadcasting");
        }
        let topic = self.log.catalog().topic(name)?;
        if !topic.allows(Permissions::READ) {
            return Err(Error::NotReadable(name.to_owned()));
        }
        Ok((topic, config))
    }

    pub(crate) fn may_create(&self, catalog: &Catalog, group: &str) -> Result<(), Refusal> {
        let creation = self.options.group_creation().ok_or_else(|| Refusal::NoSuchConsumerGroup(group.to_owned()))?;
        catalog.check_room_for_group(group, Some(creation.count_max))
    }
}
