//! Opens connections to a server. Each has a task of its own, and no limit on memory but its options.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_net::AddressPair;
use ferrymq_net::flow::Flow;
use ferrymq_net::tls::Stream;
use tokio::net::{TcpStream, ToSocketAddrs};

use crate::driver::Driver;
use crate::{Connection, ConnectionOptions, Router};

/// Connects to a server. The connection closes when its last handle and pending call are dropped.
pub async fn connect(address: impl ToSocketAddrs, timeout: Duration) -> io::Result<Connection> {
    connect_with(address, timeout, Router::new(), ConnectionOptions::default()).await
}

/// Like [`connect`], with a router for the requests that the server sends.
pub async fn connect_with(
    address: impl ToSocketAddrs,
    timeout: Duration,
    router: impl Into<Arc<Router>>,
    options: ConnectionOptions,
) -> io::Result<Connection> {
    let stream = tokio::time::timeout(timeout, TcpStream::connect(address))
        .await
        .map_err(|_| io::Error::new(io::ErrorKind::TimedOut, format!("no answer within {timeout:?}")))??;
    connect_over(stream.into(), router, options)
}

/// Like [`connect_with`], over a stream that is open already. One in memory has unspecified addresses.
pub fn connect_over(
    stream: Stream,
    router: impl Into<Arc<Router>>,
    options: ConnectionOptions,
) -> io::Result<Connection> {
    let addresses = match stream.socket() {
        Some(socket) => socket.set_nodelay(true).and_then(|()| AddressPair::of(socket))?,
        None => AddressPair::new(([0; 4], 0), ([0; 4], 0)),
    };
    let driver = Driver::new(stream, addresses, router.into(), options, &Flow::default());
    let connection = driver.connection().owning();
    tokio::spawn(driver.run(|_, _| {}));
    Ok(connection)
}
