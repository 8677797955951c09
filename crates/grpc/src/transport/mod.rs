//! From a socket to the bytes that the HTTP/2 server reads.

mod authority;
mod socket;

pub use self::authority::{HEADERS_LEN_MAX, Rewriter};

use std::convert::Infallible;
use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use ferrymq_broker::Broker;
use ferrymq_model::budget::STALL_LOOK_INTERVAL;
use ferrymq_net::{AddressPair, Listener, OVER_LIMIT_GRACE};
use futures::{Stream, StreamExt};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::sync::CancellationToken;

use self::socket::Socket;
use crate::clients::Peer;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

/// Connections are kept only while the node is ready, since no status makes an SDK try another address. The port
/// closes when clients are told to leave, or they would come straight back.
pub(crate) fn accept(
    port: TcpListener,
    broker: Arc<Broker>,
    listener: Arc<Listener>,
) -> impl Stream<Item = Result<Socket, Infallible>> {
    let (sender, sockets) = mpsc::channel(1);
    let (shutdown, watched) = (listener.shutdown.clone(), Arc::<Mutex<Vec<Watched>>>::default());
    tokio::spawn(shutdown.close.clone().run_until_cancelled_owned(close_stalled(watched.clone())));
    tokio::spawn(shutdown.drain.run_until_cancelled_owned(async move {
        let (mut readiness, mut spell) = (broker.readiness(), shutdown.close.child_token());
        loop {
            let (mut socket, permit) = tokio::select! {
                accepted = listener.admission.accept(&port) => accepted,
                Ok(()) = readiness.changed() => {
                    std::mem::replace(&mut spell, shutdown.close.child_token()).cancel();
                    continue;
                }
            };
            if !*readiness.borrow() {
                continue;
            }
            let (sender, spell, watched) = (sender.clone(), spell.child_token(), watched.clone());
            let (broker, listener) = (broker.clone(), listener.clone());
            tokio::spawn(listener.shutdown.drain.clone().run_until_cancelled_owned(async move {
                let Some(addresses) = AddressPair::accept(&mut socket, listener.proxy_protocol).await else { return };
                // The Java and Go SDKs default to TLS and the others to plaintext, so the first byte decides.
                let (mut stream, is_surplus) = (listener.admission.open(socket), permit.refusal.is_some());
                if let Err(cause) =
                    timeout(HANDSHAKE_TIMEOUT, stream.handshake()).await.map_err(io::Error::from).flatten()
                {
                    return tracing::debug!(peer = %addresses.peer, %cause, "a gRPC client's handshake has failed");
                }
                let peer =
                    Arc::new(Peer::new(broker, listener, addresses, stream.is_encrypted(), permit.refusal.clone()));
                let (weak, turn_away) = (Arc::downgrade(&peer), spell.clone());
                watched.lock().push(Watched { peer: weak, turn_away, releases: 0, moved_at: Instant::now() });
                _ = sender.send(Socket::new(stream, peer, spell.clone(), permit)).await;
                if is_surplus {
                    sleep(OVER_LIMIT_GRACE).await;
                    spell.cancel();
                }
            }));
        }
    }));
    ReceiverStream::new(sockets).map(Ok)
}

struct Watched {
    peer: Weak<Peer>,
    turn_away: CancellationToken,
    releases: u64,
    moved_at: Instant,
}

/// A client can stall a stream and keep its socket moving, so this looks at whether its memory is given back.
async fn close_stalled(watched: Arc<Mutex<Vec<Watched>>>) -> Infallible {
    loop {
        sleep(STALL_LOOK_INTERVAL).await;
        let now = Instant::now();
        watched.lock().retain_mut(|watched| {
            let Some(peer) = watched.peer.upgrade() else { return false };
            let (share, budget) = (&peer.responses, peer.responses.budget());
            if share.held() == 0 || std::mem::replace(&mut watched.releases, share.releases()) != watched.releases {
                watched.moved_at = now;
            }
            let stalled_for = now - watched.moved_at;
            if !(budget.evicts(stalled_for) || (budget.is_swamped() && stalled_for >= STALL_LOOK_INTERVAL)) {
                return true;
            }
            tracing::warn!(peer = %peer.origin.address, "closing a connection that takes no responses, for lack of memory");
            budget.note_refusal();
            watched.turn_away.cancel();
            false
        });
    }
}
