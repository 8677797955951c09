//! The addresses at the two ends of a connection.

use std::io;
use std::net::SocketAddr;

use tokio::net::TcpStream;

/// Behind a proxy that sends PROXY headers, these are the addresses as the client sees them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AddressPair {
    pub peer: SocketAddr,
    pub local: SocketAddr,
}

impl AddressPair {
    /// An IPv4 client of a dual-stack port counts as IPv4.
    pub fn new(peer: impl Into<SocketAddr>, local: impl Into<SocketAddr>) -> Self {
        let canonical = |address: SocketAddr| SocketAddr::new(address.ip().to_canonical(), address.port());
        Self { peer: canonical(peer.into()), local: canonical(local.into()) }
    }

    pub fn of(socket: &TcpStream) -> io::Result<Self> {
        Ok(Self::new(socket.peer_addr()?, socket.local_addr()?))
    }
}
