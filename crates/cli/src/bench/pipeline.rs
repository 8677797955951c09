//! Many remoting calls on one socket, with no future, timer or wake-up for each. The generator shares its cores with
//! the brokers that it measures, so whatever it spends is missing from their figures.

use std::collections::VecDeque;
use std::ops::Range;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};

use bytes::{Buf, BytesMut};
use ferrymq_wire::{CallError, Frame};
use tokio::io::{AsyncReadExt, AsyncWrite};
use tokio::net::TcpStream;
use tokio::time::{Instant, Sleep, sleep_until};

/// The request ids in use. All have ten digits, so that one can be written over another.
pub const OPAQUES: Range<i32> = 1_000_000_000..2_000_000_000;
/// Requests gather up to this length while there are answers to take.
const WRITE_LEN: usize = 64 << 10;
const READ_LEN: usize = 64 << 10;

/// A socket and its unanswered calls. `T` is what the caller remembers of a call.
pub struct Pipeline<T> {
    /// The socket, until the connection is lost.
    stream: Option<TcpStream>,
    output: BytesMut,
    output_len_max: usize,
    input: BytesMut,
    /// The calls and their deadlines, from the oldest unanswered one on. An answered call leaves a `None`.
    calls: VecDeque<Option<(T, Instant)>>,
    /// How many calls came before the first in `calls`.
    settled: usize,
    unanswered: usize,
    timer: Pin<Box<Sleep>>,
}

impl<T> Pipeline<T> {
    /// A peer that leaves more than `output_len_max` bytes unread is given up.
    pub fn new(stream: TcpStream, output_len_max: usize) -> Self {
        let (output, input, calls) = Default::default();
        let timer = Box::pin(sleep_until(Instant::now()));
        Self { stream: Some(stream), output, output_len_max, input, calls, settled: 0, unanswered: 0, timer }
    }

    pub fn is_open(&mut self) -> bool {
        self.stream.take_if(|_| self.output.len() >= self.output_len_max);
        self.stream.is_some()
    }

    pub fn unanswered(&self) -> usize {
        self.unanswered
    }

    /// `write` appends the request with the given opaque. Deadlines must come in order.
    pub fn start(&mut self, call: T, deadline: Instant, write: impl FnOnce(i32, &mut BytesMut)) {
        write(OPAQUES.start + ((self.settled + self.calls.len()) % OPAQUES.len()) as i32, &mut self.output);
        self.calls.push_back(Some((call, deadline)));
        self.unanswered += 1;
    }

    /// Returns the next call that has an outcome. Nothing is written unless this is polled.
    pub fn poll_answer(&mut self, context: &mut Context<'_>) -> Poll<(T, Result<Frame, CallError>)> {
        if self.output.len() >= WRITE_LEN {
            self.write(context);
        }
        loop {
            match Frame::decode(&mut self.input) {
                Ok(Some(frame)) => match self.answered_by(&frame) {
                    Some(call) => return Poll::Ready((call, Ok(frame))),
                    None => continue,
                },
                Ok(None) => self.write(context),
                Err(_) => (self.stream, self.input) = Default::default(),
            }
            let Some(stream) = &mut self.stream else { return self.fail_oldest(CallError::Closed) };
            if self.input.capacity() - self.input.len() < READ_LEN / 2 {
                self.input.reserve(READ_LEN);
            }
            match pin!(stream.read_buf(&mut self.input)).poll(context) {
                Poll::Ready(Ok(0) | Err(_)) => self.stream = None,
                Poll::Ready(Ok(_)) => {}
                Poll::Pending => {
                    ready!(self.poll_deadline(context));
                    return self.fail_oldest(CallError::Timeout);
                }
            }
        }
    }

    fn write(&mut self, context: &mut Context<'_>) {
        while let Some(stream) = self.stream.as_mut().filter(|_| !self.output.is_empty()) {
            match Pin::new(stream).poll_write(context, &self.output) {
                // The next read fails too, after it has taken the last answers.
                Poll::Ready(Ok(0) | Err(_)) => self.output.clear(),
                Poll::Ready(Ok(len)) => self.output.advance(len),
                Poll::Pending => return,
            }
        }
        // This moves back to the start of the buffer, which is still in the processor's cache.
        _ = self.output.try_reclaim(self.output.capacity() + 1);
    }

    /// Takes the call that a frame answers. There is none for a late answer, or for a request of the broker's.
    fn answered_by(&mut self, frame: &Frame) -> Option<T> {
        let opaque = Some(frame.opaque).filter(|opaque| frame.flags.is_response() && OPAQUES.contains(opaque))?;
        let number = (opaque - OPAQUES.start) as usize;
        self.take((number + OPAQUES.len() - self.settled % OPAQUES.len()) % OPAQUES.len())
    }

    fn fail_oldest(&mut self, error: CallError) -> Poll<(T, Result<Frame, CallError>)> {
        self.take(0).map_or(Poll::Pending, |call| Poll::Ready((call, Err(error))))
    }

    fn take(&mut self, index: usize) -> Option<T> {
        let (call, _) = self.calls.get_mut(index)?.take()?;
        self.unanswered -= 1;
        while self.calls.pop_front_if(|call| call.is_none()).is_some() {
            self.settled += 1;
        }
        Some(call)
    }

    /// The timer is moved only when it fires, which is cheaper than following the oldest call.
    fn poll_deadline(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let Some(&Some((_, deadline))) = self.calls.front() else { return Poll::Pending };
        loop {
            ready!(self.timer.as_mut().poll(context));
            if self.timer.deadline() >= deadline {
                return Poll::Ready(());
            }
            self.timer.as_mut().reset(deadline);
        }
    }
}
