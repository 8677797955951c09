//! The connections of the HTTP port and of the peer port, which have no memory budget.
//!
//! Their memory is bounded by a connection limit of their own, and by a limit on the head of an HTTP/1 request.

use std::convert::Infallible;
use std::io::{self, IoSlice};
use std::net::SocketAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tonic::transport::server::Connected;

use crate::{Accepted, Admission};

/// The connection limit of each such port. It is apart from the clients' limit, so that operators and peers can still
/// reach a node that is full.
pub const INTERNAL_CONNECTIONS_MAX: usize = 2048;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(5);
/// No HTTP/1 request has more than a small body here, and hyper would gather 400 KB of a head on each connection.
const HTTP1_HEAD_LEN_MAX: usize = 16 << 10;
const HTTP2_START: &[u8] = b"PRI ";

pub struct Socket<Info> {
    accepted: Accepted,
    info: Info,
    /// The connection's first bytes, which tell HTTP/2 from HTTP/1.
    start: Vec<u8>,
    read_since_write: usize,
}

/// Accepts connections for a tonic server. `admit` is given each handshake's outcome, which is whether the connection
/// has TLS. It returns what requests will find among their extensions, or `None` to close the connection.
pub fn internal_connections<Info: Send + 'static>(
    port: impl Into<Arc<TcpListener>>,
    admission: Admission,
    admit: impl Fn(SocketAddr, io::Result<bool>) -> Option<Info> + Send + Sync + 'static,
) -> impl futures::Stream<Item = Result<Socket<Info>, Infallible>> {
    let admit = Arc::new(admit);
    admission.incoming(port.into(), CancellationToken::new(), move |mut accepted| {
        let admit = admit.clone();
        async move {
            accepted.permit.refusal.is_none().then_some(())?;
            let handshake = accepted.stream.handshake(HANDSHAKE_TIMEOUT).await;
            let info = admit(accepted.addresses.peer, handshake.map(|()| accepted.stream.is_encrypted()))?;
            Some(Socket { accepted, info, start: Vec::new(), read_since_write: 0 })
        }
    })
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
        ready!(Pin::new(&mut self.accepted.stream).poll_read(context, out))?;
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
        Pin::new(&mut self.accepted.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.accepted.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.accepted.stream).poll_shutdown(context)
    }
}
