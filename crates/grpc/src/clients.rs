//! The clients behind a connection. Some SDKs share one among all the clients of a process.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use ferrymq_broker::{Broker, Link, Push, Session, pb};
use ferrymq_listener::{Ends, Listener};
use futures::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use crate::api::telemetry_command::Command;
use crate::api::{Code, RecoverOrphanedTransactionCommand, TelemetryCommand};
use crate::failure::{Failure, Result, ok};
use crate::message::Audience;

const CLIENTS_MAX: usize = 4096;

pub(crate) struct Peer {
    broker: Arc<Broker>,
    pub listener: Arc<Listener>,
    ends: Ends,
    /// By id. `None` once the connection has closed.
    clients: Mutex<Option<HashMap<String, Arc<Client>>>>,
}

impl Peer {
    pub fn new(broker: Arc<Broker>, listener: Arc<Listener>, ends: Ends) -> Self {
        Self { broker, listener, ends, clients: Mutex::new(Some(HashMap::new())) }
    }

    pub fn client(self: &Arc<Self>, id: &str, is_node: impl FnOnce() -> bool) -> Result<Arc<Client>> {
        let mut clients = self.clients.lock();
        let clients =
            clients.as_mut().ok_or_else(|| Failure::new(Code::HaNotAvailable, "the connection has closed"))?;
        if let Some(client) = clients.get(id) {
            return Ok(client.clone());
        }
        if clients.len() >= CLIENTS_MAX {
            let cause = format!("one connection carries at most {CLIENTS_MAX} clients");
            return Err(Failure::new(Code::TooManyRequests, cause));
        }
        let audience =
            Audience { is_node: is_node(), store_host: self.listener.store_host.for_client(self.ends.local) };
        let telemetry = Telemetry { audience, stream: Arc::default() };
        let session = self.broker.open_session(self.ends.peer.to_string(), telemetry.clone());
        let client =
            Arc::new(Client { id: id.to_owned(), peer: self.clone(), session, telemetry, presence: Mutex::default() });
        clients.insert(id.to_owned(), client.clone());
        Ok(client)
    }

    pub fn close(&self, by_client: bool) {
        let clients = self.clients.lock().take();
        for client in clients.into_iter().flat_map(HashMap::into_values) {
            client.end(by_client);
        }
    }
}

pub(crate) struct Client {
    pub id: String,
    pub session: Arc<Session>,
    pub telemetry: Telemetry,
    peer: Arc<Peer>,
    presence: Mutex<Presence>,
}

#[derive(Default)]
enum Presence {
    /// It has sent no settings to this node.
    #[default]
    Unknown,
    Known(pb::Client),
    Ended,
}

impl Client {
    pub fn address(&self) -> SocketAddr {
        self.peer.ends.peer
    }

    /// Changes what the roster says of it.
    pub fn describe(&self, change: impl FnOnce(&mut pb::Client)) -> impl Future<Output = Result<()>> + Send {
        let mut presence = self.presence.lock();
        if let Presence::Unknown = *presence {
            *presence = Presence::Known(pb::Client { id: self.id.clone(), ..pb::Client::default() });
        }
        let joined = match &mut *presence {
            Presence::Known(client) => {
                change(client);
                Some(self.peer.broker.heartbeat(&self.session, client.clone()))
            }
            Presence::Unknown | Presence::Ended => None,
        };
        async move { Ok(OptionFuture::from(joined.transpose()?).await.transpose().map(drop)?) }
    }

    pub async fn heartbeat(&self) -> Result<()> {
        let is_known = matches!(*self.presence.lock(), Presence::Known(_));
        if is_known { self.describe(|_| ()).await } else { Ok(()) }
    }

    /// Its settings list a topic only minutes after its first use, and checks cannot wait for that.
    pub fn produces(&self, topic: &str) {
        if let Presence::Known(client) = &mut *self.presence.lock()
            && !client.producer_groups.iter().any(|known| known == topic)
            && client.producer_groups.len() < CLIENTS_MAX
        {
            client.producer_groups.push(topic.to_owned());
        }
    }

    pub fn leave(&self) {
        let removed = self.peer.clients.lock().as_mut().and_then(|clients| clients.remove(&self.id));
        removed.inspect(|client| client.end(true));
    }

    fn end(&self, by_client: bool) {
        *self.presence.lock() = Presence::Ended;
        self.peer.broker.close_session(&self.session, by_client);
    }
}

/// The way to a client, while it has a telemetry stream open to this node.
#[derive(Clone)]
pub(crate) struct Telemetry {
    pub audience: Audience,
    stream: Arc<Mutex<Option<mpsc::WeakSender<tonic::Result<TelemetryCommand>>>>>,
}

impl Telemetry {
    pub fn attach(&self, stream: &mpsc::Sender<tonic::Result<TelemetryCommand>>) {
        *self.stream.lock() = Some(stream.downgrade());
    }
}

impl Link for Telemetry {
    /// The SDKs divide no queues and keep no offsets, so only checks concern them.
    fn push(&self, push: Push<'_>) -> bool {
        let stream = self.stream.lock().as_ref().and_then(mpsc::WeakSender::upgrade);
        let (Push::Check { half, .. }, Some(stream)) = (push, stream) else { return false };
        let (message, transaction_id) = (Some(self.audience.encode(half)), half.placement.position.to_string());
        let command =
            Command::RecoverOrphanedTransactionCommand(RecoverOrphanedTransactionCommand { message, transaction_id });
        stream.try_send(Ok(TelemetryCommand { status: Some(ok()), command: Some(command) })).is_ok()
    }
}
