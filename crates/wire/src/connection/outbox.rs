//! Encoded frames on their way to the socket.
//!
//! Frames leave whole and in the order in which they were queued. A large body is never copied.

use std::collections::VecDeque;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes, BytesMut};
use ferrymq_net::tls::Stream;
use tokio::io::AsyncWrite;

use crate::{Frame, FrameTooLarge};

/// A larger body goes to the kernel from where it lies. A smaller one is cheaper to copy beside its header.
const COPIED_BODY_BYTES_MAX: usize = 8 << 10;
const SLICES_PER_WRITE: usize = 64;

/// Frames that wait for the next batch.
#[derive(Default)]
pub struct Outbox {
    sealed: Vec<Bytes>,
    sealed_bytes: usize,
    tail: BytesMut,
}

impl Outbox {
    pub fn len(&self) -> usize {
        self.sealed_bytes + self.tail.len()
    }

    pub fn push(&mut self, frame: &Frame) -> Result<(), FrameTooLarge> {
        if frame.body.len() <= COPIED_BODY_BYTES_MAX {
            return frame.encode(&mut self.tail);
        }
        frame.encode_head(&mut self.tail)?;
        self.sealed_bytes += self.tail.len() + frame.body.len();
        self.sealed.extend([self.tail.split().freeze(), frame.body.clone()]);
        Ok(())
    }

    pub fn shrink(&mut self) {
        if self.len() == 0 {
            *self = Self::default();
        }
    }
}

/// The frames being written.
#[derive(Default)]
pub struct Batch {
    chunks: VecDeque<Bytes>,
    bytes: usize,
}

impl Batch {
    pub fn len(&self) -> usize {
        self.bytes
    }

    pub fn append(&mut self, outbox: &mut Outbox) {
        self.bytes += outbox.len();
        self.chunks.extend(outbox.sealed.drain(..));
        outbox.sealed_bytes = 0;
        if !outbox.tail.is_empty() {
            self.chunks.push_back(outbox.tail.split().freeze());
        }
    }

    /// Makes one write call. The batch must not be empty.
    pub fn poll_write(&mut self, context: &mut Context<'_>, stream: &mut Stream) -> Poll<io::Result<()>> {
        let mut slices = [IoSlice::new(&[]); SLICES_PER_WRITE];
        let count = self.chunks.len().min(SLICES_PER_WRITE);
        for (slice, chunk) in slices.iter_mut().zip(&self.chunks) {
            *slice = IoSlice::new(chunk);
        }
        let mut written = ready!(Pin::new(stream).poll_write_vectored(context, &slices[..count]))?;
        if written == 0 {
            return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
        }
        self.bytes -= written;
        while let Some(chunk) = self.chunks.pop_front_if(|chunk| chunk.len() <= written) {
            written -= chunk.len();
        }
        if let Some(chunk) = self.chunks.front_mut() {
            chunk.advance(written);
        }
        Poll::Ready(Ok(()))
    }

    pub fn shrink(&mut self) {
        self.chunks.shrink_to_fit();
    }
}
