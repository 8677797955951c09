//! Holds the calls of a connection to its share of the node's memory.
//!
//! tonic would set aside whatever length a message claims, on every stream at once. So it is handed only messages
//! that have arrived whole, and each of those has been given room first.

mod messages;
mod shape;

use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use ferrymq_model::budget::Charge;
use ferrymq_net::flow::Busy;
use futures::FutureExt;
use futures::future::BoxFuture;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::time::Instant;
use tonic::body::Body;
use tonic::codegen::http::{Request, Response};

use self::messages::Messages;
pub(crate) use self::messages::{Refusal, SEND_LEN_MAX};
pub use self::shape::check_send;
use crate::api::Code;
use crate::clients::Peer;
use crate::failure::Failure;

/// The memory that a call takes beside its headers and its message.
const CALL_COST: usize = 8 << 10;

impl From<Busy> for Failure {
    fn from(busy: Busy) -> Self {
        Self::new(Code::TooManyRequests, busy)
    }
}

/// A part of a response, which counts against the budget until it is written.
struct Unwritten {
    data: Bytes,
    _charge: Charge,
}

impl AsRef<[u8]> for Unwritten {
    fn as_ref(&self) -> &[u8] {
        &self.data
    }
}

/// The layer that charges every call for its headers, its messages and its responses.
#[derive(Clone)]
pub(crate) struct Metered<S>(pub S);

impl<S> tower::Service<Request<Body>> for Metered<S>
where
    S: tower::Service<Request<Body>, Response = Response<Body>, Future: Send + 'static, Error: 'static>
        + Clone
        + Send
        + 'static,
{
    type Response = Response<Body>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Response<Body>, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.0.poll_ready(context)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        let (mut head, body) = request.into_parts();
        let peer = head.extensions.get::<Arc<Peer>>().expect("every socket has its peer").clone();
        let method = head.uri.path().rsplit('/').next().unwrap_or_default();
        let (held, refusal) = (Arc::<Mutex<_>>::default(), (method == "SendMessage").then(Refusal::default));
        let stays_long = ["ReceiveMessage", "PullMessage", "Telemetry"].contains(&method);
        let kept = (!stays_long).then(|| held.clone());
        if let Some(refusal) = refusal.clone() {
            head.extensions.insert(refusal);
        }
        let headers_len: usize = head.headers.iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
        let (fresh, start) = (self.0.clone(), Instant::now());
        let mut service = std::mem::replace(&mut self.0, fresh);
        let metered = async move {
            // This comes before tonic sets anything up, so that a call which waits is small.
            let admission = peer.inflow.reserve(CALL_COST + headers_len, start).await;
            let (responses, admission) = (peer.responses.clone(), Some((start, admission)));
            let messages = Messages { body, peer, rest: Bytes::new(), refusal, held, stays_long, admission };
            let response = Box::pin(service.call(Request::from_parts(head, messages.into_body()))).await?;
            Ok(response.map(|body| {
                Body::new(body.map_frame(move |frame| {
                    let _kept = &kept;
                    frame.map_data(|data| Bytes::from_owner(Unwritten { _charge: responses.take(data.len()), data }))
                }))
            }))
        };
        metered.boxed()
    }
}
