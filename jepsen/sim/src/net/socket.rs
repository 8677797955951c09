//! One end of a connection.

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use bytes::{Buf, Bytes};
use ferrymq_raft::NodeId;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tonic::transport::server::Connected;

use super::with;
use crate::trace;

/// The bytes of one write. An empty packet ends the stream.
pub(super) type Packet = Bytes;

/// HTTP/2's flow control bounds both queues.
#[derive(Default)]
pub(super) struct End {
    pub node: NodeId,
    pub peer: NodeId,
    /// The packets that are on their way, with the time at which each arrives.
    pub outgoing: VecDeque<(u64, Packet)>,
    pub is_closed: bool,
    incoming: VecDeque<Packet>,
    is_reset: bool,
    reader: Option<Waker>,
}

impl End {
    pub fn new(node: NodeId, peer: NodeId) -> Self {
        Self { node, peer, ..Self::default() }
    }

    pub fn send(&mut self, due: u64, packet: Packet) -> bool {
        if !self.is_reset {
            self.outgoing.push_back((due, packet));
        }
        !self.is_reset
    }

    pub fn receive(&mut self, packet: Packet) {
        self.incoming.push_back(packet);
        self.reader.take().into_iter().for_each(Waker::wake);
    }

    pub fn reset(&mut self) {
        self.is_reset = true;
        self.outgoing.clear();
        self.reader.take().into_iter().for_each(Waker::wake);
    }

    fn read(&mut self, context: &Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let Some(packet) = self.incoming.front_mut() else {
            self.reader = Some(context.waker().clone());
            return if self.is_reset { Poll::Ready(Err(ErrorKind::ConnectionReset.into())) } else { Poll::Pending };
        };
        let len = packet.len().min(buffer.remaining());
        buffer.put_slice(&packet[..len]);
        packet.advance(len);
        if len > 0 && packet.is_empty() {
            self.incoming.pop_front();
        }
        Poll::Ready(Ok(()))
    }
}

pub struct Socket(pub(super) u64);

impl AsyncRead for Socket {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        with(|net| net.ends.get_mut(&self.0).ok_or(ErrorKind::NotConnected)?.read(context, buffer))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, _: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        trace::absorb(bytes);
        let is_sent = bytes.is_empty() || with(|net| net.send(self.0, Bytes::copy_from_slice(bytes)));
        Poll::Ready(if is_sent { Ok(bytes.len()) } else { Err(ErrorKind::BrokenPipe.into()) })
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        with(|net| net.send(self.0, Packet::new()));
        Poll::Ready(Ok(()))
    }
}

impl Connected for Socket {
    type ConnectInfo = ();

    fn connect_info(&self) {}
}

impl Drop for Socket {
    fn drop(&mut self) {
        with(|net| {
            net.send(self.0, Packet::new());
            net.ends.get_mut(&self.0).into_iter().for_each(|end| end.is_closed = true);
        });
    }
}
