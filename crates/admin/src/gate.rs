//! Who is asking. Nothing but the health routes is reached without passing here.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use axum::extract::{Request, State};
use axum::http::StatusCode;
use axum::http::header::{AUTHORIZATION, WWW_AUTHENTICATE};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ferrymq_broker::{Caller, Credentials, Denied, Guard, Origin};
use ferrymq_model::Excerpt;
use ferrymq_model::signature::{Authorization, Secret, TIME_HEADER};

use crate::json;

/// A signature covers only its time, so this is how long one that is overheard can be used.
const AGE_MAX: Duration = Duration::from_mins(15);

/// Puts the [`Caller`] among the request's extensions.
pub(crate) async fn authenticate(State(guard): State<Arc<Guard>>, mut request: Request, next: Next) -> Response {
    match caller(&guard, &request) {
        Ok(caller) => {
            request.extensions_mut().insert(caller);
            next.run(request).await
        }
        Err(denied) if crate::is_grpc(&request) => status_of(denied).into_http(),
        Err(denied) if json::is_json(&request) => refusal_as(denied, json::failure),
        Err(denied) => refusal(denied),
    }
}

fn caller(guard: &Guard, request: &Request) -> Result<Caller, Denied> {
    let origin = *request.extensions().get::<Origin>().expect("every socket has its origin");
    let header = |name: &str| request.headers().get(name).and_then(|value| value.to_str().ok()).unwrap_or_default();
    let (authorization, time, path) =
        (header(AUTHORIZATION.as_str()), header(TIME_HEADER), Excerpt::from(request.uri().path()));
    // Browsers and Prometheus cannot sign.
    if let Some((access_key, given)) = basic(authorization) {
        let credentials = Credentials { access_key: &access_key, proves: &|secret| secret.is(&given) };
        return guard.authenticate(origin, Some(credentials), path);
    }
    let (given, is_recent) = (Authorization::parse(authorization), is_recent(time, SystemTime::now()));
    let proves = |secret: &Secret| is_recent && given.as_ref().is_some_and(|given| given.proves(secret, time));
    let credentials = given.as_ref().map(|given| Credentials { access_key: given.access_key, proves: &proves });
    guard.authenticate(origin, credentials, path).map_err(|denied| match given {
        Some(_) if !is_recent => Denied::Unauthenticated(format!(
            "{TIME_HEADER} is {}, which is not a time in UTC within 15 minutes of this node's; check the clocks",
            Excerpt::from(time)
        )),
        _ => denied,
    })
}

fn basic(authorization: &str) -> Option<(String, String)> {
    let text = String::from_utf8(BASE64_STANDARD.decode(authorization.strip_prefix("Basic ")?).ok()?).ok()?;
    text.split_once(':').map(|(key, secret)| (key.to_owned(), secret.to_owned()))
}

/// Takes RFC 3339, and the SDKs' form without separators.
fn is_recent(time: &str, now: SystemTime) -> bool {
    let spelled = match time.is_ascii() && time.len() == "20270101T000000Z".len() {
        true => format!("{}-{}-{}:{}:{}", &time[..4], &time[4..6], &time[6..11], &time[11..13], &time[13..]),
        false => time.to_owned(),
    };
    let age = |time| now.duration_since(time).unwrap_or_else(|ahead| ahead.duration());
    humantime::parse_rfc3339(&spelled).is_ok_and(|time| age(time) <= AGE_MAX)
}

pub fn status_of(denied: Denied) -> tonic::Status {
    match denied {
        Denied::Unauthenticated(cause) => tonic::Status::unauthenticated(cause),
        Denied::Forbidden(cause) => tonic::Status::permission_denied(cause),
    }
}

pub(crate) fn refusal(denied: Denied) -> Response {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signature_is_good_for_a_quarter_of_an_hour_either_way() {
        let now = humantime::parse_rfc3339("2027-01-01T12:00:00Z").unwrap();
        let times = ["20270101T114500Z", "2027-01-01T12:15:00Z", "20270101T114459Z", "2027-01-01T12:15:01Z", "é", ""];
        assert_eq!(times.map(|time| is_recent(time, now)), [true, true, false, false, false, false]);
    }
}
