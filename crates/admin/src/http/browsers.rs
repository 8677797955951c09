//! Keeps other sites' pages from using an operator's browser, which reaches the node and remembers the password.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST, ORIGIN, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS, X_FRAME_OPTIONS,
};
use axum::http::uri::Authority;
use axum::http::{HeaderName, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use ferrymq_access::{Caller, Origin};
use ferrymq_model::Excerpt;

use super::json;

/// With Trusted Types and no policy, the browser itself refuses to turn a string into markup.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

const HEADERS: [(HeaderName, &str); 6] = [
    (CONTENT_SECURITY_POLICY, POLICY),
    (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (X_FRAME_OPTIONS, "DENY"),
    (REFERRER_POLICY, "same-origin"),
    (CACHE_CONTROL, "no-store"),
    (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
];

/// Runs after authentication. `own_hosts` are the host names that the node advertises.
pub async fn protect(State(own_hosts): State<Arc<[String]>>, request: Request, next: Next) -> Response {
    let answer = match check_host(&own_hosts, &request).and_then(|()| check_origin(&request)) {
        Ok(()) => next.run(request).await,
        Err(cause) if json::is_json(&request) => json::failure(StatusCode::FORBIDDEN, &cause),
        Err(cause) => (StatusCode::FORBIDDEN, cause + "\n").into_response(),
    };
    (HEADERS, answer).into_response()
}

/// Redirects a browser to TLS, which the same port always takes, if asking for a password would make it send one over
/// the network in plaintext.
pub fn move_to_tls(request: &Request) -> Option<Response> {
    let (headers, origin) = (request.headers(), request.extensions().get::<Origin>()?);
    // Browsers send the first header when they open a page. They send the second only over TLS or to loopback,
    // whatever proxy follows.
    let is_exposed = headers.contains_key("upgrade-insecure-requests") && !headers.contains_key("sec-fetch-site");
    let host = Authority::try_from(authority(request).filter(|_| is_exposed && !origin.is_encrypted)?).ok()?;
    let (port, path) = (host.port_u16().unwrap_or(80), request.uri().path_and_query()?);
    Some(Redirect::temporary(&format!("https://{}:{port}{path}", host.host())).into_response())
}

/// The host and port that the request is for, which HTTP/2 has in the URI and HTTP/1 in a header.
fn authority(request: &Request) -> Option<&[u8]> {
    let in_uri = request.uri().authority().map(|authority| authority.as_str().as_bytes());
    in_uri.or_else(|| Some(request.headers().get(HOST)?.as_bytes()))
}

/// Refuses a foreign host name to a caller without credentials. A site can point its own name at this node, and so
/// be of the same origin, but the browser would not send the operator's credentials there.
fn check_host(own_hosts: &[String], request: &Request) -> Result<(), String> {
    let is_user = request.extensions().get::<Caller>().is_some_and(|caller| caller.user().is_some());
    let Some(given) = authority(request).filter(|_| !is_user) else { return Ok(()) };
    let is_own = |host: &str| {
        let mut names = own_hosts.iter().map(String::as_str).chain(["localhost"]);
        host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok() || names.any(|name| name.eq_ignore_ascii_case(host))
    };
    if Authority::try_from(given).is_ok_and(|given| is_own(given.host())) {
        return Ok(());
    }
    Err(format!(
        "without credentials, the console does not answer to the name {}; use the node's IP address, make the name its \
         `advertise` or `group_address`, or require credentials",
        Excerpt::from(&*String::from_utf8_lossy(given))
    ))
}

fn check_origin(request: &Request) -> Result<(), String> {
    let header = |name: &str| request.headers().get(name).map(|value| value.as_bytes());
    let is_own = match (header("sec-fetch-site"), header(ORIGIN.as_str())) {
        // Any site may link to the page.
        _ if request.method().is_safe() => true,
        // This header works behind a proxy that changes the host, but browsers send it only over TLS and to loopback.
        (Some(site), _) => site == b"same-origin",
        (None, Some(origin)) => {
            let host = origin.strip_prefix(b"http://").or(origin.strip_prefix(b"https://"));
            host.is_some() && host == authority(request)
        }
        // The caller is not a browser.
        (None, None) => true,
    };
    let cause =
        "another site's page may not call this API; open the console here, through no proxy that changes `Host`";
    is_own.then_some(()).ok_or_else(|| cause.to_owned())
}
