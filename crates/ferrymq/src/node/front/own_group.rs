//! What a node tells the control plane of its group.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::{Broker, Catalog};
use ferrymq_control::{Group, Node, Topic, Topics};
use ferrymq_raft::Disk;
use tokio_util::sync::CancellationToken;

use crate::settings::{Ports, Settings, host_port};

/// Describing the group copies its topics, so a burst of new ones shares a description.
const PACE: Duration = Duration::from_millis(20);

pub(super) struct OwnGroup {
    disk: Arc<Disk>,
    broker: Arc<Broker>,
    stop: CancellationToken,
    node_id: u32,
    advertise: String,
    group_address: Option<String>,
    ports: Ports,
}

impl OwnGroup {
    pub fn new(settings: &Settings, disk: Arc<Disk>, broker: Arc<Broker>, stop: CancellationToken) -> Self {
        let Settings { node_id, advertise, group_address, ports, .. } = settings.clone();
        Self { disk, broker, stop, node_id, advertise, group_address, ports }
    }

    /// `None` until the group has formed.
    pub fn group(&self, previous: Option<&Group>) -> Option<Group> {
        let (incarnation, raft) = (self.disk.incarnation()?, *self.broker.replica().status().borrow());
        let node = Node {
            address: host_port(&self.advertise, self.ports.broker),
            grpc_address: host_port(&self.advertise, self.ports.grpc),
            ready: *self.broker.readiness().borrow() && !self.stop.is_cancelled(),
        };
        let catalog = self.broker.catalog();
        let unchanged = previous.filter(|previous| previous.topics_index == catalog.topics_index());
        Some(Group {
            cluster: self.broker.cluster().to_owned(),
            incarnation,
            term: raft.term,
            leader: raft.leader,
            group_address: self.group_address.as_ref().map(|host| host_port(host, self.ports.broker)),
            grpc_group_address: self.group_address.as_ref().map(|host| host_port(host, self.ports.grpc)),
            nodes: [(self.node_id, node)].into(),
            topics_index: catalog.topics_index(),
            topics: unchanged.map_or_else(|| topics(&catalog), |previous| previous.topics.clone()),
        })
    }

    /// Calls `changed` whenever [`group`](Self::group) may have another answer.
    pub async fn follow(&self, changed: impl Fn()) -> Infallible {
        let broker = &self.broker;
        let (mut raft, mut readiness, mut topics) =
            (broker.replica().status(), broker.readiness(), broker.topic_changes());
        loop {
            let is_stopping = self.stop.is_cancelled();
            changed();
            tokio::time::sleep(PACE).await;
            // The senders live in the broker, so no wait fails.
            tokio::select! {
                _ = raft.changed() => {}
                _ = readiness.changed() => {}
                _ = topics.changed() => {}
                () = self.stop.cancelled(), if !is_stopping => {}
            }
        }
    }
}

fn topics(catalog: &Catalog) -> Topics {
    let topics = catalog.topics().map(|(name, topic)| {
        let config = topic.config;
        let (read_queues, write_queues, permissions) = (config.read_queues, config.write_queues, config.permissions);
        (
            name.clone(),
            Topic { read_queues, write_queues, permissions, sys_flag: 0, message_type: config.message_type().into() },
        )
    });
    Arc::new(topics.collect())
}
