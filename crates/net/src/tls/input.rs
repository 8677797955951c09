//! Encrypted bytes on their way in.
//!
//! A read never goes beyond the head of the next record, and the buffer is given back whenever it empties. So a
//! connection that is held back keeps one record, and the rest waits in the kernel.

use std::io;

use rustls::TlsInputBuffer;

/// A type, a version and a length.
const HEAD_LEN: usize = 5;
/// A message of the handshake can span records.
const LEN_MAX: usize = 96 << 10;

#[derive(Default)]
pub(crate) struct Input {
    bytes: Vec<u8>,
    /// What has yet to arrive of the current record, after its head.
    left: usize,
    /// What has arrived of the next head.
    head: Vec<u8>,
    has_seen_end: bool,
}

impl Input {
    /// Makes one read call; 0 is the end of the stream.
    pub fn read(&mut self, source: &mut dyn io::Read) -> io::Result<usize> {
        let (start, wanted) = (self.bytes.len(), self.left + HEAD_LEN - self.head.len());
        if start + wanted > LEN_MAX {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "a message of TLS is too long"));
        }
        self.bytes.reserve_exact(wanted);
        self.bytes.resize(start + wanted, 0);
        let read = source.read(&mut self.bytes[start..]);
        self.bytes.truncate(start + *read.as_ref().unwrap_or(&0));
        let body_len = self.left.min(self.bytes.len() - start);
        self.left -= body_len;
        self.head.extend(&self.bytes[start + body_len..]);
        if let [_, _, _, high, low] = self.head[..] {
            self.left = u16::from_be_bytes([high, low]).into();
            self.head.clear();
        }
        read.inspect(|&len| self.has_seen_end |= len == 0)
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
