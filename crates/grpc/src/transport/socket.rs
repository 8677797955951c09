//! One connection as the HTTP/2 server sees it: read when flow control allows, and with its authority rewritten.
//!
//! tonic offers no way to close one connection, so this socket fails its I/O once it is aborted. Dropping it ends the
//! sessions of the connection's clients.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use ferrymq_net::ConnectionPermit;
use ferrymq_net::tls::Stream;
use futures::FutureExt;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio_util::sync::{CancellationToken, WaitForCancellationFutureOwned};
use tokio_util::task::task_tracker::TaskTrackerToken;
use tonic::transport::server::Connected;

use super::authority::Rewriter;
use crate::clients::Peer;

pub(crate) struct Socket {
    io: Stream,
    rewriter: Rewriter,
    /// The bytes that are rewritten and not yet read.
    pending: BytesMut,
    peer: Arc<Peer>,
    /// This is cancelled when the node wants the connection closed.
    abort: CancellationToken,
    wake: Pin<Box<WaitForCancellationFutureOwned>>,
    _permit: ConnectionPermit,
    _counted: TaskTrackerToken,
}

impl Socket {
    pub(super) fn new(io: Stream, peer: Arc<Peer>, abort: CancellationToken, permit: ConnectionPermit) -> Self {
        let (rewriter, pending, wake) =
            (Rewriter::default(), BytesMut::new(), Box::pin(abort.clone().cancelled_owned()));
        let _counted = peer.listener.sdk_clients.token();
        Self { io, rewriter, pending, peer, abort, wake, _permit: permit, _counted }
    }

    /// An operation that would wait fails instead once the connection is aborted.
    fn unless_aborted<T>(&mut self, context: &mut Context<'_>, poll: Poll<io::Result<T>>) -> Poll<io::Result<T>> {
        match poll.is_pending() && self.wake.poll_unpin(context).is_ready() {
            true => Poll::Ready(Err(io::ErrorKind::ConnectionAborted.into())),
            false => poll,
        }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        let is_by_node = self.abort.is_cancelled() || self.peer.listener.shutdown.drain.is_cancelled();
        self.peer.close(!is_by_node);
    }
}

impl Connected for Socket {
    type ConnectInfo = Arc<Peer>;

    fn connect_info(&self) -> Arc<Peer> {
        self.peer.clone()
    }
}

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let (this, start) = (self.get_mut(), out.filled().len());
        while this.pending.is_empty() {
            let read = match this.peer.inflow.poll_may_read(context) {
                Poll::Ready(()) => Pin::new(&mut this.io).poll_read(context, out),
                Poll::Pending => Poll::Pending,
            };
            ready!(this.unless_aborted(context, read))?;
            if out.filled().len() == start {
                return Poll::Ready(Ok(()));
            }
            this.rewriter.feed(&out.filled()[start..], &mut this.pending)?;
            this.peer.inflow.note_read(this.pending.len());
            out.set_filled(start);
        }
        let len = this.pending.len().min(out.remaining());
        out.put_slice(&this.pending[..len]);
        this.pending.advance(len);
        // A node may have tens of thousands of quiet connections.
        if this.pending.is_empty() {
            this.pending = BytesMut::new();
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let written = Pin::new(&mut self.io).poll_write(context, bytes);
        self.unless_aborted(context, written)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let flushed = Pin::new(&mut self.io).poll_flush(context);
        self.unless_aborted(context, flushed)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let ended = Pin::new(&mut self.io).poll_shutdown(context);
        self.unless_aborted(context, ended)
    }
}
