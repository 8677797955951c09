//! Connections that this process opens: gRPC channels with TLS, and probes.

use std::io;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpStream, ToSocketAddrs};
use tokio::time::timeout;
use tonic::transport::Uri;
use tower::Service;

use crate::tls::{Connector, Stream};

/// Makes a connector for tonic's `connect_with_connector`. `tls` is called for each connection, so that a renewed
/// certificate is used, and `explain` words the error of a failed handshake.
pub fn over_tls(
    tls: impl Fn() -> Connector + Send + 'static,
    explain: fn(io::Error) -> String,
) -> impl Service<
    Uri,
    Response = TokioIo<Stream>,
    Error = io::Error,
    Future = BoxFuture<'static, io::Result<TokioIo<Stream>>>,
> + Send {
    tower::service_fn(move |uri: Uri| {
        let tls = tls();
        let connected = async move {
            let host = uri.host().unwrap_or_default().trim_matches(['[', ']']);
            let socket = TcpStream::connect((host, uri.port_u16().unwrap_or_default())).await?;
            socket.set_nodelay(true)?;
            tls.connect(socket, host).await.map(TokioIo::new).map_err(|cause| io::Error::other(explain(cause)))
        };
        connected.boxed()
    })
}

/// Checks that `address` accepts a TCP connection, and otherwise says why not.
pub async fn probe(address: impl ToSocketAddrs, patience: Duration) -> Result<(), String> {
    let connected = timeout(patience, TcpStream::connect(address)).await;
    connected.map_err(|_| format!("no answer in {patience:?}"))?.map(drop).map_err(|cause| cause.to_string())
}
