//! What the handlers of the broker ports share. Each connection has a session from when it opens until it closes.

use std::collections::HashMap;
use std::sync::Arc;

use ferrymq_access::Guard;
use ferrymq_broker::{Broker, Session};
use ferrymq_control::Control;
use ferrymq_net::Listener;
use ferrymq_wire::{CloseReason, Connection, Observer};
use parking_lot::RwLock;
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::handlers::Untrusted;
use crate::push::Client;
use crate::records::Records;

pub(crate) struct Edge {
    pub broker: Arc<Broker>,
    pub guard: Arc<Guard>,
    pub control: Arc<Control>,
    pub listener: Arc<Listener>,
    pub records: Arc<Records>,
    /// The open connections, by id.
    sessions: RwLock<HashMap<u64, Connected>>,
}

struct Connected {
    session: Arc<Session>,
    client: Client,
    _counted: TaskTrackerToken,
}

impl Edge {
    pub fn new(broker: Arc<Broker>, guard: Arc<Guard>, control: Arc<Control>, listener: Arc<Listener>) -> Self {
        let (cluster, group) = (broker.cluster().to_owned(), broker.name().to_owned());
        let records = Arc::new(Records { cluster, group, listener: listener.clone() });
        Self { broker, guard, control, listener, records, sessions: RwLock::default() }
    }

    /// Returns the connection's session. Handlers are called, and polled, only while their connection is open, so there
    /// is one.
    pub fn session(&self, connection: &Connection) -> Arc<Session> {
        self.sessions.read()[&connection.id()].session.clone()
    }

    pub fn client(&self, connection: &Connection) -> Client {
        self.sessions.read()[&connection.id()].client.clone()
    }
}

impl Observer for Edge {
    fn connected(&self, connection: &Connection) {
        tracing::debug!(peer = %connection.peer_addr(), "a client has connected");
        Untrusted.connected(connection);
        let client = Client::new(connection.clone(), self.records.clone());
        let (address, responses) = (connection.peer_addr().to_string(), connection.responses().clone());
        let session = self.broker.clients.open_session(address, client.clone(), responses);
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
            let by_client = !matches!(reason, CloseReason::ClosedByUs | CloseReason::Retired);
            self.broker.clients.close_session(session, by_client);
        }
    }
}
