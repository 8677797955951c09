//! The routes that monitoring polls. Those of health need neither credentials nor TLS, so that load balancers can probe
//! them, and `/metrics` is for callers that may observe the cluster.

use std::sync::Arc;

use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use axum::{Extension, Json};
use ferrymq_access::{Caller, Resource};
use ferrymq_model::access::Actions;
use serde::{Deserialize, Serialize};

use super::{Node, Paths, authentication};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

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

pub fn health_paths(node: &Arc<impl Node>) -> Paths {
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

pub fn metrics_paths(node: &Arc<impl Node>) -> Paths {
    let node = node.clone();
    let scrape = move |Extension(caller): Extension<Caller>| async move {
        if let Err(denied) = node.guard().check(&caller, Actions::OBSERVE, Resource::Cluster) {
            return authentication::refusal(denied);
        }
        let metrics = node.metrics().await;
        // Encoding megabytes would hold up Raft's heartbeats, which share this runtime.
        match tokio::task::spawn_blocking(|| metrics.into_text()).await {
            Ok(body) => ([(CONTENT_TYPE, OPEN_METRICS)], body).into_response(),
            Err(_) => (StatusCode::SERVICE_UNAVAILABLE, "the node is stopping\n").into_response(),
        }
    };
    vec![("/metrics", get(scrape))]
}
