//! What tools and consumers are told of clients, queues and traffic.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::queue::by_queue;
use super::{ConsumeFrom, ConsumeType, MessageModel, MessageQueue, SubscriptionData, loose};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClientConnection {
    pub client_id: String,
    pub client_addr: String,
    pub language: String,
    pub version: i32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProducerConnections {
    pub connection_set: Vec<ClientConnection>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ShownSubscription {
    #[serde(flatten)]
    pub data: SubscriptionData,
    /// Tools tell by these whether a message was consumed or passed over.
    pub tags_set: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConsumerConnections {
    pub connection_set: Vec<ClientConnection>,
    /// The consumer group's subscription to each topic.
    pub subscription_table: BTreeMap<String, ShownSubscription>,
    pub consume_type: ConsumeType,
    pub message_model: MessageModel,
    pub consume_from_where: ConsumeFrom,
}

/// The members of a consumer group: the answer to `GET_CONSUMER_LIST_BY_GROUP`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ConsumerIdList {
    #[serde(deserialize_with = "loose::or_default")]
    pub consumer_id_list: Vec<String>,
}

/// The part of a consumer's description of itself that is known without asking it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RunningInfo {
    pub properties: BTreeMap<String, String>,
    pub subscription_set: Vec<ShownSubscription>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct GroupList {
    pub group_list: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StatsItem {
    pub sum: u64,
    pub tps: f64,
    /// The average of one request.
    pub avgpt: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StatsData {
    pub stats_minute: StatsItem,
    pub stats_hour: StatsItem,
    pub stats_day: StatsItem,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueStats {
    pub min_offset: u64,
    pub max_offset: u64,
    /// The store time of the queue's last message, or zero if it has none.
    pub last_update_timestamp: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TopicStats {
    pub queues: Vec<(MessageQueue, QueueStats)>,
    pub put_tps: f64,
}

impl TopicStats {
    pub fn encode(&self) -> Bytes {
        format!(r#"{{"offsetTable":{},"topicPutTps":{:.2}}}"#, by_queue(&self.queues), self.put_tps).into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct QueueConsumption {
    pub broker_offset: u64,
    pub consumer_offset: u64,
    pub pull_offset: u64,
    /// The store time of the last message that was consumed, or zero if there is none.
    pub last_timestamp: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ConsumeStats {
    pub queues: Vec<(MessageQueue, QueueConsumption)>,
    pub tps: f64,
}

impl ConsumeStats {
    pub fn encode(&self) -> Bytes {
        format!(r#"{{"offsetTable":{},"consumeTps":{:.2}}}"#, by_queue(&self.queues), self.tps).into()
    }
}
