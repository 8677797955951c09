//! Which requests are let in, which wait, and which are refused.

use std::task::{Context, Poll};
use std::time::Duration;

use ferrymq_model::budget::{Budget, STALL_LOOK_INTERVAL, STALL_MAX, Share, look_interval};
use ferrymq_net::flow::ReadTurn;
use ferrymq_net::tls::Stream;
use tokio::time::Instant;

use super::CloseReason;
use super::dispatch::{Cost, Dispatcher};
use super::inbox::{Inbox, Read};
use super::pressure::Pressure;
use crate::{DecodeError, Frame, response};

/// A frame that is too large is answered and passed over. One that claims more than this is taken for noise.
const SKIPPED_BYTES_MAX: u64 = 256 << 20;

pub enum Next {
    Response(Frame),
    Request(Frame, Cost),
    /// A request has been answered without its handler.
    Refused,
    Nothing,
}

pub struct Intake {
    inbox: Inbox,
    budget: Budget,
    pressure: Pressure,
    turn: ReadTurn,
    /// Whether it is waiting at the turnstile.
    is_queued: bool,
    /// Whether the last read has only added to a frame that has its room.
    is_mid_frame: bool,
    /// A request that has to wait for room. Nothing is read meanwhile.
    waiting: Option<Frame>,
    /// Whether the last try at a request or a read found no memory.
    is_short: bool,
    /// Since when an incomplete frame has held memory, with the peer to blame.
    holding_since: Option<Instant>,
}

impl Intake {
    pub fn new(share: Share, held_max: usize, patience: Duration, turn: ReadTurn, now: Instant) -> Self {
        let (budget, pressure) = (share.budget().clone(), Pressure::new(patience));
        let inbox = Inbox::new(share, held_max, now);
        let (is_queued, is_mid_frame, is_short) = Default::default();
        Self { inbox, budget, pressure, turn, is_queued, is_mid_frame, waiting: None, is_short, holding_since: None }
    }

    pub fn is_empty(&self) -> bool {
        self.inbox.is_empty()
    }

    pub fn is_pressed(&self) -> bool {
        self.is_short || self.budget.is_tight()
    }

    pub fn has_waiting(&self) -> bool {
        self.waiting.is_some()
    }

    /// Whether anything may be taken in now. A frame that has its room is finished first, so that it gives that back.
    pub fn has_turn(&mut self, context: &mut Context<'_>) -> bool {
        self.is_queued = !self.is_mid_frame && self.turn.poll_turn(context).is_pending();
        !self.is_queued
    }

    pub fn note_burst(&mut self) {
        if self.budget.is_tight() {
            self.turn.hold_back();
        }
    }

    pub fn next(&mut self, dispatcher: &mut Dispatcher, now: Instant) -> Result<Next, DecodeError> {
        let request = match self.next_left() {
            Ok(Some(frame)) if frame.flags.is_response() => return Ok(Next::Response(frame)),
            Ok(Some(request)) => request,
            Ok(None) => return Ok(Next::Nothing),
            Err(DecodeError::TooLarge { bytes: ..=SKIPPED_BYTES_MAX }) if self.inbox.awaits_head() => {
                return Ok(Next::Nothing);
            }
            Err(cause @ DecodeError::TooLarge { bytes: ..=SKIPPED_BYTES_MAX }) => {
                let request = self.inbox.head().ok_or_else(|| cause.clone())?;
                self.inbox.skip_frame();
                dispatcher.refuse(&request, Some(response::MESSAGE_ILLEGAL), cause, now);
                return Ok(Next::Refused);
            }
            Err(cause) => return Err(cause),
        };
        let cost = dispatcher.cost(&request, self.inbox.charge());
        // It is in memory already, so one at a time always gets through, as does one that adds little to its buffer.
        let is_cheap = cost.bytes <= request.body.len() / 16;
        self.is_short = !is_cheap && dispatcher.is_holding() && !self.inbox.has_room(cost.bytes);
        if self.is_short {
            self.turn.hold_back();
        }
        if self.is_short && self.sheds(&request, dispatcher, now) {
            return Ok(Next::Refused);
        }
        if self.is_short || dispatcher.must_wait(&request) {
            self.waiting = Some(request);
            return Ok(Next::Nothing);
        }
        Ok(Next::Request(request, cost))
    }

    /// The next frame, room or not.
    pub fn next_left(&mut self) -> Result<Option<Frame>, DecodeError> {
        let frame = self.waiting.take().map_or_else(|| self.inbox.next_frame(), |request| Ok(Some(request)))?;
        Ok(frame.inspect(|_| self.excuse()))
    }

    /// Makes one read call, and says whether that has brought anything about.
    pub fn read(
        &mut self,
        context: &mut Context<'_>,
        stream: &mut Stream,
        dispatcher: &mut Dispatcher,
        now: Instant,
    ) -> Result<bool, CloseReason> {
        let read = self.inbox.poll_read(context, stream, now);
        self.is_short = matches!(read, Poll::Ready(Ok(Read::NoRoom)));
        self.holding_since = (self.inbox.is_holding() && !self.is_short).then(|| self.holding_since.unwrap_or(now));
        self.is_mid_frame = self.holding_since.is_some();
        match read {
            Poll::Pending => {
                self.pressure.relieve(now);
                Ok(false)
            }
            Poll::Ready(Ok(Read::Bytes)) => Ok(true),
            Poll::Ready(Ok(Read::NoRoom)) => {
                self.turn.hold_back();
                let Some(request) = self.inbox.head() else { return Ok(false) };
                if !dispatcher.may_shed(&request) {
                    self.pressure.hold(now);
                    return Ok(!dispatcher.is_holding() && self.inbox.overdraw());
                }
                let is_refused = self.sheds(&request, dispatcher, now);
                if is_refused {
                    self.inbox.skip_frame();
                }
                Ok(is_refused)
            }
            Poll::Ready(Err(cause)) if stream.is_encrypted() && cause.kind() == std::io::ErrorKind::InvalidData => {
                Err(CloseReason::Tls(cause.to_string()))
            }
            Poll::Ready(Ok(Read::End) | Err(_)) => Err(CloseReason::PeerClosed),
        }
    }

    fn sheds(&mut self, request: &Frame, dispatcher: &mut Dispatcher, now: Instant) -> bool {
        let is_refused = dispatcher.may_shed(request) && self.pressure.refuses(now);
        if is_refused {
            self.is_short = false;
            self.budget.note_refusal();
            dispatcher.refuse(request, None, self.budget.busy(), now);
        }
        is_refused
    }

    /// This side has not read, so the peer is not to blame for an incomplete frame.
    pub fn excuse(&mut self) {
        (self.holding_since, self.is_mid_frame) = (None, false);
    }

    /// Says when to look again, at a sender that waits for room or one that is slow with a large frame.
    pub fn watch(&self, dispatcher: &Dispatcher, now: Instant) -> Result<Option<Instant>, CloseReason> {
        if self.is_queued {
            return Ok(None);
        } else if self.is_short {
            // Memory that others give back wakes nobody.
            let look_at = (!dispatcher.is_holding()).then(|| now + look_interval(self.pressure.held_for(now)));
            return Ok(look_at.into_iter().chain(self.pressure.patience_ends().filter(|&at| at > now)).min());
        }
        let Some(since) = self.holding_since else { return Ok(None) };
        if self.budget.evicts(now - since) {
            self.budget.note_refusal();
            return Err(CloseReason::Stalled);
        }
        Ok(Some((since + STALL_MAX).max(now + STALL_LOOK_INTERVAL)))
    }

    pub fn append(&mut self, bytes: &[u8]) {
        self.inbox.append(bytes);
    }

    /// For a connection that reads no more.
    pub fn clear(&mut self) {
        self.inbox.clear();
    }

    pub fn shrink(&mut self) {
        if self.waiting.is_none() {
            self.inbox.shrink();
        }
    }
}
