//! Finds out who is calling, from a signature or from HTTP Basic. Only the health routes are served without this.
//!
//! A signed body is read only after the signature over its digest has been checked, so a stranger cannot make the node
//! hold one.

use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ferrymq_access::{Caller, Credentials, Denied, Guard, Origin};
use ferrymq_model::Excerpt;
use ferrymq_model::signature::{Authorization, Secret};

use super::challenges::Challenges;
use super::signature::{BODY_LEN_MAX, CHALLENGE_HEADER, Claim, digest_of};
use super::{browsers, json};
use crate::error::status_of;

const NO_CHALLENGE: &str = "the signature has no current challenge of this node; sign the call again with the one in \
                            x-ferrymq-challenge, and let no proxy spread the calls of one connection over several nodes";
const SDK_FORM: &str = "a signature of the SDKs' form is good for any call, so this port takes none; use the `ferrymq` of \
                        this node's release, or HTTP Basic inside TLS";

pub struct Authenticator {
    guard: Arc<Guard>,
    challenges: Challenges,
}

/// Puts the [`Caller`] among the request's extensions.
pub async fn authenticate(State(state): State<Arc<Authenticator>>, mut request: Request, next: Next) -> Response {
    let authorization = request.headers().get(AUTHORIZATION).cloned();
    let authorization = authorization.as_ref().and_then(|value| value.to_str().ok()).unwrap_or_default();
    // While there are no users, signatures are ignored.
    let caller = match Claim::parse(authorization).filter(|_| state.guard.has_users()) {
        None => state.unsigned_caller(authorization, &request),
        Some((claim, signature)) => match state.challenges.current(claim.challenge) {
            Some(issued) => state.signed_caller(claim, signature, issued, &mut request).await,
            // Every command begins by fetching a challenge this way, so the audit log does not record it.
            None => {
                let refusal = refusal_of(&request, Denied::Unauthenticated(NO_CHALLENGE.to_owned()));
                return ([(CHALLENGE_HEADER, state.challenges.issue())], refusal).into_response();
            }
        },
    };
    match caller {
        Ok(caller) => {
            request.extensions_mut().insert(caller);
            next.run(request).await
        }
        Err(denied) => browsers::move_to_tls(&request).unwrap_or_else(|| refusal_of(&request, denied)),
    }
}

impl Authenticator {
    pub fn new(guard: Arc<Guard>) -> Arc<Self> {
        Arc::new(Self { guard, challenges: Challenges::default() })
    }

    /// The caller of a request that has no signature which could be checked.
    fn unsigned_caller(&self, authorization: &str, request: &Request) -> Result<Caller, Denied> {
        let (origin, path) = (origin(request), Excerpt::from(request.uri().path()));
        // Browsers and Prometheus cannot sign.
        if let Some((access_key, given)) = basic(authorization) {
            let credentials = Credentials { access_key: &access_key, proves: &|secret| secret.is(&given) };
            return self.guard.authenticate(origin, Some(credentials), path);
        }
        let of_sdk = Authorization::parse(authorization).map(|given| given.access_key);
        let access_key = of_sdk.or_else(|| Claim::parse(authorization).map(|(claim, _)| claim.access_key));
        let credentials = access_key.map(|access_key| Credentials { access_key, proves: &|_| false });
        let caller = self.guard.authenticate(origin, credentials, path);
        caller.map_err(|denied| if of_sdk.is_some() { Denied::Unauthenticated(SDK_FORM.to_owned()) } else { denied })
    }

    async fn signed_caller(
        &self,
        claim: Claim<'_>,
        signature: &str,
        issued: u64,
        request: &mut Request,
    ) -> Result<Caller, Denied> {
        let (origin, path) = (origin(request), Excerpt::from(request.uri().path()));
        let caller = {
            let proves = |secret: &Secret| claim.is_signed(secret, request.method(), request.uri().path(), signature);
            let credentials = Credentials { access_key: claim.access_key, proves: &proves };
            self.guard.authenticate(origin, Some(credentials), &path)?
        };
        if !self.challenges.spend(issued, signature) {
            return self.guard.refuse(&caller, path, "this signature was used before; sign each call anew".to_owned());
        }
        let body = to_bytes(std::mem::take(request.body_mut()), BODY_LEN_MAX).await;
        let Some(body) = body.ok().filter(|body| digest_of(body) == claim.digest) else {
            let cause = format!("the body is not the one that was signed, or has over {BODY_LEN_MAX} bytes");
            return self.guard.refuse(&caller, path, cause);
        };
        *request.body_mut() = Body::from(body);
        Ok(caller)
    }
}

fn origin(request: &Request) -> Origin {
    *request.extensions().get().expect("every socket has its origin")
}

fn basic(authorization: &str) -> Option<(String, String)> {
    let text = String::from_utf8(BASE64_STANDARD.decode(authorization.strip_prefix("Basic ")?).ok()?).ok()?;
    text.split_once(':').map(|(key, secret)| (key.to_owned(), secret.to_owned()))
}

fn refusal_of(request: &Request, denied: Denied) -> Response {
    match request {
        _ if super::is_grpc(request) => status_of(denied).into_http(),
        _ if json::is_json(request) => refusal_as(denied, json::failure),
        _ => refusal(denied),
    }
}

pub fn refusal(denied: Denied) -> Response {
    refusal_as(denied, |code, cause| (code, format!("{cause}\n")).into_response())
}

fn refusal_as(denied: Denied, answer: fn(StatusCode, &str) -> Response) -> Response {
    match denied {
        Denied::Unauthenticated(cause) => {
            ([(WWW_AUTHENTICATE, "Basic realm=\"FerryMQ\"")], answer(StatusCode::UNAUTHORIZED, &cause)).into_response()
        }
        Denied::Forbidden(cause) => answer(StatusCode::FORBIDDEN, &cause),
    }
}
