//! The routes that load balancers and orchestrators probe.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use serde::{Deserialize, Serialize};

/// The body of every health answer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// The node is in touch with a majority and has applied everything committed before it started.
    pub ready: bool,
    pub leader: bool,
    pub group: String,
    pub node_id: u32,
    pub leader_id: Option<u32>,
    pub term: u64,
    pub applied_index: Option<u64>,
    /// Why the node is not ready.
    pub reason: Option<String>,
}

pub(crate) fn routes(status: impl Fn() -> Status + Send + Sync + 'static) -> Router {
    let status = Arc::new(status);
    let probe = |passes: fn(&Status) -> bool| {
        let status = status.clone();
        get(move || async move {
            let status = status();
            let code = if passes(&status) { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
            (code, Json(status))
        })
    };
    Router::new()
        .route("/health/live", probe(|_| true))
        .route("/health/ready", probe(|status| status.ready))
        .route("/health/leader", probe(|status| status.ready && status.leader))
        .fallback(async || (StatusCode::NOT_FOUND, "no such path; try /health/live, /health/ready or /health/leader\n"))
}
