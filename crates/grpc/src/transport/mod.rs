//! Accepts the gRPC port's connections, and closes them when the node cannot keep them.
//!
//! Connections are kept only while the node is ready, since no status makes an SDK try another address. The port closes
//! when the drain begins, or clients would come straight back.

mod authority;
mod socket;

use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::Duration;

use ferrymq_broker::Broker;
use ferrymq_net::flow::{STALL_CHECK_INTERVAL, check_output_stall};
use ferrymq_net::{Accepted, Listener, OVER_LIMIT_GRACE};
use futures::Stream;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

pub use self::authority::{HEADERS_LEN_MAX, Rewriter};
use self::socket::Socket;
use crate::clients::Peer;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

struct Transport {
    broker: Arc<Broker>,
    listener: Arc<Listener>,
    /// The open connections, and those that have closed since the last check for stalls.
    connections: Mutex<Vec<Watched>>,
}

struct Watched {
    peer: Weak<Peer>,
    abort: CancellationToken,
    /// How often the connection had given response memory back at the last check.
    releases: u64,
    progress_at: Instant,
}

pub(crate) fn accept(
    port: TcpListener,
    broker: Arc<Broker>,
    listener: Arc<Listener>,
) -> impl Stream<Item = Result<Socket, Infallible>> {
    let (admission, shutdown) = (listener.admission.clone().with_any_server_name(), listener.shutdown.clone());
    let transport = Arc::new(Transport { broker, listener, connections: Mutex::default() });
    tokio::spawn(shutdown.close.clone().run_until_cancelled_owned(transport.clone().abort_stalled()));
    tokio::spawn(shutdown.drain.clone().run_until_cancelled_owned(transport.clone().abort_all_when_unready()));
    admission.incoming(port.into(), shutdown.drain, move |accepted| transport.clone().open(accepted))
}

impl Transport {
    async fn open(self: Arc<Self>, mut accepted: Accepted) -> Option<Socket> {
        if !self.broker.is_ready() || (self.listener.proxy_protocol && !accepted.read_proxy_header().await) {
            return None;
        }
        let address = accepted.addresses.peer;
        let failed = |cause| tracing::debug!(peer = %address, %cause, "a gRPC client's handshake has failed");
        accepted.stream.handshake(HANDSHAKE_TIMEOUT).await.map_err(failed).ok()?;
        let peer = Arc::new(Peer::new(self.broker.clone(), self.listener.clone(), &accepted));
        let Accepted { stream, permit, .. } = accepted;
        let abort = self.listener.shutdown.close.child_token();
        let watched =
            Watched { peer: Arc::downgrade(&peer), abort: abort.clone(), releases: 0, progress_at: Instant::now() };
        self.connections.lock().push(watched);
        if permit.refusal.is_some() {
            let abort = abort.clone();
            tokio::spawn(async move {
                sleep(OVER_LIMIT_GRACE).await;
                abort.cancel();
            });
        }
        // The node may have turned unready before this connection was among those that it aborts.
        self.broker.is_ready().then(|| Socket::new(stream, peer, abort, permit))
    }

    async fn abort_all_when_unready(self: Arc<Self>) {
        let mut readiness = self.broker.readiness();
        while readiness.changed().await.is_ok() {
            if !*readiness.borrow_and_update() {
                self.connections.lock().drain(..).for_each(|watched| watched.abort.cancel());
            }
        }
    }

    /// A client can stall one call and keep its socket moving, so progress means that response memory is given back.
    async fn abort_stalled(self: Arc<Self>) -> Infallible {
        loop {
            sleep(STALL_CHECK_INTERVAL).await;
            let now = Instant::now();
            self.connections.lock().retain_mut(|watched| {
                let Some(peer) = watched.peer.upgrade() else { return false };
                let share = &peer.responses;
                if share.held() == 0 || std::mem::replace(&mut watched.releases, share.releases()) != watched.releases {
                    watched.progress_at = now;
                }
                let is_stalled = now >= watched.progress_at + STALL_CHECK_INTERVAL;
                if !is_stalled || check_output_stall(share.budget(), watched.progress_at, now).is_ok() {
                    return true;
                }
                tracing::warn!(peer = %peer.origin.address, "closing a connection that takes no responses, for lack of memory");
                watched.abort.cancel();
                false
            });
        }
    }
}
