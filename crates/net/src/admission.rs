//! Accepts connections up to a limit, and gives each its TLS and its flow control.
//!
//! Every open connection holds a permit. A bounded number of connections over the limit are kept for a moment, so that
//! their clients can be told why they are refused.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep};

use crate::flow::Flow;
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
    connections_max: usize,
    permits: Arc<Semaphore>,
    over_limit_permits: Arc<Semaphore>,
    warned_at: Arc<Mutex<Option<Instant>>>,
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
        Self { flow, tls, connections_max, permits, over_limit_permits, warned_at: Arc::default() }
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
    pub async fn accept(&self, port: &TcpListener) -> (TcpStream, ConnectionPermit) {
        loop {
            match port.accept().await {
                Ok((socket, peer)) => {
                    let permit = self.try_acquire().or_else(|refusal| {
                        if self.may_warn() {
                            tracing::warn!(%peer, port = ?port.local_addr().ok(), "refusing connections: {refusal}");
                        }
                        let permit = self.over_limit_permits.clone().try_acquire_owned();
                        permit.map(|_permit| ConnectionPermit { refusal: Some(refusal.into()), _permit })
                    });
                    if let (Ok(permit), Ok(())) = (permit, socket.set_nodelay(true)) {
                        return (socket, permit);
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

    /// The client's first byte decides whether the stream has TLS.
    pub fn open(&self, socket: TcpStream) -> Stream {
        match &self.tls {
            Some(tls) => tls.get().accept(socket),
            None => socket.into(),
        }
    }

    fn may_warn(&self) -> bool {
        let mut warned_at = self.warned_at.lock();
        warned_at.take_if(|at| at.elapsed() >= WARNING_INTERVAL);
        warned_at.is_none() && warned_at.replace(Instant::now()).is_none()
    }
}
