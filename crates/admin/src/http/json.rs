//! The admin API for a browser, which cannot speak gRPC: the same messages as JSON, and the same handlers.

use std::sync::Arc;

use axum::Json;
use axum::body::to_bytes;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use ferrymq_proto::admin::JsonRoutes;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tonic::metadata::MetadataMap;
use tonic::{Code, Status};

use super::Console;

/// The most bytes of a request's body. With the head, it has to fit what a socket reads of HTTP/1 before an answer.
const BODY_LEN_MAX: usize = 8 << 10;

impl JsonRoutes for Console {
    /// `handler` gets the request as it would from gRPC, with the caller among its extensions.
    fn add<S, Q, A, F>(&mut self, path: &'static str, service: &Arc<S>, handler: fn(Arc<S>, tonic::Request<Q>) -> F)
    where
        S: Send + Sync + 'static,
        Q: DeserializeOwned + Send + 'static,
        A: Serialize,
        F: Future<Output = Result<tonic::Response<A>, Status>> + Send + 'static,
    {
        let service = service.clone();
        let route = post(move |request: Request| async move {
            let request = read(request).await.map_err(|(code, cause)| failure(code, &cause))?;
            match handler(service, request).await {
                Ok(answer) => Ok(Json(answer.into_inner()).into_response()),
                Err(status) => Err(failure(code_of(status.code()), status.message())),
            }
        });
        self.methods.push((path, route));
    }
}

async fn read<Q: DeserializeOwned>(request: Request) -> Result<tonic::Request<Q>, (StatusCode, String)> {
    // Another site's page cannot send this type without a CORS preflight, which this port never allows.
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

pub fn is_json(request: &Request) -> bool {
    let kind = request.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()?.split(';').next());
    kind.is_some_and(|kind| kind.trim().eq_ignore_ascii_case("application/json"))
}

pub fn failure(code: StatusCode, cause: &str) -> Response {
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
