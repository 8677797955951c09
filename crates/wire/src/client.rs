//! The dialling side.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_net::tls::Stream;
use ferrymq_net::{AddressPair, Admission};
use tokio::net::{TcpStream, ToSocketAddrs};

use crate::connection::Driver;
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

/// Like [`connect_with`], over a stream that is open already.
pub fn connect_over(
    stream: Stream,
    router: impl Into<Arc<Router>>,
    options: ConnectionOptions,
) -> io::Result<Connection> {
    stream.socket().set_nodelay(true)?;
    let addresses = AddressPair::of(stream.socket())?;
    let driver = Driver::new(stream, addresses, router.into(), options, &Admission::default());
    let connection = driver.connection().owning();
    tokio::spawn(driver.run(|_, _| {}));
    Ok(connection)
}
