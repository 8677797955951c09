//! The routes that load balancers and orchestrators probe. They need neither credentials nor TLS.

use std::sync::Arc;

use axum::Json;
use axum::http::StatusCode;
use axum::routing::get;
use serde::{Deserialize, Serialize};

use super::{Node, Paths};

/// The body of every health answer.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// Whether the node is in touch with a majority and has applied everything committed before it started.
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

pub fn paths(node: &Arc<impl Node>) -> Paths {
    let probe = |passes: fn(&Status) -> bool| {
        let node = node.clone();
        get(move || async move {
            let status = node.status();
            let code = if passes(&status) { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
            (code, Json(status))
        })
    };
    vec![
        ("/health/live", probe(|_| true)),
        ("/health/ready", probe(|status| status.ready)),
        ("/health/leader", probe(|status| status.ready && status.leader)),
    ]
}
