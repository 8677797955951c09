//! Flow control for a connection whose requests arrive one after another, as remoting's do.
//!
//! The connection's task owns it, so it takes no lock. At most one request is arriving or waiting for room at a time.

use std::task::Context;

use ferrymq_model::budget::Budget;
use tokio::time::Instant;

use super::backpressure::Backpressure;
use super::read_queue::ReadTurn;
use super::stall::check_stall;
use super::{Busy, Flow};

pub struct Inflow {
    budget: Budget,
    pub backpressure: Backpressure,
    turn: ReadTurn,
    /// Whether the connection is waiting in the read queue.
    is_queued: bool,
    /// Whether the last attempt to read, or to admit a request, found no room.
    lacks_room: bool,
    /// Since when an incomplete request has held memory, while the node was waiting for the peer.
    arriving_since: Option<Instant>,
}

impl Inflow {
    pub fn new(flow: &Flow) -> Self {
        let (budget, backpressure) = (flow.requests.clone(), Backpressure::new(flow.patience));
        let (is_queued, lacks_room, arriving_since) = Default::default();
        Self { budget, backpressure, turn: flow.read_queue.turn(), is_queued, lacks_room, arriving_since }
    }

    pub fn is_under_pressure(&self) -> bool {
        self.lacks_room || self.budget.is_tight()
    }

    /// Whether the connection may take in anything now. A request that has its room is finished out of turn, so that
    /// it gives that room back.
    pub fn has_turn(&mut self, context: &mut Context<'_>) -> bool {
        self.is_queued = self.arriving_since.is_none() && self.turn.poll_turn(context).is_pending();
        !self.is_queued
    }

    /// Notes a read that brought many requests. Such a sender takes turns too while memory is tight.
    pub fn note_burst(&mut self) {
        if self.budget.is_tight() {
            self.turn.hold_back();
        }
    }

    pub fn note_room(&mut self, has_room: bool) {
        self.lacks_room = !has_room;
        if self.lacks_room {
            self.turn.hold_back();
        }
    }

    /// Notes after a read whether an incomplete request holds memory.
    pub fn note_arrival(&mut self, holds_memory: bool, now: Instant) {
        self.arriving_since = (holds_memory && !self.lacks_room).then(|| self.arriving_since.unwrap_or(now));
    }

    /// Stops timing the arrival, because the request is complete or because the node has chosen not to read.
    pub fn end_arrival(&mut self) {
        self.arriving_since = None;
    }

    /// Decides on a request that has no room and may be refused. `None` means that it goes on waiting.
    pub fn shed(&mut self, now: Instant) -> Option<Busy> {
        let busy = self.backpressure.refuses(now).then(|| Busy::count(&self.budget));
        self.lacks_room = busy.is_none();
        busy
    }

    /// Returns when to poll the connection again, or fails if it has stalled. `expects_release` says whether one of
    /// its own requests will give memory back, and so wake it anyway.
    pub fn next_check(&self, expects_release: bool, now: Instant) -> Result<Option<Instant>, Busy> {
        match (self.is_queued, self.lacks_room) {
            (true, _) => Ok(None),
            (_, true) if expects_release => Ok(self.backpressure.patience_ends(now)),
            (_, true) => Ok(Some(self.backpressure.next_attempt(now))),
            _ => self.arriving_since.map(|since| check_stall(&self.budget, since, now)).transpose(),
        }
    }
}
