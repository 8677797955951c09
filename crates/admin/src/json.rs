//! The admin API for a browser, which cannot speak gRPC: the same messages as JSON, and the same handlers.

use std::sync::Arc;

use axum::Json;
use axum::body::to_bytes;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, post};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tonic::metadata::MetadataMap;
use tonic::{Code, Status};

/// With its head, a request has to fit what a socket reads of HTTP/1 before an answer.
const BODY_LEN_MAX: usize = 8 << 10;

/// `call` gets the request as it would from gRPC, with the caller among its extensions.
pub fn json_method<S, Q, A, F>(service: &Arc<S>, call: fn(Arc<S>, tonic::Request<Q>) -> F) -> MethodRouter
where
    S: Send + Sync + 'static,
    Q: DeserializeOwned + Send + 'static,
    A: Serialize,
    F: Future<Output = Result<tonic::Response<A>, Status>> + Send + 'static,
{
    let service = service.clone();
    post(move |request: Request| async move {
        let request = read(request).await.map_err(|(code, cause)| failure(code, &cause))?;
        match call(service, request).await {
            Ok(answer) => Ok(Json(answer.into_inner()).into_response()),
            Err(status) => Err(failure(code_of(status.code()), status.message())),
        }
    })
}

async fn read<Q: DeserializeOwned>(request: Request) -> Result<tonic::Request<Q>, (StatusCode, String)> {
    // No other site's page can send this type without asking first, and no answer here allows it.
    if !is_json(&request) {
        return Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, "send the request as application/json".to_owned()));
    }
    let (head, body) = request.into_parts();
    let body = to_bytes(body, BODY_LEN_MAX).await.map_err(|_| {
        (StatusCode::PAYLOAD_TOO_LARGE, format!("a request may have {BODY_LEN_MAX} bytes; ask for less at once"))
    })?;
    let message = serde_json::from_slice(&body)
        .map_err(|error| (StatusCode::BAD_REQUEST, format!("the request is not this method's message: {error}")))?;
    Ok(tonic::Request::from_parts(MetadataMap::new(), head.extensions, message))
}

pub(crate) fn is_json(request: &Request) -> bool {
    let kind = request.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()?.split(';').next());
    kind.is_some_and(|kind| kind.trim().eq_ignore_ascii_case("application/json"))
}

pub(crate) fn failure(code: StatusCode, cause: &str) -> Response {
    (code, Json(serde_json::json!({"error": cause}))).into_response()
}

fn code_of(code: Code) -> StatusCode {
    match code {
        Code::InvalidArgument | Code::OutOfRange => StatusCode::BAD_REQUEST,
        Code::Unauthenticated => StatusCode::UNAUTHORIZED,
        Code::PermissionDenied => StatusCode::FORBIDDEN,
        Code::NotFound => StatusCode::NOT_FOUND,
        Code::AlreadyExists | Code::FailedPrecondition => StatusCode::CONFLICT,
        Code::Unimplemented => StatusCode::NOT_IMPLEMENTED,
        Code::Unavailable | Code::ResourceExhausted | Code::Aborted => StatusCode::SERVICE_UNAVAILABLE,
        Code::DeadlineExceeded | Code::Cancelled => StatusCode::GATEWAY_TIMEOUT,
        Code::Ok | Code::Unknown | Code::Internal | Code::DataLoss => StatusCode::INTERNAL_SERVER_ERROR,
    }
}
