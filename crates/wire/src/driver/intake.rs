//! Decides which of a connection's requests are admitted, which wait, and which are refused.
//!
//! The rules are those of [`ferrymq_net::flow`], and this module applies them to frames. Requests keep their order, so
//! nothing is read while one waits. A request is refused only if it can be told so, and its handler then never sees it.

use std::io::ErrorKind;
use std::task::{Context, Poll};

use ferrymq_net::flow::Inflow;
use ferrymq_net::tls::Stream;
use tokio::time::Instant;

use super::dispatch::{Cost, Dispatcher};
use super::inbox::{Inbox, Read};
use crate::{CloseReason, DecodeError, Frame, response};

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
    pub inbox: Inbox,
    pub inflow: Inflow,
    /// A request that is decoded and has to wait for room.
    pub waiting: Option<Frame>,
}

impl Intake {
    pub fn next(&mut self, dispatcher: &mut Dispatcher, now: Instant) -> Result<Next, DecodeError> {
        let request = match self.next_frame() {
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
        // The request is in memory already, so one at a time always passes, as does one that adds little to its buffer.
        let is_cheap = cost.bytes <= request.body.len() / 16;
        let has_room = is_cheap || !dispatcher.is_holding() || self.inbox.has_room(cost.bytes);
        self.inflow.note_room(has_room);
        if !has_room && dispatcher.may_shed(&request) && self.sheds(&request, dispatcher, now) {
            return Ok(Next::Refused);
        }
        if !has_room || dispatcher.must_wait(&request) {
            self.waiting = Some(request);
            return Ok(Next::Nothing);
        }
        Ok(Next::Request(request, cost))
    }

    /// Takes the next frame, whether or not there is room for it.
    pub fn next_frame(&mut self) -> Result<Option<Frame>, DecodeError> {
        let frame = self.waiting.take().map_or_else(|| self.inbox.next_frame(), |request| Ok(Some(request)))?;
        Ok(frame.inspect(|_| self.inflow.end_arrival()))
    }

    /// Makes one read call, and says whether that was progress.
    pub fn read(
        &mut self,
        context: &mut Context<'_>,
        stream: &mut Stream,
        dispatcher: &mut Dispatcher,
        now: Instant,
    ) -> Result<bool, CloseReason> {
        let read = self.inbox.poll_read(context, stream, now);
        self.inflow.note_room(!matches!(read, Poll::Ready(Ok(Read::NoRoom))));
        self.inflow.note_arrival(self.inbox.is_holding(), now);
        match read {
            Poll::Pending => {
                self.inflow.backpressure.relieve(now);
                Ok(false)
            }
            Poll::Ready(Ok(Read::Bytes)) => Ok(true),
            Poll::Ready(Ok(Read::NoRoom)) => {
                let Some(request) = self.inbox.head() else { return Ok(false) };
                if !dispatcher.may_shed(&request) {
                    self.inflow.backpressure.hold(now);
                    return Ok(!dispatcher.is_holding() && self.inbox.overdraw());
                }
                let is_refused = self.sheds(&request, dispatcher, now);
                if is_refused {
                    self.inbox.skip_frame();
                }
                Ok(is_refused)
            }
            Poll::Ready(Err(cause)) if cause.kind() == ErrorKind::InvalidData => {
                Err(CloseReason::Tls(cause.to_string()))
            }
            Poll::Ready(Ok(Read::End) | Err(_)) => Err(CloseReason::PeerClosed),
        }
    }

    /// Answers the request as busy if its sender has waited long enough, and says whether it did.
    fn sheds(&mut self, request: &Frame, dispatcher: &mut Dispatcher, now: Instant) -> bool {
        self.inflow.shed(now).map(|busy| dispatcher.refuse(request, None, busy, now)).is_some()
    }
}
