//! The buffer for encrypted bytes on their way in.
//!
//! A read never goes beyond the head of the next record, and the buffer is freed whenever it empties. So a connection
//! that is held back keeps one record, and the rest waits in the kernel.

use std::io;
use std::task::{Context, Poll, ready};

use rustls_prerelease::TlsInputBuffer;
use tokio::net::TcpStream;

/// A record's head is its type, its version and its length.
const HEAD_LEN: usize = 5;
/// The most that is buffered. It is several records, since one message of the handshake can span them.
const LEN_MAX: usize = 96 << 10;

#[derive(Default)]
pub(super) struct Input {
    bytes: Vec<u8>,
    /// How much of the current record's body has yet to arrive.
    left: usize,
    /// The part of the next record's head that has arrived.
    head: Vec<u8>,
    has_seen_end: bool,
}

impl Input {
    /// Returns how many bytes it has read, which is 0 at the end of the stream.
    pub fn poll_read(&mut self, context: &mut Context<'_>, socket: &TcpStream) -> Poll<io::Result<usize>> {
        let (start, wanted) = (self.bytes.len(), self.left + HEAD_LEN - self.head.len());
        if start + wanted > LEN_MAX {
            return Poll::Ready(Err(io::Error::new(io::ErrorKind::InvalidData, "a message of TLS is too long")));
        }
        let len = loop {
            ready!(socket.poll_read_ready(context))?;
            self.bytes.reserve_exact(wanted);
            self.bytes.resize(start + wanted, 0);
            let read = socket.try_read(&mut self.bytes[start..]);
            self.bytes.truncate(start + *read.as_ref().unwrap_or(&0));
            match read {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {}
                read => break read?,
            }
        };
        let body_len = self.left.min(len);
        self.left -= body_len;
        self.head.extend(&self.bytes[start + body_len..]);
        if let [_, _, _, high, low] = self.head[..] {
            self.left = u16::from_be_bytes([high, low]).into();
            self.head.clear();
        }
        self.has_seen_end |= len == 0;
        Poll::Ready(Ok(len))
    }

    pub fn shrink(&mut self) {
        if self.bytes.len() <= HEAD_LEN {
            self.bytes = self.bytes.clone();
        }
    }
}

impl TlsInputBuffer for Input {
    fn slice_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }

    fn discard(&mut self, len: usize) {
        self.bytes.drain(..len.min(self.bytes.len()));
    }

    fn received_close_notify(&mut self) {}

    fn has_seen_eof(&self) -> bool {
        self.has_seen_end
    }
}
