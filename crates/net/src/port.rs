//! The source of a server's connections: a listening socket, or a channel for nodes that run inside a test.

use std::io;
use std::sync::Arc;

use tokio::net::TcpListener;
use tokio::sync::{Mutex, mpsc};

use crate::AddressPair;
use crate::tls::{Acceptor, Reloading, Stream};

/// The most connections in memory that wait to be accepted.
const BACKLOG: usize = 128;

/// Clones share the port, which closes when the last one is dropped.
#[derive(Clone)]
pub enum Port {
    Tcp(Arc<TcpListener>),
    InMemory(Arc<Mutex<mpsc::Receiver<(Stream, AddressPair)>>>),
}

impl<T: Into<Arc<TcpListener>>> From<T> for Port {
    fn from(listener: T) -> Self {
        Self::Tcp(listener.into())
    }
}

impl Port {
    /// Makes a port that accepts each [stream](Stream::in_memory) which is sent to it, always without TLS.
    pub fn in_memory() -> (Self, mpsc::Sender<(Stream, AddressPair)>) {
        let (sender, streams) = mpsc::channel(BACKLOG);
        (Self::InMemory(Arc::new(streams.into())), sender)
    }

    pub(crate) async fn accept(
        &self,
        tls: Option<&Reloading<Acceptor>>,
        is_lenient: bool,
    ) -> io::Result<(Stream, AddressPair)> {
        match self {
            Self::Tcp(listener) => loop {
                let (socket, _) = listener.accept().await?;
                // These fail if the client has reset the connection already.
                if let (Ok(addresses), Ok(())) = (AddressPair::of(&socket), socket.set_nodelay(true)) {
                    return Ok((Stream::accepted(socket, tls.map(Reloading::get), is_lenient), addresses));
                }
            },
            Self::InMemory(streams) => match streams.lock().await.recv().await {
                Some(connection) => Ok(connection),
                None => std::future::pending().await,
            },
        }
    }
}
