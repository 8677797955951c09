//! The parts of a node as far as they have started, and what the HTTP port says of them.

use std::io;
use std::sync::{Arc, OnceLock};

use ferrymq_admin::Status;
use ferrymq_broker::Broker;
use ferrymq_control::Control;
use ferrymq_raft::Station;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::settings::Settings;

pub(super) struct Parts {
    pub station: OnceLock<Arc<Station>>,
    pub serving: OnceLock<(Arc<Broker>, Arc<Control>)>,
    group: String,
    node_id: u32,
    stop: CancellationToken,
    /// Why the node has had to start again.
    after: Option<String>,
}

impl Parts {
    pub fn new(settings: &Settings, stop: CancellationToken, after: Option<String>) -> Self {
        let (station, serving) = Default::default();
        Self { station, serving, group: settings.group.clone(), node_id: settings.node_id, stop, after }
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) -> io::Result<()> {
        ferrymq_admin::serve(listener, move || self.health(), CancellationToken::new()).await
    }

    pub fn broker(&self) -> Option<&Arc<Broker>> {
        self.serving.get().map(|(broker, _)| broker)
    }

    pub fn health(&self) -> Status {
        let (replica, reason) = (self.broker().map(|broker| broker.replica()), self.why_unready());
        let raft = replica.map(|replica| *replica.status().borrow()).unwrap_or_default();
        Status {
            ready: reason.is_none(),
            leader: raft.leader == Some(self.node_id),
            group: self.group.clone(),
            node_id: self.node_id,
            leader_id: raft.leader,
            term: raft.term,
            applied_index: replica.and_then(|replica| replica.applied_index()),
            reason,
        }
    }

    fn why_unready(&self) -> Option<String> {
        if self.stop.is_cancelled() {
            return Some("the node is stopping".to_owned());
        }
        if self.broker().is_some_and(|broker| *broker.readiness().borrow()) {
            return None;
        }
        let trouble = self.station.get().map_or(self.after.clone(), |station| station.trouble());
        let trouble = trouble.unwrap_or_else(|| "the node is starting".to_owned());
        Some(match self.station.get().and_then(|station| station.progress()) {
            Some(progress) => format!("{trouble}: {} of {} {}", progress.done, progress.total, progress.step),
            None => trouble,
        })
    }
}
