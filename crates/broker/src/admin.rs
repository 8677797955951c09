//! Topics and consumer groups.

use std::collections::BTreeMap;
use std::time::Duration;

use ferrymq_model::limits::{self, QUEUES_MAX};
use ferrymq_model::{Excerpt, Permissions, names, parse_duration};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::pb::consumer_group_config::RetryPolicy;
use ferrymq_state::{Topic, pb};

use crate::options::millis;
use crate::{Broker, Error};

const DEDUP_WINDOW: &str = "dedup.window";
const MESSAGE_TYPE: &str = "message.type";
const MESSAGE_TYPE_PREFIX: &str = "MESSAGE_TYPE_";
/// RocketMQ's attributes, with the one value of each that describes a topic here.
const FIXED_ATTRIBUTES: [(&str, &str); 3] =
    [("queue.type", "SimpleCQ"), ("cleanup.policy", "DELETE"), ("reserve.time", "-1")];
const TEMPLATE_QUEUES: u32 = 8;
const RETRY_DELAYS_MAX: usize = 1024;

impl Broker {
    /// Creates the topic or changes it. An attribute that `config` lacks stays as it is.
    pub async fn put_topic(&self, name: &str, config: pb::TopicConfig) -> Result<(), Error> {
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
        self.propose(Kind::PutTopic(pb::PutTopic {
            name: name.to_owned(),
            config: Some(config),
            only_if_absent: false,
        }))
        .await
        .map(drop)
    }

    /// Succeeds if there is no such topic.
    pub async fn delete_topic(&self, name: &str) -> Result<(), Error> {
        // An operator who has dealt with the abandoned transactions may clear them away.
        if name != names::ABANDONED_TOPIC {
            self.check_changeable(name)?;
        }
        self.propose(Kind::DeleteTopic(pb::DeleteTopic { name: name.to_owned() })).await.map(drop)
    }

    /// As far as this node has applied. A topic that does not exist has the type of one that creates itself.
    pub fn message_type(&self, topic: &str) -> pb::MessageType {
        self.catalog().find_topic(topic).map(|topic| topic.config.message_type()).unwrap_or_default()
    }

    pub async fn topic(&self, name: &str) -> Result<Topic, Error> {
        names::check_topic(name)?;
        self.barrier().await?;
        Ok(self.catalog().topic(name)?)
    }

    /// Creates the topic if topics create themselves. gRPC clients name no template, and ask before they send.
    pub async fn ensure_topic(&self, name: &str) -> Result<Topic, Error> {
        names::check_topic(name)?;
        match self.confirmed(|| async { Ok(self.catalog().topic(name)?) }).await {
            Err(Error::Refused(_)) if self.options.create_topics && !names::is_reserved(name) => {
                let is_of_a_group = names::retried_group(name).or(names::dead_lettered_group(name)).is_some();
                let queues = if is_of_a_group { 1 } else { TEMPLATE_QUEUES };
                let config = Some(Topic::plain_config(queues, Permissions::READ_WRITE));
                self.propose(Kind::PutTopic(pb::PutTopic { name: name.to_owned(), config, only_if_absent: true }))
                    .await?;
                Ok(self.catalog().topic(name)?)
            }
            found => found,
        }
    }

    /// Whether remoting consumers that leave their assignments to the broker are told to pop the topic.
    pub async fn set_consume_mode(&self, consumer_group: String, topic: String, pop: bool) -> Result<(), Error> {
        names::check_consumer_group(&consumer_group)?;
        names::check_topic(&topic)?;
        if pop && names::retried_group(&topic).is_some() {
            return Err(Error::InvalidArgument(format!("topic {topic} holds retries, which are always pulled")));
        }
        let command =
            pb::SetConsumeMode { consumer_group, topic, pop, create_group: self.options.create_consumer_groups };
        self.propose(Kind::SetConsumeMode(command)).await.map(drop)
    }

    /// A retry topic that its consumer's first heartbeat will create. The consumer asks for the route before that,
    /// and would not ask again for half a minute.
    pub fn expected_topic(&self, name: &str) -> Option<pb::TopicConfig> {
        let group = names::retried_group(name).filter(|group| names::check_consumer_group(group).is_ok())?;
        self.config_of(group).ok()?;
        Some(Topic::plain_config(self.catalog().retry_queues(group).max(1), Permissions::READ_WRITE))
    }

    pub async fn put_consumer_group(&self, name: &str, config: pb::ConsumerGroupConfig) -> Result<(), Error> {
        names::check_consumer_group(name)?;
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
        let command = pb::PutConsumerGroup { name: name.to_owned(), config: Some(config) };
        self.propose(Kind::PutConsumerGroup(command)).await.map(drop)
    }

    pub async fn delete_consumer_group(&self, name: &str, with_offsets: bool) -> Result<(), Error> {
        names::check_consumer_group(name)?;
        let command = pb::DeleteConsumerGroup { name: name.to_owned(), with_offsets };
        self.propose_after_commits(Kind::DeleteConsumerGroup(command)).await.map(drop)
    }

    /// The defaults, for a group that would be created on first use.
    pub async fn consumer_group(&self, name: &str) -> Result<pb::ConsumerGroupConfig, Error> {
        names::check_consumer_group(name)?;
        self.barrier().await?;
        self.config_of(name)
    }

    /// A read-only group refuses new sends. All that consumers, timers and open transactions need goes on.
    pub async fn set_read_only(&self, read_only: bool) -> Result<(), Error> {
        self.propose(Kind::SetReadOnly(pb::SetReadOnly { read_only })).await.map(drop)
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
                commands.push(Kind::PutTopic(pb::PutTopic { name, config: Some(config), only_if_absent: true }));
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

/// Sets a topic attribute, or with `None` removes it.
pub fn set_attribute(config: &mut pb::TopicConfig, name: &str, value: Option<&str>) -> Result<(), Error> {
    let invalid = |wanted: &str| {
        Error::InvalidArgument(format!(
            "the attribute {name} is {}; use {wanted}",
            Excerpt::from(value.unwrap_or_default())
        ))
    };
    match (name, FIXED_ATTRIBUTES.iter().find(|fixed| fixed.0 == name)) {
        (DEDUP_WINDOW, _) => {
            let window = value.map_or(Ok(Duration::ZERO), parse_duration);
            let window = window.map_err(|cause| Error::InvalidArgument(format!("the attribute {name}: {cause}")))?;
            config.dedup_window_millis = Some(millis(window));
        }
        (MESSAGE_TYPE, _) => {
            let kind =
                pb::MessageType::from_str_name(&format!("{MESSAGE_TYPE_PREFIX}{}", value.unwrap_or("UNSPECIFIED")));
            config.set_message_type(
                kind.ok_or_else(|| invalid("NORMAL, FIFO, DELAY, TRANSACTION, PRIORITY, LITE or MIXED"))?,
            );
        }
        (_, Some((_, only))) if value.is_some_and(|value| value != *only) => {
            return Err(invalid(&format!("{only}, since no other value is supported")));
        }
        (_, Some(_)) => {}
        (_, None) => {
            let name = Excerpt::from(name);
            let cause = format!("the attribute {name} is not supported; there are {DEDUP_WINDOW} and {MESSAGE_TYPE}");
            return Err(Error::InvalidArgument(cause));
        }
    }
    Ok(())
}

/// The attributes that are set, in the form that [`set_attribute`] takes.
pub fn attributes(config: &pb::TopicConfig) -> BTreeMap<String, String> {
    let window =
        config.dedup_window_millis.map(|millis| humantime::format_duration(Duration::from_millis(millis)).to_string());
    let kind = config.message_type.map(|_| config.message_type().as_str_name().replace(MESSAGE_TYPE_PREFIX, ""));
    [(DEDUP_WINDOW, window), (MESSAGE_TYPE, kind)]
        .into_iter()
        .filter_map(|(name, value)| Some((name.to_owned(), value?)))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_is_a_whole_number_of_milliseconds() {
        let set = |value| {
            let mut config = pb::TopicConfig::default();
            set_attribute(&mut config, DEDUP_WINDOW, Some(value)).map(|()| config.dedup_window_millis)
        };
        assert_eq!(set("1m 500ms"), Ok(Some(60_500)));
        for value in ["18446744073709551615s 1000ms", "500us", "10", ""] {
            assert!(set(value).unwrap_err().to_string().contains(&format!("{value:?}")));
        }
    }
}
