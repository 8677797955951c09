//! Who is at each end of a connection.

use std::io;
use std::net::SocketAddr;

use tokio::net::TcpStream;

use crate::proxy::{self, BadHeader};

/// As the client sees them, if a proxy has told that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AddressPair {
    pub peer: SocketAddr,
    pub local: SocketAddr,
}

impl AddressPair {
    /// An IPv4 client of a dual-stack port counts as IPv4.
    pub(crate) fn new(peer: impl Into<SocketAddr>, local: impl Into<SocketAddr>) -> Self {
        let canonical = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
        Self { peer: canonical(peer.into()), local: canonical(local.into()) }
    }

    pub fn of(stream: &TcpStream) -> io::Result<Self> {
        Ok(Self::new(stream.peer_addr()?, stream.local_addr()?))
    }

    /// Takes the PROXY header off a new connection, if one is required. `None` means that the connection is to be
    /// closed, and the cause has been logged.
    pub async fn accept(stream: &mut TcpStream, proxy_protocol: bool) -> Option<Self> {
        let direct = Self::of(stream).inspect_err(|cause| tracing::debug!(%cause, "a new connection is lost")).ok()?;
        if !proxy_protocol {
            return Some(direct);
        }
        let Self { peer, local } = direct;
        match proxy::read_header(stream).await {
            Ok(told) => return Some(told.unwrap_or(direct)),
            // That is all that a TCP health check does.
            Err(BadHeader::Nothing) => tracing::debug!(%peer, %local, "a connection has closed before its first byte"),
            Err(cause) => tracing::warn!(%peer, %local, %cause, "closing a connection without a valid PROXY header"),
        }
        None
    }
}
