//! Consumer groups and their settings.

use std::collections::BTreeMap;

use ferrymq_access::{Caller, Resource};
use ferrymq_model::access::Actions;
use ferrymq_model::limits::{self, QUEUES_MAX};
use ferrymq_model::names;
use ferrymq_state::pb::command::Kind;
use ferrymq_state::pb::consumer_group_config::RetryPolicy;
use ferrymq_state::{Catalog, Refusal, pb};

use crate::options::millis;
use crate::{Broker, Error};

const RETRY_DELAYS_MAX: usize = 1024;
/// The groups that every RocketMQ broker has. `mqadmin` and the dashboard read messages as the first.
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

impl Broker {
    pub async fn put_consumer_group(
        &self,
        caller: &Caller,
        name: &str,
        config: pb::ConsumerGroupConfig,
    ) -> Result<(), Error> {
        names::check_consumer_group(name)?;
        self.barrier().await?;
        let action = if self.catalog().consumer_group(name).is_some() { Actions::UPDATE } else { Actions::CREATE };
        let resource = Resource::ConsumerGroup(name);
        let audit = self.guard().begin(caller, action, resource, format!("put {resource}"))?;
        audit.end(self.store_consumer_group(name, config).await)
    }

    async fn store_consumer_group(&self, name: &str, config: pb::ConsumerGroupConfig) -> Result<(), Error> {
        let delays = match &config.retry_policy {
            Some(RetryPolicy::RetryList(list)) => &list.delays_millis[..],
            Some(RetryPolicy::RetryGrowth(growth)) => &[growth.max_millis],
            None => &[],
        };
        let longest = delays.iter().max().map_or(0, |&millis| millis as usize);
        limits::check("the number of retry queues", config.retry_queues() as usize, QUEUES_MAX as usize)
            .and(limits::check("the number of retry delays", delays.len(), RETRY_DELAYS_MAX))
            .and(limits::check("the longest retry delay in ms", longest, millis(self.options.delay_max) as usize))
            .map_err(Error::invalid_argument)?;
        let command = pb::PutConsumerGroup {
            name: name.to_owned(),
            config: Some(config),
            groups_max: Some(self.options.names_max),
        };
        self.propose_in_turn(name, Kind::PutConsumerGroup(command)).await.map(drop)
    }

    /// Where groups create themselves these do too, and so stay out of the lists until something uses them.
    pub(crate) async fn create_built_in_groups(&self) -> Result<(), Error> {
        let is_lacking =
            |name: &&str| !self.options.create_consumer_groups && self.catalog().consumer_group(name).is_none();
        let puts = BUILT_IN_GROUPS.into_iter().filter(is_lacking).map(|name| {
            let command = pb::PutConsumerGroup { name: name.to_owned(), config: None, groups_max: None };
            self.propose(Kind::PutConsumerGroup(command))
        });
        futures::future::try_join_all(Vec::from_iter(puts)).await.map(drop)
    }

    pub async fn delete_consumer_group(&self, caller: &Caller, name: &str, with_offsets: bool) -> Result<(), Error> {
        let resource = Resource::ConsumerGroup(name);
        let audit = self.guard().begin_named(caller, Actions::DELETE, resource, format!("delete {resource}"))?;
        let command = pb::DeleteConsumerGroup { name: name.to_owned(), with_offsets };
        audit.end(self.propose_in_turn(name, Kind::DeleteConsumerGroup(command)).await.map(drop))
    }

    /// The defaults, for a group that would be created on first use.
    pub async fn consumer_group(&self, caller: &Caller, name: &str) -> Result<pb::ConsumerGroupConfig, Error> {
        self.guard().check_shown(caller, Resource::ConsumerGroup(name))?;
        self.barrier().await?;
        self.config_of(name)
    }

    /// Those that the caller has any grant on.
    pub async fn consumer_groups(&self, caller: &Caller) -> Result<BTreeMap<String, pb::ConsumerGroupConfig>, Error> {
        self.catch_up().await?;
        let mut groups = self.catalog().consumer_groups().clone();
        groups.retain(|name, _| self.guard().shows(caller, Resource::ConsumerGroup(name)));
        Ok(groups)
    }

    /// Whether remoting consumers that leave their assignments to the broker are told to pop the topic.
    pub async fn set_consume_mode(
        &self,
        caller: &Caller,
        consumer_group: String,
        topic: String,
        pop: bool,
    ) -> Result<(), Error> {
        names::check_consumer_group(&consumer_group)?;
        names::check_topic(&topic)?;
        if pop && names::retried_group(&topic).is_some() {
            return Err(Error::InvalidArgument(format!("topic {topic} holds retries, which are always pulled")));
        }
        let action = format!("have {consumer_group} {} {topic}", if pop { "pop" } else { "pull" });
        let audit = self.guard().begin(caller, Actions::UPDATE, Resource::ConsumerGroup(&consumer_group), action)?;
        let groups = self.options.group_creation();
        let command = pb::SetConsumeMode { consumer_group: consumer_group.clone(), topic, pop, groups };
        audit.end(self.propose_in_turn(&consumer_group, Kind::SetConsumeMode(command)).await.map(drop))
    }

    /// The defaults, for a group that would be created on first use.
    pub(crate) fn config_of(&self, group: &str) -> Result<pb::ConsumerGroupConfig, Error> {
        let catalog = self.catalog();
        match catalog.consumer_group(group) {
            Some(config) => Ok(config.clone()),
            None => Ok(self.may_create_group(&catalog, group).map(|()| Default::default())?),
        }
    }

    pub(crate) fn may_create_group(&self, catalog: &Catalog, group: &str) -> Result<(), Refusal> {
        let creation = self.options.group_creation().ok_or_else(|| Refusal::NoSuchConsumerGroup(group.to_owned()))?;
        catalog.check_room_for_group(group, Some(creation.count_max))
    }
}
