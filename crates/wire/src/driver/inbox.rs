//! The read buffer, and what it takes from the connection's share of memory.
//!
//! Bodies are slices of the buffer they were read into, and the smallest keeps all of it alive. So buffers are sized
//! by the peer's rate, and one is charged for until its last request is answered.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BytesMut};
use ferrymq_model::budget::{Charge, Share};
use ferrymq_net::tls::Stream;
use tokio::io::AsyncReadExt;
use tokio::time::Instant;

use crate::codec::{announced_bytes, decode_head, header_end};
use crate::{DecodeError, Frame};

/// A buffer of this size is free, so that every connection can always be heard.
const BUFFER_BYTES_MIN: usize = 4 << 10;
const BUFFER_BYTES_MAX: usize = 256 << 10;
/// A buffer that is used up sooner is followed by a larger one, and any other by a smaller one.
const BUFFER_LIFETIME: Duration = Duration::from_millis(100);
/// A slow sender does not keep a large buffer for longer.
const BUFFER_AGE_MAX: Duration = Duration::from_secs(1);
/// A header up to this size is read even without room for its frame, so that the frame can be refused.
const HEAD_BYTES_MAX: usize = 64 << 10;
/// The buffer of a large frame is at most this many times what has arrived of it.
const GROWTH: usize = 4;

pub enum Read {
    Bytes,
    End,
    /// The frame that has begun does not fit into the connection's share.
    NoRoom,
}

pub struct Inbox {
    buffer: BytesMut,
    allocated_at: Instant,
    /// The size of the next buffer, which follows the peer's rate.
    usual_bytes: usize,
    share: Share,
    held_max: usize,
    /// The charge for the current allocation, or for all of the large frame that it is to hold.
    charge: Option<Arc<Charge>>,
    /// How many bytes of a refused frame have yet to arrive.
    skipping: usize,
}

impl Inbox {
    pub fn new(share: Share, held_max: usize, now: Instant) -> Self {
        Self { buffer: BytesMut::new(), allocated_at: now, usual_bytes: 0, share, held_max, charge: None, skipping: 0 }
    }

    pub fn has_room(&self, bytes: usize) -> bool {
        self.share.held() < self.held_max && bytes <= self.share.room()
    }

    pub fn is_empty(&self) -> bool {
        self.buffer.is_empty() && self.skipping == 0
    }

    /// Whether an incomplete frame holds memory.
    pub fn is_holding(&self) -> bool {
        self.charge.is_some() && !self.buffer.is_empty()
    }

    /// The charge for the buffer that holds the bodies of the frames decoded since the last read.
    pub fn charge(&self) -> Option<&Arc<Charge>> {
        self.charge.as_ref()
    }

    pub fn next_frame(&mut self) -> Result<Option<Frame>, DecodeError> {
        if self.skipping > 0 {
            self.skip(self.skipping);
        }
        Frame::decode(&mut self.buffer)
    }

    /// The request that has begun, less its body, if its header is all there.
    pub fn head(&self) -> Option<Frame> {
        let (frame, _) = decode_head(&self.buffer).ok()??;
        (!frame.flags.is_response()).then_some(frame)
    }

    /// Whether the frame that has begun has a header that is incomplete, and short enough to wait for.
    pub fn awaits_head(&self) -> bool {
        header_end(&self.buffer).is_none_or(|end| self.buffer.len() < end && end <= HEAD_BYTES_MAX)
    }

    /// Throws the frame that has begun away, as it arrives.
    pub fn skip_frame(&mut self) {
        let length = self.buffer.first_chunk().map_or(0, |length| u32::from_be_bytes(*length));
        self.skip(length as usize + size_of::<u32>());
    }

    /// Claims the frame that has begun without room for it, and says whether that was granted.
    pub fn overdraw(&mut self) -> bool {
        let charge = announced_bytes(&self.buffer).ok().flatten().and_then(|bytes| self.share.overdraw(bytes));
        charge.map(|charge| self.charge = Some(Arc::new(charge))).is_some()
    }

    fn skip(&mut self, bytes: usize) {
        let present = bytes.min(self.buffer.len());
        self.buffer.advance(present);
        self.skipping = bytes - present;
    }

    /// Makes one read call. Complete frames must have been taken out first.
    pub fn poll_read(
        &mut self,
        context: &mut Context<'_>,
        stream: &mut Stream,
        now: Instant,
    ) -> Poll<io::Result<Read>> {
        if self.buffer.capacity() == 0 {
            (self.buffer, self.charge) = Default::default();
        }
        // Waiting first spares a silent connection its buffer.
        ready!(stream.poll_read_ready(context))?;
        if !self.make_room(now) {
            return Poll::Ready(Ok(Read::NoRoom));
        }
        pin!(stream.read_buf(&mut self.buffer))
            .poll(context)
            .map_ok(|len| if len == 0 { Read::End } else { Read::Bytes })
    }

    pub fn append(&mut self, bytes: &[u8]) {
        self.buffer.extend_from_slice(bytes);
    }

    pub fn shrink(&mut self) {
        if self.buffer.is_empty() {
            self.clear();
        }
    }

    pub fn clear(&mut self) {
        (self.buffer, self.usual_bytes, self.charge) = Default::default();
    }

    /// Sizes the buffer for the next read, and says whether there is room for one.
    fn make_room(&mut self, now: Instant) -> bool {
        let Ok(frame_bytes) = announced_bytes(&self.buffer) else { return self.make_room_for_head(usize::MAX, now) };
        let (frame_bytes, len) = (frame_bytes.unwrap_or(0), self.buffer.len());
        let age = now.duration_since(self.allocated_at);
        // `capacity` counts from the start of the incomplete frame. Moving that frame is cheap while it is small.
        if self.buffer.capacity() >= frame_bytes.max(self.usual_bytes / 8).max(len + 1)
            && (len > 0 || age < BUFFER_AGE_MAX)
        {
            return true;
        }
        let is_claimed =
            self.charge.as_ref().is_some_and(|it| it.amount() == frame_bytes && Arc::strong_count(it) == 1);
        if !is_claimed {
            let usual_bytes = if age < BUFFER_LIFETIME { self.usual_bytes * 2 } else { self.usual_bytes / 2 };
            // The next frame is likely to be as large, and what is read ahead of it is held while it waits for room.
            let usual_bytes_max = if frame_bytes > BUFFER_BYTES_MAX { BUFFER_BYTES_MIN } else { BUFFER_BYTES_MAX };
            self.usual_bytes = usual_bytes.clamp(BUFFER_BYTES_MIN, usual_bytes_max);
            // The requests in it need room too.
            while self.usual_bytes > BUFFER_BYTES_MIN && !self.has_room(2 * self.usual_bytes) {
                self.usual_bytes = (self.usual_bytes / 2).max(BUFFER_BYTES_MIN);
            }
            if frame_bytes > self.usual_bytes && !self.has_room(frame_bytes) {
                return self.make_room_for_head(frame_bytes, now);
            }
            // All of a large frame is claimed at once, or many could each get a part and none finish.
            self.take(self.usual_bytes.max(frame_bytes));
        }
        if frame_bytes <= self.usual_bytes {
            self.allocate(self.usual_bytes, now);
        } else if self.buffer.capacity() == len || !is_claimed {
            self.allocate(frame_bytes.min(self.usual_bytes.max(GROWTH * len)), now);
        }
        true
    }

    /// Makes room for just the header, and says whether more of that is wanted. A buffer that is larger than its
    /// contents is given back, so that a connection which waits holds little.
    fn make_room_for_head(&mut self, frame_bytes: usize, now: Instant) -> bool {
        let head_bytes = header_end(&self.buffer).unwrap_or(BUFFER_BYTES_MIN).min(frame_bytes - 1);
        let head_bytes_max = self.share.budget().free().clamp(BUFFER_BYTES_MIN, HEAD_BYTES_MAX);
        let len = self.buffer.len();
        let is_wanted = len < head_bytes && head_bytes <= head_bytes_max;
        let bytes = if is_wanted { head_bytes.min(BUFFER_BYTES_MIN.max(GROWTH * len)) } else { len };
        if self.buffer.capacity() != bytes {
            self.take(bytes);
            self.allocate(bytes, now);
        }
        is_wanted
    }

    fn take(&mut self, bytes: usize) {
        self.charge = (bytes > BUFFER_BYTES_MIN).then(|| Arc::new(self.share.take(bytes)));
    }

    fn allocate(&mut self, bytes: usize, now: Instant) {
        let mut buffer = BytesMut::with_capacity(bytes);
        buffer.extend_from_slice(&self.buffer);
        (self.buffer, self.allocated_at) = (buffer, now);
    }
}
