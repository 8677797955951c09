//! From a socket to the bytes that the HTTP/2 server reads.

mod authority;
mod socket;
mod tls;

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::Broker;
use ferrymq_listener::{Ends, Listener};
use futures::{Stream, StreamExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, timeout};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::either::Either;

pub(crate) use self::authority::HEADERS_LEN_MAX;
use self::socket::{Io, Socket};
pub use self::tls::Tls;
use crate::clients::Peer;

const CONNECTIONS_MAX: usize = 50_000;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// With no descriptors left the listener stays readable, so trying again at once would spin.
const ACCEPT_ERROR_PAUSE: Duration = Duration::from_millis(250);
const TLS_HANDSHAKE: u8 = 0x16;

/// Connections are kept only while the node is ready, since no status makes an SDK try another address. The port
/// closes when clients are told to leave, or they would come straight back.
pub(crate) fn accept(
    port: TcpListener,
    tls: Tls,
    broker: Arc<Broker>,
    listener: Arc<Listener>,
) -> impl Stream<Item = Result<Socket, Infallible>> {
    let (sender, sockets) = mpsc::channel(1);
    let farewell = listener.farewell.clone();
    tokio::spawn(farewell.leave.run_until_cancelled_owned(async move {
        let (slots, mut readiness) = (Arc::new(Semaphore::new(CONNECTIONS_MAX)), broker.readiness());
        let mut spell = farewell.close.child_token();
        loop {
            let mut stream = tokio::select! {
                accepted = next(&port) => accepted,
                Ok(()) = readiness.changed() => {
                    std::mem::replace(&mut spell, farewell.close.child_token()).cancel();
                    continue;
                }
            };
            let Some(slot) = slots.clone().try_acquire_owned().ok().filter(|_| *readiness.borrow()) else { continue };
            let (tls, sender, spell) = (tls.clone(), sender.clone(), spell.child_token());
            let (broker, listener) = (broker.clone(), listener.clone());
            tokio::spawn(listener.farewell.leave.clone().run_until_cancelled_owned(async move {
                let Some(ends) = Ends::accept(&mut stream, listener.proxy_protocol).await else { return };
                match timeout(HANDSHAKE_TIMEOUT, open(stream, &tls)).await.map_err(io::Error::from).flatten() {
                    Ok(io) => {
                        let peer = Arc::new(Peer::new(broker, listener, ends));
                        _ = sender.send(Socket::new(io, peer, spell, slot)).await;
                    }
                    Err(cause) => tracing::debug!(peer = %ends.peer, %cause, "a gRPC client's handshake has failed"),
                }
            }));
        }
    }));
    ReceiverStream::new(sockets).map(Ok)
}

async fn next(port: &TcpListener) -> TcpStream {
    loop {
        match port.accept().await {
            Ok((stream, _)) => return stream,
            Err(cause) => tracing::warn!(%cause, "cannot accept connections; if files ran out, raise `ulimit -n`"),
        }
        sleep(ACCEPT_ERROR_PAUSE).await;
    }
}

/// The Java and Go SDKs default to TLS and the others to plaintext, so the first byte decides.
async fn open(stream: TcpStream, tls: &Tls) -> io::Result<Io> {
    stream.set_nodelay(true)?;
    let mut first = [0];
    stream.peek(&mut first).await?;
    Ok(match first {
        [TLS_HANDSHAKE] => Either::Right(Box::new(tls.accept(stream).await?)),
        _ => Either::Left(stream),
    })
}
