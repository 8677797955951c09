//! What lets a connection in: a seat under the limit, TLS, and a share of the node's memory.

use std::sync::Arc;
use std::time::Duration;

use crate::tls::{Acceptor, Reloading, Stream};
use ferrymq_model::budget::Flow;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep};

use crate::Turnstile;

/// How long a connection over the limit stays, to be told so.
pub const SURPLUS_STAY: Duration = Duration::from_secs(1);
/// Beyond these, a connection is closed without a word.
const SURPLUS_MAX: usize = 256;
/// With no descriptors left the listener stays readable, so trying again at once would spin.
const ACCEPT_ERROR_PAUSE: Duration = Duration::from_millis(50);
const WARNING_INTERVAL: Duration = Duration::from_secs(5);

/// Clones share the limit, the budgets and the turnstile.
#[derive(Clone)]
pub struct Door {
    pub flow: Flow,
    pub turnstile: Turnstile,
    tls: Option<Arc<Reloading<Acceptor>>>,
    seats_max: usize,
    seats: Arc<Semaphore>,
    surplus: Arc<Semaphore>,
    warned_at: Arc<Mutex<Option<Instant>>>,
}

/// A connection's place, given back on drop.
pub struct Seat {
    /// Set if it is over the limit: what each of its requests is told.
    pub refusal: Option<Arc<str>>,
    _permit: OwnedSemaphorePermit,
}

impl Default for Door {
    fn default() -> Self {
        Self::new(Semaphore::MAX_PERMITS, Flow::default(), None)
    }
}

impl Door {
    pub fn new(seats_max: usize, flow: Flow, tls: Option<Arc<Reloading<Acceptor>>>) -> Self {
        let [seats, surplus] = [seats_max, SURPLUS_MAX].map(|count| Arc::new(Semaphore::new(count)));
        Self {
            turnstile: Turnstile::new(flow.requests.clone()),
            flow,
            tls,
            seats_max,
            seats,
            surplus,
            warned_at: Arc::default(),
        }
    }

    pub fn seats_taken(&self) -> usize {
        self.seats_max - self.seats.available_permits()
    }

    /// The error names the limit.
    pub fn seat(&self) -> Result<Seat, String> {
        let full = |_| format!("this node has as many connections as its limit, {}, allows", self.seats_max);
        Ok(Seat { refusal: None, _permit: self.seats.clone().try_acquire_owned().map_err(full)? })
    }

    /// The next connection that is worth answering.
    pub async fn accept(&self, port: &TcpListener) -> (TcpStream, Seat) {
        loop {
            match port.accept().await {
                Ok((socket, peer)) => {
                    let seat = self.seat().or_else(|refusal| {
                        if self.may_warn() {
                            tracing::warn!(%peer, port = ?port.local_addr().ok(), "refusing connections: {refusal}");
                        }
                        let permit = self.surplus.clone().try_acquire_owned();
                        permit.map(|_permit| Seat { refusal: Some(refusal.into()), _permit })
                    });
                    if let (Ok(seat), Ok(())) = (seat, socket.set_nodelay(true)) {
                        return (socket, seat);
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
