//! The parts of a node as far as they have started, and what the HTTP port makes of them.

mod api;
mod metrics;

use std::io;
use std::sync::{Arc, OnceLock};

use ferrymq_admin::{Metrics, Status};
use ferrymq_broker::Broker;
use ferrymq_control::Control;
use ferrymq_proto::admin::admin_server::AdminServer;
use ferrymq_raft::Station;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use crate::settings::{Role, Settings};

pub(super) struct Parts {
    pub station: OnceLock<Arc<Station>>,
    pub broker: OnceLock<Arc<Broker>>,
    /// A node of the name role has only this, and is ready once it is set.
    pub control: OnceLock<Arc<Control>>,
    /// `None` for the name role.
    group: Option<String>,
    node_id: u32,
    stop: CancellationToken,
    /// Why it is not ready, until it has a station.
    waiting: Option<String>,
}

impl Parts {
    pub fn new(settings: &Settings, stop: CancellationToken, waiting: Option<String>) -> Self {
        let (station, broker, control) = Default::default();
        let group = (settings.role != Role::Name).then(|| settings.group.clone());
        Self { station, broker, control, group, node_id: settings.node_id, stop, waiting }
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) -> io::Result<()> {
        ferrymq_admin::serve(listener, self.clone(), Routes::new(AdminServer::from_arc(self))).await
    }

    fn why_unready(&self) -> Option<String> {
        let is_serving = match &self.group {
            Some(_) => self.broker.get().is_some_and(|broker| *broker.readiness().borrow()),
            None => self.control.get().is_some(),
        };
        if self.stop.is_cancelled() {
            return Some("the node is stopping".to_owned());
        } else if is_serving {
            return None;
        }
        let trouble = self.station.get().map_or(self.waiting.clone(), |station| station.trouble());
        let trouble = trouble.unwrap_or_else(|| "the node is starting".to_owned());
        Some(match self.station.get().and_then(|station| station.progress()) {
            Some(progress) => format!("{trouble}: {} of {} {}", progress.done, progress.total, progress.step),
            None => trouble,
        })
    }
}

impl ferrymq_admin::Node for Parts {
    fn status(&self) -> Status {
        let (replica, reason) = (self.broker.get().map(|broker| broker.replica()), self.why_unready());
        let raft = replica.map(|replica| *replica.status().borrow()).unwrap_or_default();
        Status {
            ready: reason.is_none(),
            leader: raft.leader == Some(self.node_id),
            group: self.group.clone().unwrap_or_default(),
            node_id: self.node_id,
            leader_id: raft.leader,
            term: raft.term,
            applied_index: replica.and_then(|replica| replica.applied_index()),
            reason,
        }
    }

    async fn metrics(&self) -> Metrics {
        metrics::gather(self).await
    }
}
