//! The three ports of one listener, and what their handlers share.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_access::Guard;
use ferrymq_broker::{Broker, Session};
use ferrymq_control::Control;
use ferrymq_net::Listener;
use ferrymq_wire::{CloseReason, Connection, ConnectionOptions, Observer, Router, Server, ServerOptions};
use parking_lot::RwLock;
use tokio::net::TcpListener;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::farewell;
use crate::handlers::Port;
use crate::name::Names;
use crate::push::Client;
use crate::records::Records;

const TURN_AWAY_INTERVAL: Duration = Duration::from_millis(250);

pub struct Ports {
    pub name: TcpListener,
    pub broker: TcpListener,
    pub vip: TcpListener,
}

#[derive(Clone)]
pub struct Options {
    pub listener: Arc<Listener>,
    pub guard: Arc<Guard>,
    pub idle_timeout: Duration,
    /// For a stock broker that names no timeout of its own.
    pub stock_broker_timeout: Duration,
}

impl Options {
    fn serve(&self, port: TcpListener, router: Arc<Router>, observer: Arc<dyn Observer>) -> Server {
        let connection = ConnectionOptions { idle_timeout: self.idle_timeout, ..ConnectionOptions::default() };
        let (admission, proxy_protocol) = (self.listener.admission.clone(), self.listener.proxy_protocol);
        let options = ServerOptions { connection, admission, proxy_protocol, observer: Some(observer) };
        Server::serve(port, router, options, self.listener.shutdown.close.clone())
    }
}

/// What the handlers of the broker ports share.
pub(crate) struct Edge {
    pub broker: Arc<Broker>,
    pub guard: Arc<Guard>,
    pub control: Arc<Control>,
    pub listener: Arc<Listener>,
    pub records: Arc<Records>,
    /// By connection id.
    sessions: RwLock<HashMap<u64, Connected>>,
}

struct Connected {
    session: Arc<Session>,
    client: Client,
    _counted: TaskTrackerToken,
}

/// Serves until the listener is closed and every connection has ended.
pub async fn serve(broker: Arc<Broker>, control: Arc<Control>, ports: Ports, options: Options) {
    let names = Arc::new(Names { broker: Some(broker.clone()), control: control.clone(), options: options.clone() });
    let (cluster, group, listener) = (broker.cluster().to_owned(), broker.name().to_owned(), options.listener.clone());
    let records = Arc::new(Records { cluster, group, listener: listener.clone() });
    let edge = Arc::new(Edge {
        broker,
        guard: options.guard.clone(),
        control,
        listener,
        records,
        sessions: RwLock::default(),
    });
    let router = Arc::new(crate::broker::router(&edge));
    let servers = [
        options.serve(ports.name, crate::name::router(&names).into(), Arc::new(Strangers)),
        options.serve(ports.broker, router.clone(), edge.clone()),
        options.serve(ports.vip, router, edge.clone()),
    ];
    // The name port serves to the end, since that is where clients learn of another node.
    let [_, broker_ports @ ..] = &servers;
    tokio::select! {
        _ = futures::future::join_all(servers.iter().map(Server::stopped)) => {}
        never = turn_away_while_unready(&edge.broker, &servers) => match never {},
        never = farewell::move_clients_off(&edge.listener, broker_ports) => match never {},
    }
}

/// As [`serve`], for a node that has no group.
pub async fn serve_names(control: Arc<Control>, port: TcpListener, options: Options) {
    let names = Arc::new(Names { broker: None, control, options: options.clone() });
    options.serve(port, crate::name::router(&names).into(), Arc::new(Strangers)).stopped().await;
}

/// Stock clients try another address only when a connection closes.
async fn turn_away_while_unready(broker: &Broker, servers: &[Server]) -> Infallible {
    let mut readiness = broker.readiness();
    loop {
        _ = readiness.wait_for(|&ready| !ready).await;
        servers.iter().for_each(Server::close_connections);
        tokio::time::sleep(TURN_AWAY_INTERVAL).await;
    }
}

impl Edge {
    /// Handlers are called, and polled, only while their connection is open.
    pub fn session(&self, connection: &Connection) -> Arc<Session> {
        self.sessions.read()[&connection.id()].session.clone()
    }

    pub fn client(&self, connection: &Connection) -> Client {
        self.sessions.read()[&connection.id()].client.clone()
    }
}

/// The name port keeps nothing else about a connection.
struct Strangers;

impl Observer for Strangers {
    fn connected(&self, connection: &Connection) {
        connection.requests().set_untrusted(true);
    }
}

impl Port for Edge {
    fn guard(&self) -> &Guard {
        &self.guard
    }

    fn is_ready(&self) -> bool {
        self.broker.is_ready()
    }
}

impl Observer for Edge {
    fn connected(&self, connection: &Connection) {
        tracing::debug!(peer = %connection.peer_addr(), "a client has connected");
        Strangers.connected(connection);
        let client = Client::new(connection.clone(), self.records.clone());
        let session = self.broker.clients.open_session(
            connection.peer_addr().to_string(),
            client.clone(),
            connection.responses().clone(),
        );
        let _counted = self.listener.remoting_clients.token();
        self.sessions.write().insert(connection.id(), Connected { session, client, _counted });
    }

    fn closed(&self, connection: &Connection, reason: &CloseReason) {
        let peer = connection.peer_addr();
        match reason {
            CloseReason::BadFrame(cause) => tracing::warn!(%peer, %cause, "closing a connection that sent a bad frame"),
            CloseReason::Tls(cause) => tracing::info!(%peer, cause, "a client's TLS has failed"),
            _ => tracing::debug!(%peer, %reason, "a client's connection has closed"),
        }
        let removed = self.sessions.write().remove(&connection.id());
        if let Some(Connected { session, .. }) = &removed {
            self.broker
                .clients
                .close_session(session, !matches!(reason, CloseReason::ClosedByUs | CloseReason::Retired));
        }
    }
}
