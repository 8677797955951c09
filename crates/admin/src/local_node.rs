//! This node's parts, as far as they have started. Each is set once, and a call that needs a missing one is told what
//! the node is waiting for.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use ferrymq_access::Guard;
use ferrymq_broker::GroupAdmin;
use ferrymq_control::{Control, Dial, Groups};
use ferrymq_net::{Admission, Listener};
use ferrymq_raft::LocalMember;
use tokio_util::sync::CancellationToken;
use tonic::Status;

use crate::error::unavailable;

const STARTING: &str = "the node is starting";

pub struct Options {
    pub guard: Arc<Guard>,
    /// The limits of the client ports, whose use the metrics show.
    pub clients: Admission,
    /// The limits and the TLS of the HTTP port.
    pub http: Admission,
    /// The host names that the node advertises, under which a browser may open the console.
    pub hosts: Arc<[String]>,
    /// Connects to another node's peer port.
    pub dial: Arc<Dial>,
    /// The address of the broker port, for offset ids until the advertised address has resolved.
    pub broker_port: SocketAddr,
    /// The node's broker group, which a node of the name role does not have.
    pub group: Option<String>,
    pub node_id: u32,
}

pub struct LocalNode {
    pub options: Options,
    pub member: OnceLock<Arc<LocalMember>>,
    pub admin: OnceLock<Arc<GroupAdmin>>,
    pub control: OnceLock<Arc<Control>>,
    pub listener: OnceLock<Arc<Listener>>,
    stop: CancellationToken,
    /// Why the node is not ready, until `member` is set.
    waiting_for: Option<String>,
}

impl LocalNode {
    pub fn new(options: Options, stop: CancellationToken, waiting_for: Option<String>) -> Self {
        let (member, admin, control, listener) = Default::default();
        Self { options, member, admin, control, listener, stop, waiting_for }
    }

    pub fn member(&self) -> Result<&Arc<LocalMember>, Status> {
        self.started(&self.member)
    }

    pub fn admin(&self) -> Result<&Arc<GroupAdmin>, Status> {
        self.started(&self.admin)
    }

    pub fn control(&self) -> Result<&Arc<Control>, Status> {
        self.started(&self.control)
    }

    fn started<'a, T>(&self, part: &'a OnceLock<T>) -> Result<&'a T, Status> {
        part.get().ok_or_else(|| unavailable(self.why_unready().as_deref().unwrap_or(STARTING)))
    }

    pub fn is_in(&self, group: &str) -> bool {
        self.options.group.as_deref() == Some(group)
    }

    /// The group that a request about one group means, which is the node's own if it names none.
    pub fn named_or_own<'a>(&'a self, group: &'a str) -> Result<&'a str, Status> {
        let name = Some(group).filter(|group| !group.is_empty()).or(self.options.group.as_deref());
        name.ok_or_else(|| Status::invalid_argument("this node belongs to no group; name one with --group"))
    }

    /// The groups that the control plane is in touch with.
    pub fn running_groups(&self) -> Groups {
        self.control.get().map(|control| control.groups()).unwrap_or_default()
    }

    /// The names of the running groups, and of those that are silent and have not been retired.
    pub fn known_groups(&self, running: &Groups) -> Vec<String> {
        let mut known = self.control.get().map(|control| control.expected_groups()).unwrap_or_default();
        known.extend(running.keys().chain(&self.options.group).cloned());
        Vec::from_iter(known)
    }

    /// The address that goes into the offset ids of this group's messages.
    pub fn store_host(&self) -> SocketAddr {
        let port = self.options.broker_port;
        self.listener.get().map_or(port, |listener| listener.store_host.for_client(port))
    }

    pub fn why_unready(&self) -> Option<String> {
        let is_serving = match &self.options.group {
            Some(_) => self.admin.get().is_some_and(|admin| admin.broker.is_ready()),
            None => self.control.get().is_some(),
        };
        if self.stop.is_cancelled() {
            return Some("the node is stopping".to_owned());
        } else if is_serving {
            return None;
        }
        let trouble = self.member.get().map_or(self.waiting_for.clone(), |member| member.trouble());
        let trouble = trouble.unwrap_or_else(|| STARTING.to_owned());
        Some(match self.member.get().and_then(|member| member.progress()) {
            Some(progress) => format!("{trouble}: {} of {} {}", progress.done, progress.total, progress.step),
            None => trouble,
        })
    }

    /// Returns once the node has applied what was changed before the call through any node of its group.
    pub async fn catch_up(&self) -> Result<(), Status> {
        match self.admin.get() {
            Some(admin) => admin.broker.catch_up().await.map_err(unavailable),
            None => self.control().map(drop),
        }
    }
}
