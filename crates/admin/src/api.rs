//! What a node builds and serves. It serves from its first moment, so that an operator can see why it does not start,
//! and is given each of the node's parts as that starts.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use ferrymq_access::Guard;
use ferrymq_broker::GroupAdmin;
use ferrymq_control::{Control, Dial};
use ferrymq_net::{Admission, Listener};
use ferrymq_raft::LocalMember;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use crate::call::Authorizer;
use crate::fan_out::FanOut;
use crate::forwarding;
use crate::http::{self, Console, Status};
use crate::local_node::LocalNode;
use crate::metrics::{self, Metrics};
use crate::services::{Services, add_siblings};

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

pub struct AdminApi {
    node: Arc<LocalNode>,
    services: Services,
    options: Options,
}

impl AdminApi {
    /// `waiting_for` says why the node is not ready, until it has a member of its group that can tell.
    pub fn new(options: Options, stop: CancellationToken, waiting_for: Option<String>) -> Arc<Self> {
        let Options { guard, dial, broker_port, group, node_id, .. } = &options;
        let node = Arc::new(LocalNode::new(group.clone(), *node_id, *broker_port, stop, waiting_for));
        let (auth, fan_out) = (Authorizer::new(guard.clone(), node.clone()), FanOut::new(node.clone(), dial.clone()));
        Arc::new(Self { services: Services::new(&auth, &fan_out, &node), node, options })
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
        let mut console = Console { hosts: self.options.hosts.clone(), ..Console::default() };
        self.services.add_json(&mut console);
        let grpc = self.services.add_grpc(Routes::default(), Ok);
        http::serve(listener, self.options.http.clone(), self, grpc, console).await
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
        &self.options.guard
    }

    fn status(&self) -> Status {
        let (replica, reason) = (self.node.admin.get().map(|admin| admin.replica()), self.node.why_unready());
        let raft = replica.map(|replica| *replica.status().borrow()).unwrap_or_default();
        Status {
            ready: reason.is_none(),
            leader: raft.leader == Some(self.node.id),
            group: self.node.group.clone().unwrap_or_default(),
            node_id: self.node.id,
            leader_id: raft.leader,
            term: raft.term,
            applied_index: replica.and_then(|replica| replica.applied_index()),
            reason,
        }
    }

    async fn metrics(&self) -> Metrics {
        metrics::gather(&self.node, &self.options.guard, &self.options.clients).await
    }
}
