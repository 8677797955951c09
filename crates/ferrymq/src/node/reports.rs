//! What a node says of itself to health probes.

use std::sync::Arc;

use ferrymq_admin::Status;
use ferrymq_broker::Broker;
use ferrymq_raft::Disk;
use tokio_util::sync::CancellationToken;

use crate::settings::Settings;

pub(super) struct Reports {
    disk: Arc<Disk>,
    broker: Arc<Broker>,
    stop: CancellationToken,
    node_id: u32,
}

impl Reports {
    pub fn new(settings: &Settings, disk: Arc<Disk>, broker: Arc<Broker>, stop: CancellationToken) -> Self {
        Self { disk, broker, stop, node_id: settings.node_id }
    }

    pub fn health(&self) -> Status {
        let (raft, reason) = (*self.broker.replica().status().borrow(), self.why_unready());
        Status {
            ready: reason.is_none(),
            leader: raft.leader == Some(self.node_id),
            group: self.broker.name().to_owned(),
            node_id: self.node_id,
            leader_id: raft.leader,
            term: raft.term,
            applied_index: self.broker.replica().applied_index(),
            reason: reason.map(str::to_owned),
        }
    }

    fn why_unready(&self) -> Option<&'static str> {
        if self.stop.is_cancelled() {
            Some("the node is stopping")
        } else if *self.broker.readiness().borrow() {
            None
        } else if self.disk.incarnation().is_none() {
            Some("the group has not formed: its first start needs every node in --peers")
        } else {
            Some("the node is catching up, or is out of touch with a majority of its group")
        }
    }
}
