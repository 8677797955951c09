//! The handle to a connection, which carries calls in both directions.
//!
//! A handle never touches the socket. It queues bounded work in the shared state, and wakes the connection's
//! [driver](crate::driver).

mod calls;
pub(crate) mod outbox;

use std::fmt;
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use ferrymq_model::budget::Share;
use ferrymq_net::AddressPair;
use ferrymq_net::flow::Flow;
use futures::FutureExt;
use futures::channel::oneshot;
use futures::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use self::calls::Calls;
use self::outbox::Outbox;
use crate::{DecodeError, Flags, Frame, FrameTooLarge, HeaderFormat};

/// The limits of one connection. Each byte limit can be passed by one frame, so no frame is too large for it.
#[derive(Clone, Copy, Debug)]
pub struct ConnectionOptions {
    /// The connection closes after this long without traffic, or with output that the peer does not take.
    pub idle_timeout: Duration,
    /// Reading pauses while unanswered requests hold this much memory. A body counts as the read buffer it lies in.
    pub request_bytes_max: usize,
    /// Reading, and the polling of replies, pause while this many bytes of responses are unwritten.
    pub response_bytes_max: usize,
    /// Outgoing calls fail as busy while this many await their response.
    pub calls_max: usize,
    /// Outgoing requests fail as busy while this many bytes of them wait behind the write in progress.
    pub call_bytes_max: usize,
}

impl Default for ConnectionOptions {
    fn default() -> Self {
        Self {
            idle_timeout: Duration::from_secs(120),
            request_bytes_max: 32 << 20,
            response_bytes_max: 4 << 20,
            calls_max: 65_536,
            call_bytes_max: 32 << 20,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CloseReason {
    /// This covers an orderly close, a reset and any other failure of the socket.
    #[error("the peer closed the connection")]
    PeerClosed,
    #[error("the connection was idle, or its peer had stopped reading")]
    Idle,
    #[error("the peer held memory without moving on, while the node was short of it")]
    Stalled,
    #[error("TLS has failed: {0}")]
    Tls(String),
    #[error(transparent)]
    BadFrame(#[from] DecodeError),
    #[error("this side closed the connection")]
    ClosedByUs,
    #[error("this side retired the connection")]
    Retired,
}

/// After `Timeout` and `Closed` the peer may have acted on the request. After the others it was never sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    #[error("no response came in time")]
    Timeout,
    #[error("the connection closed")]
    Closed,
    #[error("too many requests are in flight on the connection")]
    Busy,
    #[error(transparent)]
    TooLarge(#[from] FrameTooLarge),
}

/// A handle to a connection. Clones are cheap and share it.
#[derive(Clone)]
pub struct Connection {
    pub(crate) shared: Arc<Shared>,
    /// This is set in the handles that descend from [`connect`](crate::connect).
    owner: Option<Arc<CloseOnDrop>>,
}

pub(crate) struct Shared {
    id: u64,
    addresses: AddressPair,
    opened_at: Instant,
    /// When a retiring connection stops taking requests.
    pub retires_by: OnceLock<Instant>,
    pub is_spared: AtomicBool,
    pub options: ConnectionOptions,
    pub peer_uses_binary: AtomicBool,
    pub is_encrypted: AtomicBool,
    requests: Share,
    responses: Share,
    pub outgoing: Mutex<Outgoing>,
    pub driver: AtomicWaker,
    pub finished: CancellationToken,
}

/// The work that handles pass to the driver.
#[derive(Default)]
pub(crate) struct Outgoing {
    pub requests: Outbox,
    pub calls: Calls,
    pub closing: bool,
}

struct CloseOnDrop(Connection);

impl Drop for CloseOnDrop {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl Connection {
    pub(crate) fn new(addresses: AddressPair, options: ConnectionOptions, flow: &Flow) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let shared = Shared {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            addresses,
            opened_at: Instant::now(),
            retires_by: OnceLock::new(),
            is_spared: AtomicBool::new(false),
            options,
            peer_uses_binary: AtomicBool::new(false),
            is_encrypted: AtomicBool::new(false),
            requests: flow.requests.share(),
            responses: flow.responses.share(),
            outgoing: Mutex::default(),
            driver: AtomicWaker::new(),
            finished: CancellationToken::new(),
        };
        Self { shared: Arc::new(shared), owner: None }
    }

    /// A handle that closes the connection once it, its clones and their calls are all gone.
    pub(crate) fn owning(&self) -> Self {
        Self { shared: self.shared.clone(), owner: Some(Arc::new(CloseOnDrop(self.clone()))) }
    }

    /// A number that no other connection of this process has.
    pub fn id(&self) -> u64 {
        self.shared.id
    }

    pub fn peer_addr(&self) -> SocketAddr {
        self.shared.addresses.peer
    }

    pub fn local_addr(&self) -> SocketAddr {
        self.shared.addresses.local
    }

    /// Whether the connection has TLS, which is known from its first request on.
    pub fn is_encrypted(&self) -> bool {
        self.shared.is_encrypted.load(Ordering::Relaxed)
    }

    /// The connection's share of the budget for requests.
    pub fn requests(&self) -> &Share {
        &self.shared.requests
    }

    /// The connection's share of the budget for responses. Unwritten output counts against it, and so should whatever
    /// a handler gathers for a response.
    pub fn responses(&self) -> &Share {
        &self.shared.responses
    }

    pub fn opened_at(&self) -> Instant {
        self.shared.opened_at
    }

    /// Sends a request and waits for its response.
    pub async fn call(&self, request: Frame, timeout: Duration) -> Result<Frame, CallError> {
        self.start_call(request, timeout)?.await
    }

    /// Queues a request now, behind those queued before, and returns its response as a future.
    ///
    /// The header is binary if the request says so, or if the peer's last request was.
    pub fn start_call(&self, mut request: Frame, timeout: Duration) -> Result<PendingCall, CallError> {
        let deadline = after(Instant::now(), timeout);
        let mut outgoing = self.shared.outgoing.lock();
        if outgoing.calls.len() >= self.shared.options.calls_max {
            return Err(CallError::Busy);
        }
        self.queue(&mut outgoing, &mut request, Flags::REQUEST)?;
        let response = outgoing.calls.insert(request.opaque, deadline);
        drop(outgoing);
        self.shared.driver.wake();
        Ok(PendingCall { response, _owner: self.owner.clone() })
    }

    /// Queues a request that gets no response. The header format is chosen as in [`start_call`](Self::start_call).
    pub fn oneway(&self, mut request: Frame) -> Result<(), CallError> {
        self.queue(&mut self.shared.outgoing.lock(), &mut request, Flags::ONEWAY)?;
        self.shared.driver.wake();
        Ok(())
    }

    /// Fails the pending calls now. The socket closes once what is already queued is written, or after a second.
    pub fn close(&self) {
        let mut outgoing = self.shared.outgoing.lock();
        outgoing.closing = true;
        outgoing.calls = Calls::default();
        drop(outgoing);
        self.shared.driver.wake();
    }

    /// Resets the connection when that is least likely to hit a request: once it has been quiet for a while, or right
    /// behind a short response that leaves it idle, so that the peer learns of both together. If neither happens
    /// within `patience`, it takes no further request that wants a response, and is reset once the others are answered.
    ///
    /// After an orderly close, older Java clients would wait for the timeout of a request that has crossed it.
    pub fn retire(&self, patience: Duration) {
        if self.shared.retires_by.set(after(Instant::now(), patience)).is_ok() {
            self.shared.driver.wake();
        }
    }

    /// Makes a retirement wait for a quiet moment, and not reset right behind a response. This suits a peer that the
    /// server can make fall quiet.
    pub fn spare(&self) {
        self.shared.is_spared.store(true, Ordering::Relaxed);
    }

    pub fn is_retiring(&self) -> bool {
        self.shared.retires_by.get().is_some()
    }

    /// Whether the connection has closed or begun to.
    pub fn is_closed(&self) -> bool {
        self.shared.outgoing.lock().closing
    }

    /// Waits until the socket is closed. No handler is called for this connection afterwards.
    pub async fn closed(&self) {
        self.shared.finished.cancelled().await;
    }

    fn queue(&self, outgoing: &mut Outgoing, request: &mut Frame, flags: Flags) -> Result<(), CallError> {
        if outgoing.closing {
            return Err(CallError::Closed);
        }
        if outgoing.requests.len() >= self.shared.options.call_bytes_max {
            return Err(CallError::Busy);
        }
        request.flags = flags;
        request.opaque = outgoing.calls.next_opaque();
        if self.shared.peer_uses_binary.load(Ordering::Relaxed) {
            request.format = HeaderFormat::Binary;
        }
        Ok(outgoing.requests.push(request)?)
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Connection").field("id", &self.id()).field("peer", &self.peer_addr()).finish()
    }
}

/// The response to a request that is already on its way. Dropping it does not take the request back.
pub struct PendingCall {
    response: oneshot::Receiver<Result<Frame, CallError>>,
    _owner: Option<Arc<CloseOnDrop>>,
}

impl Future for PendingCall {
    type Output = Result<Frame, CallError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        self.response.poll_unpin(context).map(|outcome| outcome.unwrap_or(Err(CallError::Closed)))
    }
}

/// Adds a timeout without overflowing on one that means "never".
pub(crate) fn after(start: Instant, timeout: Duration) -> Instant {
    start + timeout.min(Duration::from_hours(24 * 365))
}
