//! The settings of a topic and of a consumer group.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::loose;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopicConfig {
    pub topic_name: String,
    pub read_queue_nums: u32,
    pub write_queue_nums: u32,
    /// The permission bits: 4 to read, 2 to write and 1 to inherit.
    pub perm: u32,
    pub topic_filter_type: String,
    pub topic_sys_flag: i32,
    pub order: bool,
    #[serde(deserialize_with = "loose::or_default")]
    pub attributes: BTreeMap<String, String>,
}

/// A broker's own version of its topics.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DataVersion {
    pub timestamp: i64,
    pub counter: i64,
    pub state_version: i64,
}

/// The answer to `GET_ALL_TOPIC_CONFIG`, in one page, and also the part of a broker's registration that routes need.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopicConfigs {
    #[serde(deserialize_with = "loose::or_default")]
    pub topic_config_table: BTreeMap<String, TopicConfig>,
    pub data_version: DataVersion,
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
    /// A negative value means that the consumer group has no limit of its own.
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

/// The answer to `GET_ALL_SUBSCRIPTIONGROUP_CONFIG`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConsumerGroupConfigs {
    pub subscription_group_table: BTreeMap<String, ConsumerGroupConfig>,
    /// Clients that read the table in pages expect this, although one answer holds all of it.
    pub data_version: DataVersion,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RetryPolicy {
    /// Which of the two policies below applies.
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
    /// The delay before each retry, in milliseconds.
    pub next: Vec<u64>,
}

/// An exponential backoff, with its delays in milliseconds.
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
