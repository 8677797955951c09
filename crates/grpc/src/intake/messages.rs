//! Cuts a call's body into gRPC messages, and hands each on only once it has been given room and has arrived whole.

use std::pin::pin;
use std::sync::{Arc, OnceLock};

use bytes::{Buf, Bytes, BytesMut};
use ferrymq_model::budget::Charge;
use ferrymq_model::limits::{self, BODY_LEN_MAX};
use ferrymq_net::flow::Busy;
use futures::{FutureExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use parking_lot::Mutex;
use tokio::time::Instant;
use tonic::Status;
use tonic::body::Body;

use super::CALL_COST;
use crate::api::Code;
use crate::clients::Peer;
use crate::failure::Failure;

/// The longest send. It is far enough above the limit on a body that a body which is too large gets its own status.
pub(crate) const SEND_LEN_MAX: usize = 4 * BODY_LEN_MAX;
const OTHER_LEN_MAX: usize = 1 << 20;
/// A message's prefix is a flag and a length.
const PREFIX_LEN: usize = 5;

/// The memory that one call holds.
#[derive(Default)]
pub(super) struct Held {
    call: Option<Charge>,
    last_message: Option<Charge>,
}

/// Why a send's message was left unread. The SDKs pause and try again only after a status inside the response.
pub(crate) type Refusal = Arc<OnceLock<Failure>>;

/// The body of one call.
pub(super) struct Messages {
    pub body: Body,
    pub peer: Arc<Peer>,
    /// The bytes that were taken from the body and not yet passed on.
    pub rest: Bytes,
    /// This is set if the call is a send.
    pub refusal: Option<Refusal>,
    pub held: Arc<Mutex<Held>>,
    /// Whether this is a poll or a stream. Their number is bounded, and they hold memory only until a message is taken.
    pub stays_long: bool,
    /// When the call came, and whether it was given room. The first message takes this.
    pub admission: Option<(Instant, Result<Charge, Busy>)>,
}

enum Stop {
    Refused(Failure),
    Broken(Status),
}

impl<T: Into<Failure>> From<T> for Stop {
    fn from(cause: T) -> Self {
        Self::Refused(cause.into())
    }
}

impl Messages {
    async fn next(&mut self) -> Result<Option<Bytes>, Stop> {
        let (peer, start) = (self.peer.clone(), self.admission.as_ref().map(|(start, _)| *start));
        let inflow = &peer.inflow;
        if let Some((_, charge)) = self.admission.take() {
            self.held.lock().call = Some(charge?);
        } else if self.stays_long {
            *self.held.lock() = Held::default();
        }
        if !self.fill(PREFIX_LEN, start.is_some()).await? {
            return Ok(None);
        }
        let len = (&self.rest[1..]).get_u32() as usize;
        let len_max = if self.refusal.is_some() { SEND_LEN_MAX } else { OTHER_LEN_MAX };
        let too_large = |cause| Failure::new(Code::PayloadTooLarge, cause);
        limits::check("the request's length in bytes", len, len_max).map_err(too_large)?;
        // A call that was given room does not wait again for a small message.
        let charge = match len <= CALL_COST {
            true => inflow.share.take(len),
            false => inflow.reserve(len, start.unwrap_or_else(Instant::now)).await?,
        };
        self.held.lock().last_message = Some(charge);
        if !self.fill(PREFIX_LEN + len, true).await? {
            return Err(Stop::Broken(Status::internal("the request is cut short")));
        }
        let message = self.rest.split_to(PREFIX_LEN + len);
        if self.refusal.is_some() {
            super::shape::check_send(&message[PREFIX_LEN..]).map_err(too_large)?;
        }
        Ok(Some(message))
    }

    /// Makes `rest` that long, unless the body ends first. `is_holding` says whether room is held for it meanwhile.
    async fn fill(&mut self, len: usize, is_holding: bool) -> Result<bool, Stop> {
        let (peer, mut gathering) = (self.peer.clone(), pin!(self.gather(len)));
        let gathered = match (&mut gathering).now_or_never() {
            Some(gathered) => gathered,
            None if is_holding => peer.inflow.await_arrival(gathering).await?,
            None => gathering.await,
        };
        gathered.map_err(Stop::Broken)
    }

    async fn gather(&mut self, len: usize) -> Result<bool, Status> {
        let mut gathered = BytesMut::new();
        while gathered.len() + self.rest.len() < len {
            gathered.extend_from_slice(&std::mem::take(&mut self.rest));
            let Some(frame) = self.body.frame().await.transpose()? else { return Ok(false) };
            self.rest = frame.into_data().unwrap_or_default();
        }
        if !gathered.is_empty() {
            gathered.extend_from_slice(&self.rest);
            self.rest = gathered.freeze();
        }
        Ok(true)
    }

    pub fn into_body(self) -> Body {
        let messages = stream::unfold(Some(self), async |messages| {
            let mut messages = messages?;
            match (messages.next().await, &messages.refusal) {
                (Ok(message), _) => Some((Ok(Frame::data(message?)), Some(messages))),
                (Err(Stop::Refused(failure)), Some(refusal)) => {
                    _ = refusal.set(failure);
                    Some((Ok(Frame::data(Bytes::from_static(&[0; PREFIX_LEN]))), None))
                }
                (Err(Stop::Refused(failure)), None) => Some((Err(Status::resource_exhausted(failure.message)), None)),
                (Err(Stop::Broken(status)), _) => Some((Err(status), None)),
            }
        });
        Body::new(StreamBody::new(futures::StreamExt::fuse(messages)))
    }
}
