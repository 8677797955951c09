//! Keeps the clients behind a connection, each with a session of its own. Some SDKs share one connection among all the
//! clients of a process.
//!
//! Every session ends with its connection, and everything that a client can add here is bounded.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;

use ferrymq_access::{Caller, Origin};
use ferrymq_broker::{Addressee, Answer, Broker, Delivery, Link, Push, Question, Receive, Session, pb};
use ferrymq_model::FilterKind;
use ferrymq_model::budget::Share;
use ferrymq_net::flow::MultiplexedInflow;
use ferrymq_net::{Accepted, AddressPair, ConnectionPermit, Listener};
use futures::future::{BoxFuture, OptionFuture};
use parking_lot::Mutex;
use prost::Message as _;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use crate::api::telemetry_command::Command;
use crate::api::{self, Code, RecoverOrphanedTransactionCommand, TelemetryCommand, VerifyMessageCommand};
use crate::failure::{Failure, Result, ok};
use crate::message::MessageEncoder;
use crate::questions::{self, Questions};

/// The most bytes of messages that wait in one telemetry stream.
const WAITING_LEN_MAX: usize = 1 << 20;
const CLIENTS_MAX: usize = 4096;
/// The most topics that sends add to one client's entry on the roster.
const PRODUCED_TOPICS_MAX: usize = 4096;
/// Receives add no topic to a client whose entry on the roster is this long.
const NOTED_LEN_MAX: usize = 64 << 10;
/// The most telemetry streams of one client on one connection. The SDKs open two at most, and another before a broken
/// one is noticed.
const TELEMETRY_STREAMS_MAX: usize = 8;

pub(crate) struct Peer {
    broker: Arc<Broker>,
    pub listener: Arc<Listener>,
    addresses: AddressPair,
    pub origin: Origin,
    /// Why its calls are refused, if the connection is over the limit.
    pub refusal: Option<Arc<str>>,
    pub inflow: MultiplexedInflow,
    pub responses: Share,
    /// The clients by id, or `None` once the connection has closed.
    clients: Mutex<Option<HashMap<String, Arc<Client>>>>,
}

impl Peer {
    pub fn new(broker: Arc<Broker>, listener: Arc<Listener>, accepted: &Accepted) -> Self {
        let (addresses, refusal) = (accepted.addresses, accepted.permit.refusal.clone());
        let origin = Origin { address: addresses.peer, is_encrypted: accepted.stream.is_encrypted() };
        let flow = &listener.admission.flow;
        let (inflow, responses) = (MultiplexedInflow::new(flow), flow.responses.share());
        let clients = Mutex::new(Some(HashMap::new()));
        Self { broker, listener, addresses, origin, refusal, inflow, responses, clients }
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
        // The first client uses its connection's permit.
        let permit = (!clients.is_empty()).then(|| self.listener.admission.try_acquire()).transpose();
        let _permit = permit.map_err(|cause| Failure::new(Code::TooManyRequests, cause))?;
        let store_host = self.listener.store_host.for_client(self.addresses.local);
        let telemetry = Telemetry {
            encoder: MessageEncoder { is_node: is_node(), store_host },
            responses: self.responses.clone(),
            stream: Arc::default(),
            questions: Arc::default(),
            stream_permits: Arc::new(Semaphore::new(TELEMETRY_STREAMS_MAX)),
        };
        let address = self.addresses.peer.to_string();
        let session = self.broker.clients.open_session(address, telemetry.clone(), self.responses.clone());
        let (peer, presence) = (self.clone(), Mutex::default());
        let client = Arc::new(Client { id: id.to_owned(), peer, session, telemetry, presence, _permit });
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
    pub peer: Arc<Peer>,
    presence: Mutex<Presence>,
    _permit: Option<ConnectionPermit>,
}

#[derive(Default)]
enum Presence {
    /// The client has sent no settings to this node.
    #[default]
    Unknown,
    Known(pb::Client),
    Ended,
}

impl Client {
    pub fn address(&self) -> SocketAddr {
        self.peer.addresses.peer
    }

    /// Changes what the roster says of the client.
    pub fn describe(
        &self,
        caller: &Caller,
        change: impl FnOnce(&mut pb::Client),
    ) -> impl Future<Output = Result<()>> + Send {
        let mut presence = self.presence.lock();
        if let Presence::Unknown = *presence {
            *presence = Presence::Known(pb::Client { id: self.id.clone(), ..pb::Client::default() });
        }
        let joined = match &mut *presence {
            Presence::Known(client) => {
                change(client);
                Some(self.peer.broker.clients.heartbeat(caller, &self.session, client.clone()))
            }
            Presence::Unknown | Presence::Ended => None,
        };
        async move { Ok(OptionFuture::from(joined.transpose()?).await.transpose().map(drop)?) }
    }

    pub async fn heartbeat(&self, caller: &Caller) -> Result<()> {
        let is_known = matches!(*self.presence.lock(), Presence::Known(_));
        if is_known { self.describe(caller, |_| ()).await } else { Ok(()) }
    }

    /// Notes that the client produces to the topic. Its settings list a topic only minutes after its first use, and
    /// transaction checks cannot wait for that.
    pub fn produces(&self, topic: &str) {
        if let Presence::Known(client) = &mut *self.presence.lock()
            && !client.producer_groups.iter().any(|known| known == topic)
            && client.producer_groups.len() < PRODUCED_TOPICS_MAX
        {
            client.producer_groups.push(topic.to_owned());
        }
    }

    /// Notes a receive from a topic that does not exist. The roster must show that, and the client's settings list the
    /// topic late or never.
    pub async fn awaits(&self, caller: &Caller, receive: &Receive) -> Result<()> {
        let (kind, expression) = &receive.filter;
        let note = |client: &mut pb::Client| {
            if client.encoded_len() < NOTED_LEN_MAX {
                let leasing = || pb::Consumer { mode: pb::consumer::Mode::Pop.into(), ..Default::default() };
                let consumer = client.consumers.entry(receive.consumer_group.clone()).or_insert_with(leasing);
                let (expression, sql) = (expression.clone(), *kind == FilterKind::Sql);
                let subscription = pb::Subscription { expression, sql, version: 0 };
                consumer.subscriptions.entry(receive.topic.to_string()).or_insert(subscription);
            }
        };
        self.describe(caller, note).await
    }

    pub fn leave(&self) {
        let removed = self.peer.clients.lock().as_mut().and_then(|clients| clients.remove(&self.id));
        removed.inspect(|client| client.end(true));
    }

    fn end(&self, by_client: bool) {
        *self.presence.lock() = Presence::Ended;
        self.peer.broker.clients.close_session(&self.session, by_client);
    }
}

/// The way to a client, while it has a telemetry stream open to this node.
#[derive(Clone)]
pub(crate) struct Telemetry {
    pub encoder: MessageEncoder,
    pub questions: Arc<Questions>,
    responses: Share,
    stream: Arc<Mutex<Option<mpsc::WeakSender<tonic::Result<TelemetryCommand>>>>>,
    stream_permits: Arc<Semaphore>,
}

impl Telemetry {
    pub fn attach(&self, stream: &mpsc::Sender<tonic::Result<TelemetryCommand>>) -> Result<OwnedSemaphorePermit> {
        let cause = |_| format!("one client has at most {TELEMETRY_STREAMS_MAX} telemetry streams on a connection");
        let permit = self.stream_permits.clone().try_acquire_owned().map_err(cause);
        let permit = permit.map_err(|cause| Failure::new(Code::TooManyRequests, cause))?;
        *self.stream.lock() = Some(stream.downgrade());
        Ok(permit)
    }

    /// Returns whether the stream has taken the command, which carries the message.
    fn offer(&self, delivery: &Delivery, command: impl FnOnce(api::Message) -> Command) -> bool {
        let Some(stream) = self.stream.lock().as_ref().and_then(mpsc::WeakSender::upgrade) else { return false };
        // A command that waits in the stream counts against no budget, so a large one is left for later if any waits.
        let len = delivery.message.stored_len();
        if len > self.responses.room() || len * (stream.max_capacity() - stream.capacity()) > WAITING_LEN_MAX {
            return false;
        }
        let command = Some(command(self.encoder.encode(delivery)));
        stream.try_send(Ok(TelemetryCommand { status: Some(ok()), command })).is_ok()
    }

    fn verify(&self, question: Question<'_>) -> Result<oneshot::Receiver<api::Status>, String> {
        let Question::Consume(delivery) = question else {
            return Err("a description is not supported for the gRPC SDKs".to_owned());
        };
        let (nonce, asked) = self.questions.open()?;
        let command = |it| Command::VerifyMessageCommand(VerifyMessageCommand { nonce, message: Some(it) });
        match self.offer(delivery, command) {
            true => Ok(asked),
            false => Err("its telemetry stream is closed or full".to_owned()),
        }
    }
}

impl Link for Telemetry {
    /// The SDKs divide no queues and keep no offsets, so only checks concern them.
    fn push(&self, push: Push<'_>) -> bool {
        let Push::Check { half, .. } = push else { return false };
        self.offer(half, |message| {
            let (message, transaction_id) = (Some(message), half.placement.position.to_string());
            Command::RecoverOrphanedTransactionCommand(RecoverOrphanedTransactionCommand { message, transaction_id })
        })
    }

    fn ask(&self, _: Addressee<'_>, question: Question<'_>) -> BoxFuture<'static, Result<Answer, String>> {
        let asked = self.verify(question);
        Box::pin(async move { questions::answer(asked?).await })
    }
}
