//! The stock clients' admin calls. Go has only `create_topic`, `delete_topic`, `topics`, `queues` and `groups`.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::ops::RangeInclusive;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::link::{Handle, succeeded};
use super::{Delivery, Driver, Failure, Queue};

type Result<T> = std::result::Result<T, Failure>;

#[derive(Clone, Debug, Serialize)]
pub struct TopicConfig {
    pub name: String,
    pub read_queues: u32,
    pub write_queues: u32,
    /// The permission bits: 4 is read, 2 is write and 1 is inherit.
    pub perm: u32,
    pub order: bool,
    /// Changes to the attributes: `+name` sets one and `-name` removes it. Only Java 5 sends them.
    pub attributes: BTreeMap<String, String>,
}

impl TopicConfig {
    pub fn new(name: &str, queues: u32) -> Self {
        let attributes = BTreeMap::new();
        Self { name: name.into(), read_queues: queues, write_queues: queues, perm: 6, order: false, attributes }
    }

    #[must_use]
    pub fn attribute(mut self, name: &str, value: &str) -> Self {
        self.attributes.insert(format!("+{name}"), value.into());
        self
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
pub struct QueueOffset {
    pub queue: Queue,
    pub offset: u64,
}

pub struct Admin {
    pub(super) handle: Handle,
    pub(super) broker: SocketAddr,
}

impl Admin {
    /// Starts a client of `driver` that has a name server of its own.
    #[track_caller]
    pub(crate) fn start(driver: &Driver, name_server: SocketAddr, broker: SocketAddr) -> Self {
        let options = json!({"common": {"name_server": name_server}});
        Self { handle: succeeded("an admin client's start", driver.create("admin", options)), broker }
    }

    /// The same client, with its broker requests going to another address.
    pub fn at(&self, broker: impl Into<SocketAddr>) -> Self {
        Self { handle: self.handle.clone(), broker: broker.into() }
    }

    fn call<T: DeserializeOwned>(&self, op: &str, mut args: Value) -> Result<T> {
        args["broker"] = json!(self.broker);
        self.handle.try_call(op, args)
    }

    /// Creates or updates a topic. The Go client takes any response for success.
    pub fn create_topic(&self, config: &TopicConfig) -> Result<()> {
        self.call("create_topic", json!({"config": config}))
    }

    pub fn delete_topic(&self, topic: &str) -> Result<()> {
        self.call("delete_topic", json!({"topic": topic}))
    }

    pub fn topics(&self) -> Result<BTreeSet<String>> {
        self.call("topics", json!({}))
    }

    pub fn cluster_topics(&self, cluster: &str) -> Result<BTreeSet<String>> {
        self.call("cluster_topics", json!({"cluster": cluster}))
    }

    pub fn system_topics(&self) -> Result<BTreeSet<String>> {
        self.call("system_topics", json!({}))
    }

    /// Returns the queues that a producer would write to.
    pub fn queues(&self, topic: &str) -> Result<Vec<Queue>> {
        self.call("queues", json!({"topic": topic}))
    }

    /// Returns the route as the client decoded it, in RocketMQ's spelling.
    pub fn route(&self, topic: &str) -> Result<Value> {
        self.call("route", json!({"topic": topic}))
    }

    /// Returns the cluster's description as the client decoded it, in RocketMQ's spelling.
    pub fn cluster_info(&self) -> Result<Value> {
        self.call("cluster_info", json!({}))
    }

    pub fn min_offset(&self, queue: &Queue) -> Result<u64> {
        self.call("min_offset", json!({"queue": queue}))
    }

    pub fn max_offset(&self, queue: &Queue) -> Result<u64> {
        self.call("max_offset", json!({"queue": queue}))
    }

    pub fn search_offset(&self, queue: &Queue, time_ms: u64) -> Result<i64> {
        self.call("search_offset", json!({"queue": queue, "time_ms": time_ms, "upper": false}))
    }

    /// Only Java 5 has this call.
    pub fn search_upper_offset(&self, queue: &Queue, time_ms: u64) -> Result<i64> {
        self.call("search_offset", json!({"queue": queue, "time_ms": time_ms, "upper": true}))
    }

    pub fn earliest_store_time(&self, queue: &Queue) -> Result<i64> {
        self.call("earliest_store_time", json!({"queue": queue}))
    }

    /// With nothing committed, Java 5 fails with code 22, and Java 4 may get 0.
    pub fn committed(&self, group: &str, queue: &Queue) -> Result<u64> {
        self.call("committed", json!({"group": group, "queue": queue}))
    }

    pub fn commit(&self, group: &str, queue: &Queue, offset: u64) -> Result<()> {
        self.call("commit_offset", json!({"group": group, "queue": queue, "offset": offset}))
    }

    pub fn reset_to_time(&self, group: &str, topic: &str, time_ms: i64, force: bool) -> Result<Vec<QueueOffset>> {
        self.call("reset_to_time", json!({"group": group, "topic": topic, "time_ms": time_ms, "force": force}))
    }

    /// Only Java 5 has this call.
    pub fn reset_to_offset(&self, group: &str, queue: &Queue, offset: i64) -> Result<Vec<QueueOffset>> {
        self.call("reset_to_offset", json!({"group": group, "queue": queue, "offset": offset}))
    }

    /// The client ids in a consumer group.
    pub fn members(&self, group: &str) -> Result<Vec<String>> {
        self.call("members", json!({"group": group}))
    }

    /// Returns the queues that were granted to the client id `owner`.
    pub fn lock(&self, group: &str, owner: &str, queues: &[Queue]) -> Result<Vec<Queue>> {
        self.call("lock", json!({"group": group, "owner": owner, "queues": queues}))
    }

    pub fn unlock(&self, group: &str, owner: &str, queues: &[Queue]) -> Result<()> {
        self.call("unlock", json!({"group": group, "owner": owner, "queues": queues}))
    }

    pub fn find_by_key(&self, topic: &str, key: &str, max: u32, ms: RangeInclusive<u64>) -> Result<Vec<Delivery>> {
        let (from_ms, to_ms) = ms.into_inner();
        self.call("find_by_key", json!({"topic": topic, "key": key, "max": max, "from_ms": from_ms, "to_ms": to_ms}))
    }

    pub fn find_by_id(&self, topic: &str, id: &str) -> Result<Delivery> {
        self.call("find_by_id", json!({"topic": topic, "id": id}))
    }

    /// Finds a message at the address that is inside the id.
    pub fn find_by_offset_id(&self, topic: &str, id: &str) -> Result<Delivery> {
        self.call("find_by_offset_id", json!({"topic": topic, "id": id}))
    }

    /// `config` is RocketMQ's SubscriptionGroupConfig, as in `{"groupName": "billing", "retryMaxTimes": 2}`.
    pub fn put_group(&self, config: Value) -> Result<()> {
        self.call("put_group", json!({"config": config}))
    }

    /// Only Java 5 has this call.
    pub fn group(&self, group: &str) -> Result<Value> {
        self.call("group", json!({"group": group}))
    }

    pub fn groups(&self) -> Result<BTreeSet<String>> {
        self.call("groups", json!({}))
    }

    pub fn delete_group(&self, group: &str, clean_offsets: bool) -> Result<()> {
        self.call("delete_group", json!({"group": group, "clean_offsets": clean_offsets}))
    }

    pub fn put_kv(&self, namespace: &str, key: &str, value: &str) -> Result<()> {
        self.call("put_kv", json!({"namespace": namespace, "key": key, "value": value}))
    }

    pub fn kv(&self, namespace: &str, key: &str) -> Result<String> {
        self.call("kv", json!({"namespace": namespace, "key": key}))
    }

    pub fn kv_list(&self, namespace: &str) -> Result<BTreeMap<String, String>> {
        self.call("kv_list", json!({"namespace": namespace}))
    }

    pub fn delete_kv(&self, namespace: &str, key: &str) -> Result<()> {
        self.call("delete_kv", json!({"namespace": namespace, "key": key}))
    }
}
