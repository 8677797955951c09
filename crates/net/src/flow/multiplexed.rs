//! Flow control for a connection whose requests interleave, as the calls of HTTP/2 do.
//!
//! Each call runs on its own task, and all share one socket. The socket is left unread while calls wait for room,
//! unless a call that has its room needs more bytes: otherwise neither kind could ever finish.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use ferrymq_model::budget::{Charge, Share};
use futures::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use super::backpressure::Backpressure;
use super::read_queue::ReadTurn;
use super::stall::{STALL_CHECK_INTERVAL, check_stall};
use super::{Busy, Flow};

/// The memory that a call holds while it waits for room.
const WAITING_COST: usize = 4 << 10;
/// How long a call may take to bring its message, however much memory is free.
const ARRIVAL_MAX: Duration = Duration::from_secs(60);

pub struct MultiplexedInflow {
    pub share: Share,
    patience: Duration,
    /// The number of calls without room.
    waiting: AtomicUsize,
    /// The number of calls that have room for a message which is still arriving.
    arriving: AtomicUsize,
    /// Covers the waiting calls, and the bytes that were read meanwhile and so may lie in HTTP/2's buffers.
    unreserved: Mutex<Charge>,
    reader: AtomicWaker,
    turn: Mutex<ReadTurn>,
}

impl MultiplexedInflow {
    pub fn new(flow: &Flow) -> Self {
        let (share, (waiting, arriving, reader)) = (flow.requests.share(), Default::default());
        share.set_untrusted(true);
        let (unreserved, turn) = (Mutex::new(share.take(0)), Mutex::new(flow.read_queue.turn()));
        Self { unreserved, share, patience: flow.patience, waiting, arriving, reader, turn }
    }

    pub fn poll_may_read(&self, context: &mut Context<'_>) -> Poll<()> {
        self.reader.register(context.waker());
        if self.arriving.load(Ordering::SeqCst) > 0 {
            Poll::Ready(())
        } else if self.waiting.load(Ordering::SeqCst) > 0 {
            Poll::Pending
        } else {
            self.turn.lock().poll_turn(context)
        }
    }

    pub fn note_read(&self, len: usize) {
        let mut unreserved = self.unreserved.lock();
        if self.waiting.load(Ordering::SeqCst) > 0 {
            let len = unreserved.amount() + len;
            unreserved.resize(len);
        }
    }

    /// Waits for room for `len` bytes, on behalf of a call that began at `start`.
    pub async fn reserve(&self, len: usize, start: Instant) -> Result<Charge, Busy> {
        if let Some(charge) = self.share.try_take(len) {
            return Ok(charge);
        }
        self.turn.lock().hold_back();
        let (_waiting, mut backpressure) = (Counted::new(self, &self.waiting), Backpressure::new(self.patience));
        backpressure.hold(start);
        self.note_read(WAITING_COST);
        // Nothing else bounds what waiting calls hold. They leave an eighth of the budget to those that are admitted.
        let budget = self.share.budget();
        let may_wait = || self.unreserved.lock().amount() + budget.limit() / 8 <= budget.free();
        while !backpressure.refuses(Instant::now()) && may_wait() {
            sleep_until(backpressure.next_attempt(Instant::now())).await;
            if let Some(charge) = self.share.try_take(len) {
                return Ok(charge);
            }
        }
        Err(Busy::count(budget))
    }

    /// Keeps the socket being read until `arrival`, which gathers a message that has its room, ends or has stalled.
    pub async fn await_arrival<T>(&self, arrival: impl Future<Output = T>) -> Result<T, Busy> {
        let (_arriving, since) = (Counted::new(self, &self.arriving), Instant::now());
        let mut arrival = std::pin::pin!(arrival);
        while since.elapsed() < ARRIVAL_MAX {
            match timeout(STALL_CHECK_INTERVAL, &mut arrival).await {
                Ok(arrived) => return Ok(arrived),
                Err(_) => check_stall(self.share.budget(), since, Instant::now())?,
            };
        }
        Err(Busy::count(self.share.budget()))
    }
}

/// Counts a call as waiting or as arriving until it is dropped, and wakes the socket's reader at each change.
struct Counted<'a>(&'a MultiplexedInflow, &'a AtomicUsize);

impl<'a> Counted<'a> {
    fn new(inflow: &'a MultiplexedInflow, count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Ordering::SeqCst);
        inflow.reader.wake();
        Self(inflow, count)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        let Self(inflow, count) = *self;
        count.fetch_sub(1, Ordering::SeqCst);
        let mut unreserved = inflow.unreserved.lock();
        if inflow.waiting.load(Ordering::SeqCst) == 0 {
            unreserved.resize(0);
        }
        inflow.reader.wake();
    }
}
