//! The settings of a topic and of a consumer group.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{DataVersion, JsonBody, loose};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopicConfig {
    pub topic_name: String,
    pub read_queue_nums: u32,
    pub write_queue_nums: u32,
    /// Bits: 4 read, 2 write, 1 inherit.
    pub perm: u32,
    pub topic_filter_type: String,
    pub topic_sys_flag: i32,
    pub order: bool,
    #[serde(deserialize_with = "loose::or_default")]
    pub attributes: BTreeMap<String, String>,
}

impl JsonBody for TopicConfig {
    const NAME: &'static str = "topic config";
}

/// The answer to `GET_ALL_TOPIC_CONFIG`. Like [`ConsumerGroupConfigs`], it has no pages.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopicConfigs {
    pub topic_config_table: BTreeMap<String, TopicConfig>,
    pub data_version: DataVersion,
}

impl JsonBody for TopicConfigs {
    const NAME: &'static str = "table of topics";
}

/// RocketMQ's `SubscriptionGroupConfig`, with its defaults. The fields that steer consumers to slaves are left out.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConsumerGroupConfig {
    pub group_name: String,
    pub consume_enable: bool,
    pub consume_broadcast_enable: bool,
    pub consume_message_orderly: bool,
    pub notify_consumer_ids_changed_enable: bool,
    pub retry_queue_nums: u32,
    /// Negative for no limit of the group's own.
    pub retry_max_times: i32,
    #[serde(deserialize_with = "loose::or_default")]
    pub group_retry_policy: RetryPolicy,
}

impl Default for ConsumerGroupConfig {
    fn default() -> Self {
        Self {
            group_name: String::new(),
            consume_enable: true,
            consume_broadcast_enable: true,
            consume_message_orderly: false,
            notify_consumer_ids_changed_enable: true,
            retry_queue_nums: 1,
            retry_max_times: 16,
            group_retry_policy: RetryPolicy::default(),
        }
    }
}

impl JsonBody for ConsumerGroupConfig {
    const NAME: &'static str = "consumer group config";
}

/// The answer to `GET_ALL_SUBSCRIPTIONGROUP_CONFIG`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConsumerGroupConfigs {
    pub subscription_group_table: BTreeMap<String, ConsumerGroupConfig>,
    /// For clients that read the table in pages. One answer holds all of it.
    pub data_version: DataVersion,
}

impl JsonBody for ConsumerGroupConfigs {
    const NAME: &'static str = "table of consumer groups";
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RetryPolicy {
    /// Which of the other two counts.
    #[serde(rename = "type", deserialize_with = "loose::or_default")]
    pub kind: RetryKind,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub customized_retry_policy: Option<RetryList>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exponential_retry_policy: Option<RetryGrowth>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum RetryKind {
    #[default]
    Customized,
    Exponential,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RetryList {
    /// In milliseconds.
    pub next: Vec<u64>,
}

/// In milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RetryGrowth {
    pub initial: u64,
    pub max: u64,
    pub multiplier: u64,
}

impl Default for RetryGrowth {
    fn default() -> Self {
        Self { initial: 5000, max: 2 * 3_600_000, multiplier: 2 }
    }
}
