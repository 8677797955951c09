//! What a node builds and serves. It serves from its first moment, so that an operator can see why it does not start,
//! and is given each of the node's parts as that starts.

use std::io;
use std::sync::Arc;

use ferrymq_access::Guard;
use ferrymq_broker::GroupAdmin;
use ferrymq_control::Control;
use ferrymq_net::Listener;
use ferrymq_raft::LocalMember;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use crate::forwarding;
use crate::http::{self, Console, Status};
use crate::local_node::{LocalNode, Options};
use crate::metrics::{self, Metrics};
use crate::services::Services;
use crate::siblings::add_siblings;

pub struct AdminApi {
    node: Arc<LocalNode>,
    services: Services,
}

impl AdminApi {
    /// `waiting_for` says why the node is not ready, until it has a member of its group that can tell.
    pub fn new(options: Options, stop: CancellationToken, waiting_for: Option<String>) -> Arc<Self> {
        let node = Arc::new(LocalNode::new(options, stop, waiting_for));
        Arc::new(Self { services: Services::new(&node), node })
    }

    pub fn set_member(&self, member: Arc<LocalMember>) {
        _ = self.node.member.set(member);
    }

    /// `listener` is the default one, whose address is in the offset ids that the API shows.
    pub fn set_broker(&self, admin: Arc<GroupAdmin>, listener: Arc<Listener>) {
        _ = self.node.listener.set(listener);
        _ = self.node.admin.set(admin);
    }

    /// A node of the name role has no other part, and is ready from this call on.
    pub fn set_control(&self, control: Arc<Control>) {
        _ = self.node.control.set(control);
    }

    /// Serves the HTTP port until the future is dropped.
    pub async fn serve(self: Arc<Self>, listener: TcpListener) -> io::Result<()> {
        let mut console = Console { hosts: self.node.options.hosts.clone(), ..Console::default() };
        self.services.add_json(&mut console);
        let grpc = self.services.add_grpc(Routes::default(), Ok);
        http::serve(listener, self.node.options.http.clone(), self, grpc, console).await
    }

    /// Adds what other nodes call on the peer port: the API for the calls that they forward, and `Siblings` if the
    /// broker has started.
    pub fn add_peer_services(&self, routes: Routes) -> Routes {
        let routes = self.node.admin.get().into_iter().fold(routes, add_siblings);
        self.services.add_grpc(routes, forwarding::accept)
    }
}

impl http::Node for AdminApi {
    fn guard(&self) -> &Arc<Guard> {
        &self.node.options.guard
    }

    fn status(&self) -> Status {
        let (replica, reason) = (self.node.admin.get().map(|admin| admin.replica()), self.node.why_unready());
        let raft = replica.map(|replica| *replica.status().borrow()).unwrap_or_default();
        Status {
            ready: reason.is_none(),
            leader: raft.leader == Some(self.node.options.node_id),
            group: self.node.options.group.clone().unwrap_or_default(),
            node_id: self.node.options.node_id,
            leader_id: raft.leader,
            term: raft.term,
            applied_index: replica.and_then(|replica| replica.applied_index()),
            reason,
        }
    }

    async fn metrics(&self) -> Metrics {
        metrics::gather(&self.node).await
    }
}
