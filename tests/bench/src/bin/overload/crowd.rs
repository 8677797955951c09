//! Opens many connections to one port.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Context;
use ferrymq_net::tls::{Connector, Stream, Trust};
use futures::{StreamExt, TryStreamExt, stream};
use socket2::SockRef;
use tokio::net::TcpSocket;
use tokio::time::timeout;

/// The most connections that are being opened at once, which is within a listener's backlog.
const OPENING_MAX: usize = 100;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
const SLIM_BUFFER_BYTES: u32 = 8 << 10;
const ETHERNET_SEGMENT_BYTES: u32 = 1460;

pub struct Crowd {
    address: SocketAddr,
    is_slim: bool,
    tls: Option<Connector>,
}

impl Crowd {
    pub fn at(address: SocketAddr) -> Self {
        Self { address, is_slim: false, tls: None }
    }

    /// Both ends share one kernel here, and with loopback's large segments it would give each socket megabytes.
    pub fn slim(self) -> Self {
        Self { is_slim: true, ..self }
    }

    pub fn with_tls(self) -> io::Result<Self> {
        Ok(Self { tls: Some(Connector::new(Trust::Anyone, None)?), ..self })
    }

    pub async fn open(&self, count: usize) -> anyhow::Result<Vec<Stream>> {
        let opening = stream::iter(0..count).map(async |_| timeout(CONNECT_TIMEOUT, self.open_one()).await?);
        let opened = opening.buffer_unordered(OPENING_MAX).try_collect().await;
        opened.with_context(|| format!("cannot open {count} connections to {}", self.address))
    }

    async fn open_one(&self) -> io::Result<Stream> {
        let socket = TcpSocket::new_v4()?;
        if self.is_slim {
            socket.set_send_buffer_size(SLIM_BUFFER_BYTES)?;
            socket.set_recv_buffer_size(SLIM_BUFFER_BYTES)?;
            SockRef::from(&socket).set_tcp_mss(ETHERNET_SEGMENT_BYTES)?;
        }
        let socket = socket.connect(self.address).await?;
        socket.set_nodelay(true)?;
        // A reset frees the port and the buffers at once, for the next phase.
        socket.set_zero_linger()?;
        match &self.tls {
            Some(tls) => tls.connect(socket, "localhost").await,
            None => Ok(socket.into()),
        }
    }
}
