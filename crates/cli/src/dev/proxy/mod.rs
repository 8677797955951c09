//! The group address: a TCP proxy that sends each new connection to a ready node.

#[cfg(test)]
mod tests;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Semaphore, watch};
use tokio::time::{sleep, timeout};

use super::roster::Roster;

/// Per port. Further clients wait in the listener's backlog.
const CONNECTIONS_MAX: usize = 4096;
/// Per connection and direction.
const BUFFER_LEN: usize = 256 << 10;
const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// What the client sees when the node closes first. The sockets of a killed process close like any others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NodeClose {
    /// Older Java clients fail their pending requests at once only on a reset.
    Reset,
    /// A close can be the end of an HTTP answer, which a reset would cut short.
    Forward,
}

#[derive(Clone)]
pub struct Proxy {
    pub roster: watch::Receiver<Roster>,
    /// The port on the nodes.
    pub port: u16,
    pub node_close: NodeClose,
    /// How long a new connection waits for a ready node.
    pub hold: Duration,
}

impl Proxy {
    pub async fn serve(self, listener: TcpListener) {
        let slots = Arc::new(Semaphore::new(CONNECTIONS_MAX));
        while let Ok(slot) = slots.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((mut client, _)) => {
                    let proxy = self.clone();
                    tokio::spawn(async move {
                        if let Err(error) = proxy.relay(&mut client).await {
                            tracing::debug!(port = proxy.port, %error, "resetting a client's connection");
                            let _ = client.set_zero_linger();
                        }
                        drop(slot);
                    });
                }
                Err(error) => {
                    tracing::warn!(port = self.port, %error, "cannot accept a connection");
                    // Usually out of descriptors, which trying again at once does not cure.
                    sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }

    async fn relay(&self, client: &mut TcpStream) -> io::Result<()> {
        let mut node = timeout(self.hold, self.connect()).await?;
        client.set_nodelay(true)?;
        node.set_nodelay(true)?;
        let ((from_client, mut to_client), (from_node, mut to_node)) = (client.split(), node.split());
        let mut answers = std::pin::pin!(copy(from_node, &mut to_client));
        tokio::select! {
            // Answers that the node has already sent go out before its death is noticed.
            biased;
            ended = &mut answers => match self.node_close {
                NodeClose::Reset => ended.and(Err(io::Error::other("the node closed the connection"))),
                NodeClose::Forward => ended,
            },
            ended = copy(from_client, &mut to_node) => {
                ended?;
                // A client that has finished sending may still be reading.
                to_node.shutdown().await?;
                answers.await
            }
        }
    }

    /// The roster lags behind a death, so a node that refuses is only passed over.
    async fn connect(&self) -> TcpStream {
        loop {
            let ready = Vec::from_iter(self.roster.borrow().ready().into_iter().map(|(_, process)| process.ip));
            for ip in ready {
                if let Ok(Ok(node)) = timeout(CONNECT_TIMEOUT, TcpStream::connect((ip, self.port))).await {
                    return node;
                }
            }
            sleep(RETRY_INTERVAL).await;
        }
    }
}

async fn copy(from: impl AsyncRead + Unpin, to: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
    tokio::io::copy_buf(&mut BufReader::with_capacity(BUFFER_LEN, from), to).await.map(drop)
}
