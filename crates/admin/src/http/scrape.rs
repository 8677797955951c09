//! The route `/metrics`, for callers that may observe the cluster.

use std::sync::Arc;

use axum::Extension;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use ferrymq_access::{Caller, Resource};
use ferrymq_model::access::Actions;

use super::{Node, Paths, authentication};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub fn paths(node: &Arc<impl Node>) -> Paths {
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
