//! Accepts connections up to a limit, and gives each its TLS and its flow control.
//!
//! Every open connection holds a permit. A bounded number of connections over the limit are kept for a moment, so that
//! their clients can be told why they are refused.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::AddressPair;
use crate::flow::Flow;
use crate::proxy::{self, BadHeader};
use crate::tls::{Acceptor, Reloading, Stream};

/// How long a connection over the limit stays open, with its requests answered as busy.
pub const OVER_LIMIT_GRACE: Duration = Duration::from_secs(1);
/// The most connections over the limit that are answered. Further ones are closed at once.
const OVER_LIMIT_MAX: usize = 256;
/// With no descriptors left the listener stays readable, so trying again at once would spin.
const ACCEPT_ERROR_PAUSE: Duration = Duration::from_millis(50);
const WARNING_INTERVAL: Duration = Duration::from_secs(5);

/// The connection limit, flow control and certificate of a set of ports. Clones share all three.
#[derive(Clone)]
pub struct Admission {
    pub flow: Flow,
    tls: Option<Arc<Reloading<Acceptor>>>,
    is_lenient: bool,
    connections_max: usize,
    permits: Arc<Semaphore>,
    over_limit_permits: Arc<Semaphore>,
    warned_at: Arc<Mutex<Option<Instant>>>,
}

/// A new connection, from which nothing has been read.
pub struct Accepted {
    pub stream: Stream,
    pub addresses: AddressPair,
    pub permit: ConnectionPermit,
}

/// Counts one connection against the limit until it is dropped.
pub struct ConnectionPermit {
    /// The reason to give each request, if the connection is over the limit.
    pub refusal: Option<Arc<str>>,
    _permit: OwnedSemaphorePermit,
}

impl Default for Admission {
    fn default() -> Self {
        Self::new(Semaphore::MAX_PERMITS, Flow::default(), None)
    }
}

impl Admission {
    pub fn new(connections_max: usize, flow: Flow, tls: Option<Arc<Reloading<Acceptor>>>) -> Self {
        let [permits, over_limit_permits] = [connections_max, OVER_LIMIT_MAX].map(Semaphore::new).map(Arc::new);
        Self { flow, tls, is_lenient: false, connections_max, permits, over_limit_permits, warned_at: Arc::default() }
    }

    /// Makes TLS overlook an invalid server name. That takes a pre-release of rustls, so only gRPC asks for it.
    #[must_use]
    pub fn with_any_server_name(self) -> Self {
        Self { is_lenient: true, ..self }
    }

    /// How many permits within the limit are in use.
    pub fn connections(&self) -> usize {
        self.connections_max - self.permits.available_permits()
    }

    /// Takes a permit within the limit, or fails with a message that names the limit.
    pub fn try_acquire(&self) -> Result<ConnectionPermit, String> {
        let full = |_| format!("this node has as many connections as its limit, {}, allows", self.connections_max);
        Ok(ConnectionPermit { refusal: None, _permit: self.permits.clone().try_acquire_owned().map_err(full)? })
    }

    /// Waits for the next connection that gets a permit, within the limit or over it.
    pub async fn accept(&self, port: &TcpListener) -> Accepted {
        loop {
            match port.accept().await {
                Ok((socket, _)) => {
                    // These fail if the client has reset the connection already.
                    let (Ok(addresses), Ok(())) = (AddressPair::of(&socket), socket.set_nodelay(true)) else {
                        continue;
                    };
                    let permit = self.try_acquire().or_else(|refusal| {
                        if self.may_warn() {
                            tracing::warn!(peer = %addresses.peer, port = %addresses.local, "refusing connections: {refusal}");
                        }
                        let permit = self.over_limit_permits.clone().try_acquire_owned();
                        permit.map(|_permit| ConnectionPermit { refusal: Some(refusal.into()), _permit })
                    });
                    if let Ok(permit) = permit {
                        let stream = Stream::accepted(socket, self.tls.as_deref().map(Reloading::get), self.is_lenient);
                        return Accepted { stream, addresses, permit };
                    }
                }
                Err(cause) => {
                    if self.may_warn() {
                        tracing::warn!(%cause, "cannot accept connections; if files ran out, raise `ulimit -n`");
                    }
                    sleep(ACCEPT_ERROR_PAUSE).await;
                }
            }
        }
    }

    /// Accepts connections for a tonic server, until `stop` is cancelled or the stream is dropped. `open` runs on a
    /// task of its own for each, so that a slow handshake delays no other.
    pub fn incoming<S: Send + 'static, F: Future<Output = Option<S>> + Send + 'static>(
        self,
        port: Arc<TcpListener>,
        stop: CancellationToken,
        open: impl Fn(Accepted) -> F + Send + 'static,
    ) -> impl futures::Stream<Item = Result<S, Infallible>> {
        let ((sender, mut sockets), stop) = (mpsc::channel(1), stop.child_token());
        let stop_on_drop = stop.clone().drop_guard();
        tokio::spawn(async move {
            while let Some(accepted) = stop.run_until_cancelled(self.accept(&port)).await {
                let (opening, sender) = (open(accepted), sender.clone());
                let hand_over = async move { sender.send(Ok(opening.await?)).await.ok() };
                tokio::spawn(stop.clone().run_until_cancelled_owned(hand_over));
            }
        });
        futures::stream::poll_fn(move |context| {
            let _stop_on_drop = &stop_on_drop;
            sockets.poll_recv(context)
        })
    }

    fn may_warn(&self) -> bool {
        let mut warned_at = self.warned_at.lock();
        warned_at.take_if(|at| at.elapsed() >= WARNING_INTERVAL);
        warned_at.is_none() && warned_at.replace(Instant::now()).is_none()
    }
}

impl Accepted {
    /// Takes the PROXY header off the stream, and adopts its addresses. If this returns false, the cause has been
    /// logged and the connection must be closed.
    pub async fn read_proxy_header(&mut self) -> bool {
        let (AddressPair { peer, local }, Ok(mut raw)) = (self.addresses, self.stream.io()) else { return false };
        let header = proxy::read_header(&mut raw).await;
        match &header {
            Ok(told) => self.addresses = told.unwrap_or(self.addresses),
            // That is all that a TCP health check does.
            Err(BadHeader::Nothing) => tracing::debug!(%peer, %local, "a connection has closed before its first byte"),
            Err(cause) => tracing::warn!(%peer, %local, %cause, "closing a connection without a valid PROXY header"),
        }
        header.is_ok()
    }
}
