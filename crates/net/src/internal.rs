//! The connections of a port that tonic serves to operators or to peers.

use std::convert::Infallible;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::{StreamExt, stream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpListener;
use tokio::time::timeout;
use tonic::transport::server::Connected;

use crate::tls::Stream;
use crate::{AddressPair, Admission, ConnectionPermit};

/// Of each such port, apart from the clients', so that a node which is full can still be seen to.
pub const INTERNAL_CONNECTIONS_MAX: usize = 2048;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);

/// No request of HTTP/1 has more than a small body here, and hyper would gather 400 KB of a head on each connection.
const HTTP1_HEAD_LEN_MAX: usize = 16 << 10;
const HTTP2_START: &[u8] = b"PRI ";

pub struct Socket<Info> {
    stream: Stream,
    info: Info,
    start: Vec<u8>,
    read_since_write: usize,
    _permit: ConnectionPermit,
}

/// `admit` is given the end of each handshake, which is whether it has TLS, and says whether to serve the connection.
pub fn internal_connections<Info: Send>(
    port: impl Into<Arc<TcpListener>>,
    admission: Admission,
    admit: impl Fn(SocketAddr, io::Result<bool>) -> Option<Info> + Send + Sync + 'static,
) -> impl futures::Stream<Item = Result<Socket<Info>, Infallible>> + Send + Unpin {
    let admit = Arc::new(admit);
    let handshakes = stream::unfold((port.into(), admission), move |(port, admission)| {
        let admit = admit.clone();
        async move {
            let (socket, permit) = admission.accept(&port).await;
            let mut stream = admission.open(socket);
            let handshake = async move {
                let address = AddressPair::of(stream.socket()).ok().filter(|_| permit.refusal.is_none())?.peer;
                let ended = timeout(HANDSHAKE_TIMEOUT, stream.handshake()).await.map_err(io::Error::from).flatten();
                let info = admit(address, ended.map(|()| stream.is_encrypted()))?;
                Some(Ok(Socket { stream, info, start: Vec::new(), read_since_write: 0, _permit: permit }))
            };
            Some((handshake, (port, admission)))
        }
    });
    Box::pin(handshakes.buffer_unordered(INTERNAL_CONNECTIONS_MAX).filter_map(std::future::ready))
}

impl<Info: Clone + Send + Sync + 'static> Connected for Socket<Info> {
    type ConnectInfo = Info;

    fn connect_info(&self) -> Info {
        self.info.clone()
    }
}

impl<Info: Unpin> AsyncRead for Socket<Info> {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let before = out.filled().len();
        ready!(Pin::new(&mut self.stream).poll_read(context, out))?;
        let (read, lacking) = (&out.filled()[before..], HTTP2_START.len() - self.start.len());
        self.start.extend(read.iter().take(lacking));
        self.read_since_write += read.len();
        if self.start != HTTP2_START && self.read_since_write > HTTP1_HEAD_LEN_MAX {
            out.set_filled(before);
            return Poll::Ready(Err(io::Error::other("the request's head is too long")));
        }
        Poll::Ready(Ok(()))
    }
}

impl<Info: Unpin> AsyncWrite for Socket<Info> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        self.read_since_write = 0;
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
