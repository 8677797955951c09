//! A group address for `ferrymq dev` and the tests: what HAProxy or a Kubernetes Service is in production.
//!
//! Each new connection is relayed to the first ready node that accepts it, and stays with that node. While no node is
//! ready the connection is held, so that a client sees an election as a pause.

#[cfg(test)]
mod tests;

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

/// The time after which stock clients give up on a request, and so the longest hold that is of any use.
pub const HOLD: Duration = Duration::from_secs(3);
/// The most connections that one port relays. Further clients wait in the listener's backlog.
const CONNECTIONS_MAX: usize = 4096;
/// The size of the buffer for each direction of a connection.
const BUFFER_LEN: usize = 256 << 10;
const CONNECT_TIMEOUT: Duration = Duration::from_millis(500);
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// What the client sees when the node closes first. The sockets of a killed process close like any others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NodeClose {
    /// The client is reset. Older Java clients fail their pending requests at once only on a reset.
    Reset,
    /// The close is passed on. It can be the end of an HTTP answer, which a reset would cut short.
    Forward,
}

#[derive(Clone)]
pub struct Balancer<F> {
    /// The function that lists the ready nodes, the preferred one first. It is asked at each attempt to connect.
    pub ready_nodes: F,
    /// The port on the nodes.
    pub port: u16,
    pub node_close: NodeClose,
    /// How long a new connection waits for a ready node.
    pub hold: Duration,
}

impl<F, Nodes> Balancer<F>
where
    F: Fn() -> Nodes + Clone + Send + Sync + 'static,
    Nodes: Future<Output = Vec<IpAddr>> + Send + 'static,
{
    /// Runs until it is dropped, which closes its connections too.
    pub async fn serve(self, listener: TcpListener) {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                Some(_) = connections.join_next() => {}
                accepted = listener.accept(), if connections.len() < CONNECTIONS_MAX => match accepted {
                    Ok((client, _)) => _ = connections.spawn(self.clone().relay_or_reset(client)),
                    Err(error) => {
                        tracing::warn!(port = self.port, %error, "cannot accept a connection");
                        // The usual cause is a lack of descriptors, which trying again at once does not cure.
                        sleep(Duration::from_secs(1)).await;
                    }
                },
            }
        }
    }

    async fn relay_or_reset(self, mut client: TcpStream) {
        if let Err(error) = self.relay(&mut client).await {
            tracing::debug!(port = self.port, %error, "resetting a client's connection");
            let _ = client.set_zero_linger();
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

    /// The list of ready nodes lags behind a death, so a node that refuses is only passed over.
    async fn connect(&self) -> TcpStream {
        loop {
            for ip in (self.ready_nodes)().await {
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
