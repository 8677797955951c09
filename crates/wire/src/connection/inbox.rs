//! The read buffer, and the account of the memory that unanswered requests hold.
//!
//! Bodies are slices of the buffer they were read into, and the smallest keeps all of it alive. So buffers are sized
//! by the peer's rate, and a request in flight is charged for its whole buffer.

use std::io;
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::BytesMut;
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;
use tokio::time::Instant;

use crate::codec::announced_bytes;
use crate::{DecodeError, Frame};

const BUFFER_BYTES_MIN: usize = 4 << 10;
const BUFFER_BYTES_MAX: usize = 256 << 10;
/// A buffer that is used up sooner is followed by a larger one, and any other by a smaller one.
const BUFFER_LIFETIME: Duration = Duration::from_millis(100);
/// Headers up to this size are bounded by count alone, so that parked pulls never use up the budget of sends.
const FREE_HEADER_BYTES: usize = 4 << 10;

/// Memory that counts against the connection until this is dropped.
pub struct Charge {
    bytes: usize,
    total: Arc<AtomicUsize>,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.total.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

/// A request's charges, for its read buffer and for an oversized header.
pub type Charges = [Option<Arc<Charge>>; 2];

pub struct Inbox {
    buffer: BytesMut,
    /// The size of the allocation behind `buffer`, including what has been split off.
    allocated_bytes: usize,
    allocated_at: Instant,
    usual_bytes: usize,
    /// Shared by the requests whose bodies lie in the current allocation.
    buffer_charge: Weak<Charge>,
    charged_bytes: Arc<AtomicUsize>,
}

impl Inbox {
    pub fn new(now: Instant) -> Self {
        Self {
            buffer: BytesMut::new(),
            allocated_bytes: 0,
            allocated_at: now,
            usual_bytes: 0,
            buffer_charge: Weak::new(),
            charged_bytes: Arc::default(),
        }
    }

    pub fn charged_bytes(&self) -> usize {
        self.charged_bytes.load(Ordering::Relaxed)
    }

    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty()
    }

    pub fn next_frame(&mut self) -> Result<Option<Frame>, DecodeError> {
        Frame::decode(&mut self.buffer)
    }

    /// Makes one read call; 0 is the end of the stream. Complete frames must have been taken out first.
    pub fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        stream: &mut TcpStream,
        now: Instant,
    ) -> Poll<io::Result<usize>> {
        // Waiting first spares a silent connection its buffer.
        ready!(stream.poll_read_ready(context))?;
        self.make_room(now);
        pin!(stream.read_buf(&mut self.buffer)).poll(context)
    }

    pub fn append(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    /// Charges for a request that was decoded since the last read.
    pub fn charge(&mut self, request: &Frame) -> Charges {
        let buffer = (!request.body.is_empty()).then(|| {
            self.buffer_charge.upgrade().unwrap_or_else(|| {
                let charge = self.new_charge(self.allocated_bytes);
                self.buffer_charge = Arc::downgrade(&charge);
                charge
            })
        });
        let header_bytes = request.fields.memory_bytes() + request.remark.as_ref().map_or(0, String::len);
        [buffer, (header_bytes > FREE_HEADER_BYTES).then(|| self.new_charge(header_bytes))]
    }

    pub fn shrink(&mut self) {
        if self.buffer.is_empty() {
            self.buffer = BytesMut::new();
            self.usual_bytes = 0;
        }
    }

    fn new_charge(&self, bytes: usize) -> Arc<Charge> {
        self.charged_bytes.fetch_add(bytes, Ordering::Relaxed);
        Arc::new(Charge { bytes, total: self.charged_bytes.clone() })
    }

    fn make_room(&mut self, now: Instant) {
        let frame_bytes = announced_bytes(&self.buffer).ok().flatten().unwrap_or(0);
        // `capacity` counts from the start of the incomplete frame. Moving that frame is cheap while it is small.
        if self.buffer.capacity() >= frame_bytes.max(self.usual_bytes / 8).max(self.buffer.len() + 1) {
            return;
        }
        let is_fast = now.duration_since(self.allocated_at) < BUFFER_LIFETIME;
        let usual_bytes = if is_fast { self.usual_bytes * 2 } else { self.usual_bytes / 2 };
        self.usual_bytes = usual_bytes.clamp(BUFFER_BYTES_MIN, BUFFER_BYTES_MAX);
        self.allocated_bytes = self.usual_bytes.max(frame_bytes);
        self.allocated_at = now;
        self.buffer_charge = Weak::new();
        let mut buffer = BytesMut::with_capacity(self.allocated_bytes);
        buffer.extend_from_slice(&self.buffer);
        self.buffer = buffer;
    }
}
