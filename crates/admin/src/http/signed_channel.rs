//! The caller's side of the admin API's signatures.

use std::sync::Arc;
use std::task::{Context, Poll};

use axum::body::to_bytes;
use axum::http::header::AUTHORIZATION;
use axum::http::{Request, Response};
use axum::{BoxError, http};
use ferrymq_model::signature::Secret;
use futures::future::{BoxFuture, poll_fn};
use futures::{FutureExt, TryFutureExt};
use parking_lot::Mutex;
use tonic::body::Body;
use tonic::codegen::Service;
use tonic::transport::Channel;

use super::signature::{CHALLENGE_HEADER, Claim, digest_of};

/// The most tries of one call. The first fetches a challenge, and so does one after the connection has moved to
/// another node.
const TRIES_MAX: usize = 4;

/// Signs each call, if it has an access key and a secret.
#[derive(Clone)]
pub struct SignedChannel {
    channel: Channel,
    credentials: Option<Arc<(String, Secret)>>,
    /// The latest challenge that the node has given.
    challenge: Arc<Mutex<String>>,
}

impl SignedChannel {
    pub fn new(channel: Channel, credentials: Option<(String, Secret)>) -> Self {
        Self { channel, credentials: credentials.map(Arc::new), challenge: Arc::default() }
    }

    async fn send(&mut self, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        poll_fn(|context| self.channel.poll_ready(context)).await?;
        self.channel.call(request).err_into().await
    }

    async fn sign_and_send(mut self, request: Request<Body>) -> Result<Response<Body>, BoxError> {
        let Some(credentials) = self.credentials.clone() else { return self.send(request).await };
        let ((access_key, secret), (head, body)) = (&*credentials, request.into_parts());
        // The body is the command's own, and the node enforces the limits.
        let body = to_bytes(axum::body::Body::new(body), usize::MAX).await?;
        let (digest, mut tries) = (digest_of(&body), 0);
        loop {
            let (challenge, nonce) = (self.challenge.lock().clone(), format!("{:032x}", rand::random::<u128>()));
            let claim = Claim { access_key, challenge: &challenge, nonce: &nonce, digest: &digest };
            let header = http::HeaderValue::try_from(claim.header(secret, &head.method, head.uri.path()));
            let mut request = Request::from_parts(head.clone(), Body::new(axum::body::Body::from(body.clone())));
            request.headers_mut().insert(AUTHORIZATION, header.map_err(|_| "the access key has a control character")?);
            let response = self.send(request).await?;
            tries += 1;
            // A node that gives a challenge has done nothing else, so any call can be made again.
            match response.headers().get(CHALLENGE_HEADER).and_then(|challenge| challenge.to_str().ok()) {
                Some(challenge) if tries < TRIES_MAX => *self.challenge.lock() = challenge.to_owned(),
                None if challenge.is_empty() && lacks_credentials(&response) => {
                    let cause = "the node runs an earlier release, which does not know this one's signatures; name an \
                                 upgraded node with --server, or run the `ferrymq` of that release";
                    return Err(tonic::Status::failed_precondition(cause).into());
                }
                _ => return Ok(response),
            }
        }
    }
}

/// Whether the node has taken a signed call for one without credentials.
fn lacks_credentials<B>(response: &Response<B>) -> bool {
    tonic::Status::from_header_map(response.headers()).is_some_and(|status| {
        status.code() == tonic::Code::Unauthenticated && status.message().contains("requires credentials")
    })
}

impl Service<Request<Body>> for SignedChannel {
    type Response = Response<Body>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    /// Each try waits for the channel by itself.
    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        self.clone().sign_and_send(request).boxed()
    }
}
