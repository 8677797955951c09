//! A server and a client without sockets, on paused time.

use ferrymq_net::tls::Stream;
use ferrymq_net::{AddressPair, Port};
use ferrymq_wire::{ConnectionOptions, Router, Server, ServerOptions, connect_over};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use crate::loopback::{PATIENCE, echo, router};

#[tokio::test(start_paused = true)]
async fn a_connection_in_memory_is_served_until_it_is_idle() {
    let ((port, dial), (near, far)) = (Port::in_memory(), tokio::io::duplex(1000));
    let server = Server::serve(port, router(1).0, ServerOptions::default(), CancellationToken::new());
    let addresses = AddressPair::new(([192, 0, 2, 1], 7), ([192, 0, 2, 2], 9));
    dial.send((Stream::in_memory(far), addresses)).await.unwrap();
    let options = ConnectionOptions { idle_timeout: std::time::Duration::MAX, ..ConnectionOptions::default() };
    let (client, body) = (connect_over(Stream::in_memory(near), Router::new(), options).unwrap(), "x".repeat(100_000));
    assert_eq!(client.call(echo(&body), PATIENCE).await.unwrap().body, body);

    let start = Instant::now();
    client.closed().await;
    assert!(start.elapsed() >= ConnectionOptions::default().idle_timeout);
    assert_eq!(server.connection_count(), 0);
}
