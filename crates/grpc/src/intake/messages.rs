//! A call's body, handed on in whole messages that have been given room.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use ferrymq_model::budget::{Charge, STALL_LOOK_INTERVAL};
use ferrymq_model::limits::{self, BODY_LEN_MAX};
use futures::{FutureExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};
use tonic::Status;
use tonic::body::Body;

use super::{CALL_COST, busy};
use crate::api::Code;
use crate::clients::Peer;
use crate::failure::{Failure, Result};

/// Far enough above the limit on a body that one which is too large gets its own status.
pub(crate) const SEND_LEN_MAX: usize = 4 * BODY_LEN_MAX;
const OTHER_LEN_MAX: usize = 1 << 20;
/// A flag and a length.
const PREFIX_LEN: usize = 5;
/// For a call to bring its message, however much memory is free.
const ARRIVAL_MAX: Duration = Duration::from_secs(60);

/// The memory of one call.
#[derive(Default)]
pub(super) struct Held {
    call: Option<Charge>,
    last_message: Option<Charge>,
}

/// Why a send's message was left unread. The SDKs pause and try again only after a status inside the response.
#[derive(Clone, Default)]
pub(crate) struct Refusal(Arc<OnceLock<Failure>>);

impl Refusal {
    pub fn get(&self) -> Option<Failure> {
        self.0.get().cloned()
    }
}

/// The body of one call.
pub(super) struct Messages {
    pub body: Body,
    pub peer: Arc<Peer>,
    /// Taken from the body, and not yet passed on.
    pub rest: Bytes,
    /// Set for a send.
    pub refusal: Option<Refusal>,
    pub held: Arc<Mutex<Held>>,
    /// Such a call is bounded by their number, and holds memory only until its message has been taken.
    pub stays_long: bool,
    /// Until the first message: when the call came, and whether it was given room.
    pub admission: Option<(Instant, Result<Charge>)>,
}

enum Stop {
    Refused(Failure),
    Broken(Status),
}

impl From<Failure> for Stop {
    fn from(failure: Failure) -> Self {
        Self::Refused(failure)
    }
}

impl Messages {
    async fn next(&mut self) -> std::result::Result<Option<Bytes>, Stop> {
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
        let (len, len_max) = ((&self.rest[1..]).get_u32() as usize, self.len_max());
        let too_large = |cause| Failure::new(Code::PayloadTooLarge, cause);
        limits::check("the request's length in bytes", len, len_max).map_err(too_large)?;
        // Whoever has room for a call has it for a small message.
        let charge = match len <= CALL_COST {
            true => inflow.share.take(len),
            false => inflow.claim(len, start.unwrap_or_else(Instant::now) + inflow.patience).await?,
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

    fn len_max(&self) -> usize {
        if self.refusal.is_some() { SEND_LEN_MAX } else { OTHER_LEN_MAX }
    }

    /// Makes `rest` that long, unless the body ends first. `is_holding` says whether room is held for it meanwhile.
    async fn fill(&mut self, len: usize, is_holding: bool) -> std::result::Result<bool, Stop> {
        let (peer, mut gathered, start) = (self.peer.clone(), BytesMut::new(), Instant::now());
        let (inflow, mut _arriving) = (&peer.inflow, None);
        while gathered.len() + self.rest.len() < len {
            gathered.extend_from_slice(&std::mem::take(&mut self.rest));
            let frame = match self.body.frame().now_or_never() {
                Some(frame) => frame,
                None if !is_holding => self.body.frame().await,
                None => {
                    _arriving.get_or_insert_with(|| inflow.await_arrival());
                    let frame = timeout(STALL_LOOK_INTERVAL, self.body.frame()).await;
                    if inflow.share.budget().evicts(start.elapsed()) || start.elapsed() >= ARRIVAL_MAX {
                        return Err(busy(&inflow.share).into());
                    }
                    let Ok(frame) = frame else { continue };
                    frame
                }
            };
            let Some(frame) = frame.transpose().map_err(Stop::Broken)? else { return Ok(false) };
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
                    _ = refusal.0.set(failure);
                    Some((Ok(Frame::data(Bytes::from_static(&[0; PREFIX_LEN]))), None))
                }
                (Err(Stop::Refused(failure)), None) => Some((Err(Status::resource_exhausted(failure.message)), None)),
                (Err(Stop::Broken(status)), _) => Some((Err(status), None)),
            }
        });
        Body::new(StreamBody::new(futures::StreamExt::fuse(messages)))
    }
}
