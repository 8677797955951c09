//! The parts of a node as far as they have started, and what the HTTP port makes of them.

mod access;
mod answers;
mod audit;
mod cluster;
mod consumers;
mod dead_letters;
mod diagnosis;
mod failure;
mod fan_out;
mod formation;
mod health;
mod json;
mod listing;
mod messages;
mod metrics;
mod produce;
mod request;
mod stored;
mod stories;
mod topics;

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use crate::{Metrics, Status};
use ferrymq_access::{Caller, Guard};
use ferrymq_broker::GroupAdmin;
use ferrymq_control::{Control, Groups};
use ferrymq_net::Listener;
use ferrymq_proto::admin::admin_server::AdminServer;
use ferrymq_proto::admin::consumers_server::ConsumersServer;
use ferrymq_proto::admin::health_server::HealthServer;
use ferrymq_proto::admin::messages_server::MessagesServer;
use ferrymq_proto::admin::topics_server::TopicsServer;
use ferrymq_raft::LocalMember;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::service::interceptor::InterceptedService;
use tonic::service::{Interceptor, Routes};

/// Of a request to `Messages`: the bodies of the most drafts that one takes, and as much again.
const REQUEST_LEN_MAX: usize = 16 << 20;

#[derive(Clone)]
pub struct Options {
    pub guard: Arc<Guard>,
    pub clients: ferrymq_net::Admission,
    pub http: ferrymq_net::Admission,
    pub hosts: Arc<[String]>,
    pub dial: Arc<ferrymq_control::Dial>,
    pub broker_port: SocketAddr,
    pub group: Option<String>,
    pub node_id: u32,
}

pub struct Parts {
    pub local: OnceLock<Arc<LocalMember>>,
    pub broker: OnceLock<Arc<GroupAdmin>>,
    /// A node of the name role has only this, and is ready once it is set.
    pub control: OnceLock<Arc<Control>>,
    /// The default one, whose address is in the offset ids that are shown.
    pub listener: OnceLock<Arc<Listener>>,
    /// Stands in for that address until it has resolved.
    broker_port: SocketAddr,
    options: Options,
    /// `None` for the name role.
    group: Option<String>,
    node_id: u32,
    stop: CancellationToken,
    /// Why it is not ready, until it has a local member.
    waiting: Option<String>,
}

impl Parts {
    pub fn new(options: Options, stop: CancellationToken, waiting: Option<String>) -> Self {
        let (local, broker, control, listener) = Default::default();
        let Options { broker_port, group, node_id, .. } = options.clone();
        Self { local, broker, control, listener, broker_port, options, group, node_id, stop, waiting }
    }

    pub async fn serve(self: Arc<Self>, listener: TcpListener) -> io::Result<()> {
        crate::serve(
            listener,
            self.options.http.clone(),
            self.clone(),
            self.add_services(Routes::default(), Ok),
            json::console(&self),
        )
        .await
    }

    /// Another group's node passes a request on through the peer port, once it has checked the caller.
    pub fn add_for_peers(self: &Arc<Self>, routes: Routes) -> Routes {
        let vouch = |mut request: tonic::Request<()>| {
            request.extensions_mut().insert(Caller::NODE);
            request.extensions_mut().insert(request::PassedOn);
            Ok(request)
        };
        self.add_services(routes, vouch)
    }

    fn add_services(
        self: &Arc<Self>,
        routes: Routes,
        first: impl Interceptor + Copy + Send + Sync + 'static,
    ) -> Routes {
        let messages = MessagesServer::from_arc(self.clone()).max_decoding_message_size(REQUEST_LEN_MAX);
        routes
            .add_service(InterceptedService::new(AdminServer::from_arc(self.clone()), first))
            .add_service(InterceptedService::new(TopicsServer::from_arc(self.clone()), first))
            .add_service(InterceptedService::new(ConsumersServer::from_arc(self.clone()), first))
            .add_service(InterceptedService::new(messages, first))
            .add_service(InterceptedService::new(HealthServer::from_arc(self.clone()), first))
    }

    fn unready(&self) -> tonic::Status {
        tonic::Status::unavailable(self.why_unready().unwrap_or_else(|| "the node is starting".to_owned()))
    }

    fn broker(&self) -> Result<crate::operator::Operator, tonic::Status> {
        self.broker.get().cloned().map(crate::operator::Operator).ok_or_else(|| self.unready())
    }

    fn control(&self) -> Result<&Arc<Control>, tonic::Status> {
        self.control.get().ok_or_else(|| self.unready())
    }

    fn groups(&self) -> Groups {
        self.control.get().map(|control| control.groups()).unwrap_or_default()
    }

    fn why_unready(&self) -> Option<String> {
        let is_serving = match &self.group {
            Some(_) => self.broker.get().is_some_and(|broker| *broker.broker.readiness().borrow()),
            None => self.control.get().is_some(),
        };
        if self.stop.is_cancelled() {
            return Some("the node is stopping".to_owned());
        } else if is_serving {
            return None;
        }
        let trouble = self.local.get().map_or(self.waiting.clone(), |local| local.trouble());
        let trouble = trouble.unwrap_or_else(|| "the node is starting".to_owned());
        Some(match self.local.get().and_then(|local| local.progress()) {
            Some(progress) => format!("{trouble}: {} of {} {}", progress.done, progress.total, progress.step),
            None => trouble,
        })
    }
}

impl crate::Node for Parts {
    fn guard(&self) -> &Arc<Guard> {
        &self.options.guard
    }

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
