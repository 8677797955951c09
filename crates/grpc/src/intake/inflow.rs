//! When a connection's calls get room, and when its socket is read.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll};
use std::time::Duration;

use ferrymq_model::budget::{Charge, Share, look_interval};
use ferrymq_net::flow::{Flow, ReadTurn};
use futures::task::AtomicWaker;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::api::Code;
use crate::failure::{Failure, Result};

const WAITING_COST: usize = 4 << 10;

pub(crate) fn busy(share: &Share) -> Failure {
    share.budget().note_refusal();
    Failure::new(Code::TooManyRequests, share.budget().busy())
}

/// What the calls of one connection hold, and wait for.
pub(crate) struct Inflow {
    pub share: Share,
    pub patience: Duration,
    /// Calls without room.
    waiting: AtomicUsize,
    /// Calls that have room for a message which is still arriving.
    arriving: AtomicUsize,
    /// For the calls that wait, and for what has been read meanwhile and so may lie in HTTP/2's buffers.
    unclaimed: Mutex<Charge>,
    reader: AtomicWaker,
    turn: Mutex<ReadTurn>,
}

impl Inflow {
    pub fn new(flow: &Flow) -> Self {
        let (share, (waiting, arriving, reader)) = (flow.requests.share(), Default::default());
        share.set_untrusted(true);
        let (unclaimed, turn) = (Mutex::new(share.take(0)), Mutex::new(flow.read_queue.turn()));
        Self { unclaimed, share, patience: flow.patience, waiting, arriving, reader, turn }
    }

    /// The socket is left unread while calls wait for room, unless another call needs what comes next.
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

    /// While this is kept, a call needs what comes next.
    pub(super) fn await_arrival(&self) -> Counted<'_> {
        Counted::new(self, &self.arriving)
    }

    pub fn note_read(&self, len: usize) {
        let mut unclaimed = self.unclaimed.lock();
        if self.waiting.load(Ordering::SeqCst) > 0 {
            let len = unclaimed.amount() + len;
            unclaimed.resize(len);
        }
    }

    pub(super) async fn claim(&self, len: usize, deadline: Instant) -> Result<Charge> {
        if let Some(charge) = self.share.try_take(len) {
            return Ok(charge);
        }
        self.turn.lock().hold_back();
        let (_waiting, start) = (Counted::new(self, &self.waiting), Instant::now());
        self.note_read(WAITING_COST);
        // What waiting calls hold is bounded only by this. They leave some for those that are let in.
        let budget = self.share.budget();
        while Instant::now() < deadline && self.unclaimed.lock().amount() + budget.limit() / 8 <= budget.free() {
            sleep(look_interval(start.elapsed())).await;
            if let Some(charge) = self.share.try_take(len) {
                return Ok(charge);
            }
        }
        Err(busy(&self.share))
    }
}

pub(super) struct Counted<'a>(&'a Inflow, &'a AtomicUsize);

impl<'a> Counted<'a> {
    fn new(inflow: &'a Inflow, count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Ordering::SeqCst);
        inflow.reader.wake();
        Self(inflow, count)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        let Self(inflow, count) = *self;
        count.fetch_sub(1, Ordering::SeqCst);
        let mut unclaimed = inflow.unclaimed.lock();
        if inflow.waiting.load(Ordering::SeqCst) == 0 {
            unclaimed.resize(0);
        }
        inflow.reader.wake();
    }
}
