//! The three listeners, and what their handlers share.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::{Broker, Session};
use ferrymq_control::Control;
use ferrymq_wire::{CloseReason, Connection, ConnectionOptions, Observer, Router, Server, ServerOptions};
use parking_lot::RwLock;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

use crate::push::Client;
use crate::records::Records;
use crate::store_host::StoreHost;

const TURN_AWAY_INTERVAL: Duration = Duration::from_millis(250);

pub struct Listeners {
    pub name: TcpListener,
    pub broker: TcpListener,
    pub vip: TcpListener,
}

#[derive(Clone, Debug)]
pub struct Options {
    /// The `host:port` that message ids point to.
    pub store_address: String,
    pub idle_timeout: Duration,
    /// For a stock broker that names no timeout of its own.
    pub stock_broker_timeout: Duration,
}

pub(crate) struct Edge {
    pub broker: Arc<Broker>,
    pub control: Arc<Control>,
    pub records: Arc<Records>,
    pub options: Options,
    /// Of the broker ports, by connection id.
    sessions: RwLock<HashMap<u64, (Arc<Session>, Client)>>,
}

/// Serves until `stop` is cancelled and every connection has closed.
pub async fn serve(
    broker: Arc<Broker>,
    control: Arc<Control>,
    listeners: Listeners,
    options: Options,
    stop: CancellationToken,
) {
    let store_host = StoreHost::new(&options.store_address);
    let records =
        Arc::new(Records { cluster: broker.cluster().to_owned(), group: broker.name().to_owned(), store_host });
    let edge = Arc::new(Edge { broker, control, records, options, sessions: RwLock::default() });
    let connection = ConnectionOptions { idle_timeout: edge.options.idle_timeout, ..ConnectionOptions::default() };
    let listen = |listener, router: &Arc<Router>, observer| {
        let options = ServerOptions { connection, observer, ..ServerOptions::default() };
        Server::serve(listener, router.clone(), options, stop.clone())
    };
    let (name_router, broker_router) = (crate::name::router(&edge).into(), crate::broker::router(&edge).into());
    let servers = [
        listen(listeners.name, &name_router, None),
        listen(listeners.broker, &broker_router, Some(edge.clone())),
        listen(listeners.vip, &broker_router, Some(edge.clone())),
    ];
    tokio::select! {
        _ = futures::future::join_all(servers.iter().map(Server::stopped)) => {}
        never = turn_away_while_unready(&edge.broker, &servers) => match never {},
        never = edge.records.store_host.keep_resolving() => match never {},
    }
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
    pub fn session(&self, connection: &Connection) -> Arc<Session> {
        self.sessions.read()[&connection.id()].0.clone()
    }

    pub fn client(&self, connection: &Connection) -> Client {
        self.sessions.read()[&connection.id()].1.clone()
    }
}

impl Observer for Edge {
    fn connected(&self, connection: &Connection) {
        tracing::debug!(peer = %connection.peer_addr(), "a client has connected");
        let client = Client::new(connection.clone(), self.records.clone());
        let session = self.broker.open_session(connection.peer_addr().to_string(), client.clone());
        self.sessions.write().insert(connection.id(), (session, client));
    }

    fn closed(&self, connection: &Connection, reason: &CloseReason) {
        let peer = connection.peer_addr();
        match reason {
            CloseReason::BadFrame(cause) => tracing::warn!(%peer, %cause, "closing a connection that sent a bad frame"),
            _ => tracing::debug!(%peer, %reason, "a client's connection has closed"),
        }
        let removed = self.sessions.write().remove(&connection.id());
        if let Some((session, _)) = removed {
            self.broker.close_session(&session, *reason != CloseReason::ClosedByUs);
        }
    }
}
