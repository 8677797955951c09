//! What a name server answers.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::loose;

/// The broker id that clients send to.
pub const MASTER_ID: u64 = 0;

/// The answer to `GET_ROUTEINFO_BY_TOPIC`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopicRoute {
    #[serde(deserialize_with = "loose::or_default")]
    pub broker_datas: Vec<BrokerData>,
    #[serde(deserialize_with = "loose::or_default")]
    pub queue_datas: Vec<QueueData>,
    /// Filter servers are long obsolete, but their table is part of every route.
    #[serde(deserialize_with = "loose::or_default")]
    pub filter_server_table: BTreeMap<String, Vec<String>>,
    /// A list of the form `name:count;...`, which overrides a producer's queue list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub order_topic_conf: Option<String>,
}

/// The answer to `GET_BROKER_CLUSTER_INFO`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ClusterInfo {
    /// The nodes of each broker name.
    #[serde(deserialize_with = "loose::or_default")]
    pub broker_addr_table: BTreeMap<String, BrokerData>,
    /// The broker names of each cluster.
    #[serde(deserialize_with = "loose::or_default")]
    pub cluster_addr_table: BTreeMap<String, BTreeSet<String>>,
}

/// The nodes that share one broker name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BrokerData {
    #[serde(deserialize_with = "loose::text")]
    pub cluster: String,
    #[serde(deserialize_with = "loose::text")]
    pub broker_name: String,
    /// The `host:port` of each broker id.
    #[serde(deserialize_with = "loose::or_default")]
    pub broker_addrs: BTreeMap<u64, String>,
}

impl BrokerData {
    pub fn master(&self) -> Option<&str> {
        self.broker_addrs.get(&MASTER_ID).map(String::as_str)
    }
}

/// A topic's queues under one broker name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct QueueData {
    #[serde(deserialize_with = "loose::text")]
    pub broker_name: String,
    #[serde(deserialize_with = "loose::integer")]
    pub read_queue_nums: u32,
    #[serde(deserialize_with = "loose::integer")]
    pub write_queue_nums: u32,
    /// The permission bits: 4 to read, 2 to write and 1 to inherit.
    #[serde(deserialize_with = "loose::integer")]
    pub perm: u32,
    #[serde(deserialize_with = "loose::integer")]
    pub topic_sys_flag: i32,
}

/// The answer to each request for a list of topics.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct TopicList {
    #[serde(deserialize_with = "loose::or_default")]
    pub topic_list: BTreeSet<String>,
    /// A broker that the client can ask for more system topics.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub broker_addr: Option<String>,
}

/// One namespace of the key-value config.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct KeyValues {
    #[serde(deserialize_with = "loose::or_default")]
    pub table: BTreeMap<String, String>,
}
