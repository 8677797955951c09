//! The HTTP port, which gRPC, JSON, the console's files, the metrics and the health routes share.
//!
//! Every request but those of the health routes is authenticated before it is routed. What a browser can ask for also
//! passes the checks in `browsers`.

mod authentication;
mod browsers;
mod challenges;
mod console;

mod json;
mod monitoring;
mod signature;
mod signed_channel;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::http::header::{CONTENT_TYPE, ORIGIN};
use axum::middleware::{self, Next};
use axum::response::IntoResponse;
use axum::routing::MethodRouter;
use ferrymq_access::{Guard, Origin};
use ferrymq_net::Admission;
use tokio::net::TcpListener;
use tonic::service::Routes;
use tonic::transport::Server;

use self::authentication::{Authenticator, authenticate};
pub use self::monitoring::Status;
pub use self::signed_channel::SignedChannel;
use crate::metrics::Metrics;

const STREAMS_MAX: u32 = 64;
/// HTTP/2's window is small, so that a connection holds little memory before its caller is known.
const WINDOW_LEN: u32 = 64 << 10;
const PING_INTERVAL: Duration = Duration::from_secs(30);

/// Paths with their handlers.
type Paths = Vec<(&'static str, MethodRouter)>;

/// What the console needs of a node.
#[derive(Default)]
pub struct Console {
    /// The JSON routes, which are added through [`JsonRoutes`](ferrymq_proto::admin::JsonRoutes).
    pub methods: Paths,
    /// The host names that the node advertises.
    pub hosts: Arc<[String]>,
}

/// What the port reports on. Each method is called once per request.
pub trait Node: Send + Sync + 'static {
    fn guard(&self) -> &Arc<Guard>;
    fn status(&self) -> Status;
    fn metrics(&self) -> impl Future<Output = Metrics> + Send;
}

/// Answers until it is dropped. `api` has the gRPC services, which share the port. Each of their requests has its
/// [`Caller`](ferrymq_access::Caller) among its extensions.
pub async fn serve(
    listener: TcpListener,
    admission: Admission,
    node: Arc<impl Node>,
    api: Routes,
    console: Console,
) -> io::Result<()> {
    let (open, mut guarded) = (monitoring::health_paths(&node), monitoring::metrics_paths(&node));
    let protection = middleware::from_fn_with_state(console.hosts, browsers::protect);
    let for_browsers = console::paths().into_iter().chain(console.methods);
    guarded.extend(for_browsers.map(|(path, handler)| (path, handler.layer(protection.clone()))));
    let listing = String::from_iter(open.iter().chain(&guarded).map(|(path, _)| format!("{path}\n")));
    let add = |router: Router, (path, handler)| router.route(path, handler);
    let api = api.into_axum_router().reset_fallback().layer(middleware::from_fn(only_grpc));
    let routes = (guarded.into_iter().fold(api, add))
        .fallback(async move || (StatusCode::NOT_FOUND, format!("no such path; there are:\n{listing}")))
        .layer(middleware::from_fn_with_state(Authenticator::new(node.guard().clone()), authenticate));
    let mut server = Server::builder()
        .accept_http1(true)
        .max_concurrent_streams(STREAMS_MAX)
        .initial_connection_window_size(WINDOW_LEN)
        .http2_keepalive_interval(Some(PING_INTERVAL));
    let server = server.add_routes(Routes::from(open.into_iter().fold(routes, add)));
    let connections = ferrymq_net::internal_connections(listener, admission, |address, handshake| {
        handshake.ok().map(|is_encrypted| Origin { address, is_encrypted })
    });
    server.serve_with_incoming(connections).await.map_err(io::Error::other)
}

fn is_grpc(request: &Request) -> bool {
    request.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
}

/// Keeps browsers from the gRPC services. A site that points its own name at this node could send gRPC's content type,
/// but the browser would add an `Origin` header.
async fn only_grpc(request: Request, next: Next) -> impl IntoResponse {
    match is_grpc(&request) && !request.headers().contains_key(ORIGIN) {
        true => Ok(next.run(request).await),
        false => Err((StatusCode::UNSUPPORTED_MEDIA_TYPE, "the admin API speaks gRPC; try `ferrymq cluster`\n")),
    }
}
