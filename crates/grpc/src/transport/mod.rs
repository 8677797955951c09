//! From a socket to the bytes that the HTTP/2 server reads.

mod authority;
mod socket;
mod tls;

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::Broker;
use futures::{Stream, StreamExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::either::Either;
use tokio_util::sync::CancellationToken;

pub(crate) use self::authority::HEADERS_LEN_MAX;
use self::socket::{Io, Socket};
pub use self::tls::Tls;
use crate::clients::Peer;

const CONNECTIONS_MAX: usize = 50_000;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// With no descriptors left the listener stays readable, so trying again at once would spin.
const ACCEPT_ERROR_PAUSE: Duration = Duration::from_millis(250);
const TLS_HANDSHAKE: u8 = 0x16;

/// Connections are kept only while the node is ready, since no status makes an SDK try another address.
pub(crate) fn accept(
    listener: TcpListener,
    tls: Tls,
    broker: Arc<Broker>,
    stop: CancellationToken,
) -> impl Stream<Item = Result<Socket, Infallible>> {
    let (sender, sockets) = mpsc::channel(1);
    tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
        let (slots, mut readiness) = (Arc::new(Semaphore::new(CONNECTIONS_MAX)), broker.readiness());
        let mut spell = stop.child_token();
        loop {
            let (stream, address) = tokio::select! {
                accepted = next(&listener) => accepted,
                Ok(()) = readiness.changed() => {
                    std::mem::replace(&mut spell, stop.child_token()).cancel();
                    continue;
                }
            };
            let Some(slot) = slots.clone().try_acquire_owned().ok().filter(|_| *readiness.borrow()) else { continue };
            let (tls, sender, broker, spell) = (tls.clone(), sender.clone(), broker.clone(), spell.child_token());
            tokio::spawn(async move {
                match timeout(HANDSHAKE_TIMEOUT, open(stream, &tls)).await.map_err(io::Error::from).flatten() {
                    Ok((io, local)) => {
                        let peer = Arc::new(Peer::new(broker, address, local));
                        _ = sender.send(Socket::new(io, peer, spell, slot)).await;
                    }
                    Err(cause) => tracing::debug!(peer = %address, %cause, "a gRPC client's handshake has failed"),
                }
            });
        }
    }));
    ReceiverStream::new(sockets).map(Ok)
}

async fn next(listener: &TcpListener) -> (TcpStream, SocketAddr) {
    loop {
        match listener.accept().await {
            Ok(accepted) => return accepted,
            Err(cause) => tracing::warn!(%cause, "cannot accept connections; if files ran out, raise `ulimit -n`"),
        }
        sleep(ACCEPT_ERROR_PAUSE).await;
    }
}

/// The Java and Go SDKs default to TLS and the others to plaintext, so the first byte decides.
async fn open(stream: TcpStream, tls: &Tls) -> io::Result<(Io, SocketAddr)> {
    stream.set_nodelay(true)?;
    let (local, mut first) = (stream.local_addr()?, [0]);
    stream.peek(&mut first).await?;
    let io = match first {
        [TLS_HANDSHAKE] => Either::Right(Box::new(tls.accept(stream).await?)),
        _ => Either::Left(stream),
    };
    Ok((io, local))
}
