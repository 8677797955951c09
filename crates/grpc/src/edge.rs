//! Runs the gRPC server of one listener: `MessagingService`, health and reflection.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use crate::transport::HEADERS_LEN_MAX;
use ferrymq_access::Guard;
use ferrymq_broker::Broker;
use ferrymq_control::Control;
use ferrymq_net::Listener;
use tokio::net::TcpListener;
use tonic::transport::Server;

use crate::api::DESCRIPTORS;
use crate::api::messaging_service_server::MessagingServiceServer;
use crate::calls::Edge;
use crate::endpoints::Members;
use crate::intake::{Metered, SEND_LEN_MAX};
use crate::service::Service;
use crate::transport;

/// The most streams of one connection. A push consumer keeps a receive open for each of its topics.
const STREAMS_MAX: u32 = 8192;
const WINDOW_LEN: u32 = 4 << 20;
/// How often a client is pinged. One that has frozen or vanished must not have its leases renewed for ever.
const PING_INTERVAL: Duration = Duration::from_secs(30);
const PING_TIMEOUT: Duration = Duration::from_secs(30);

/// Serves until the listener's shutdown, which begins with HTTP/2's GOAWAY, has ended every connection.
pub async fn serve(
    broker: Arc<Broker>,
    guard: Arc<Guard>,
    control: Arc<Control>,
    listener: Arc<Listener>,
    port: TcpListener,
) -> io::Result<()> {
    let connections = transport::accept(port, broker.clone(), listener.clone());
    let edge = Arc::new(Edge { broker, guard, control, listener, members: Members::default() });
    // An unready node takes no connections, so whoever can ask is told that it serves.
    let (reporter, health) = tonic_health::server::health_reporter();
    reporter.set_serving::<MessagingServiceServer<Service>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let server = Server::builder()
        .max_concurrent_streams(STREAMS_MAX)
        .http2_max_header_list_size(HEADERS_LEN_MAX as u32)
        .http2_max_pending_accept_reset_streams(Some(STREAMS_MAX as usize))
        .initial_stream_window_size(WINDOW_LEN)
        .initial_connection_window_size(WINDOW_LEN)
        .http2_keepalive_interval(Some(PING_INTERVAL))
        .http2_keepalive_timeout(Some(PING_TIMEOUT))
        .layer(tower::layer::layer_fn(Metered))
        .add_service(MessagingServiceServer::new(Service(edge.clone())).max_decoding_message_size(SEND_LEN_MAX))
        .add_service(health)
        .add_service(reflection().build_v1().map_err(io::Error::other)?)
        .add_service(reflection().build_v1alpha().map_err(io::Error::other)?)
        .serve_with_incoming_shutdown(connections, edge.listener.shutdown.drain.cancelled());
    tokio::select! {
        served = server => served.map_err(io::Error::other),
        never = edge.members.keep_noting(&edge.control, &edge.listener.name) => match never {},
    }
}
