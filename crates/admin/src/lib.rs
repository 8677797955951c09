//! The HTTP port: health, metrics and the admin API.

mod health;
mod metrics;

use std::io;
use std::sync::Arc;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::{self, Next};
use axum::response::IntoResponse;
use tokio::net::TcpListener;
use tonic::service::Routes;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;

pub use crate::health::Status;
pub use crate::metrics::Metrics;

const NO_SUCH_PATH: &str = "no such path; try /health/live, /health/ready, /health/leader or /metrics\n";

/// What the port reports on. Each method is called once per request.
pub trait Node: Send + Sync + 'static {
    fn status(&self) -> Status;
    fn metrics(&self) -> impl Future<Output = Metrics> + Send;
}

/// Answers until it is dropped. `api` has the gRPC services, which share the port.
pub async fn serve(listener: TcpListener, node: Arc<impl Node>, api: Routes) -> io::Result<()> {
    let api = api.into_axum_router().reset_fallback().layer(middleware::from_fn(only_grpc));
    let routes = api.merge(health::routes(node.clone())).merge(metrics::routes(node));
    let routes = Routes::from(routes.fallback(async || (StatusCode::NOT_FOUND, NO_SUCH_PATH)));
    let server = Server::builder().accept_http1(true).add_routes(routes);
    server.serve_with_incoming(TcpIncoming::from(listener).with_nodelay(Some(true))).await.map_err(io::Error::other)
}

/// No web page can make a browser send this content type to another site.
async fn only_grpc(request: Request, next: Next) -> impl IntoResponse {
    match request.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc")) {
        true => Ok(next.run(request).await),
        false => Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, "the admin API speaks gRPC; try `ferrymq cluster`\n")),
    }
}
