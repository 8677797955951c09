//! A mapped port, as Docker or `kubectl port-forward` makes one.

use std::net::{Ipv4Addr, SocketAddr};

use tokio::io::copy;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

use crate::raw::RUNTIME;

/// Passes each connection to the first of its targets that accepts it. Stops on drop.
pub struct Forwarder {
    /// A free port of 127.0.0.1, so the name `localhost` reaches it too.
    pub address: SocketAddr,
    task: JoinHandle<()>,
}

impl Forwarder {
    pub fn to(targets: impl IntoIterator<Item = SocketAddr>) -> Self {
        let targets = Vec::from_iter(targets);
        let listener = RUNTIME.block_on(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))).expect("cannot bind a port");
        let address = listener.local_addr().expect("a bound socket has an address");
        let task = RUNTIME.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                connections.spawn(forward(client, targets.clone()));
            }
        });
        Self { address, task }
    }
}

impl Drop for Forwarder {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn forward(mut client: TcpStream, targets: Vec<SocketAddr>) {
    let Ok(mut node) = TcpStream::connect(targets.as_slice()).await else { return };
    let _ = (client.set_nodelay(true), node.set_nodelay(true));
    let ((mut from_client, mut to_client), (mut from_node, mut to_node)) = (client.split(), node.split());
    tokio::select! {
        _ = copy(&mut from_client, &mut to_node) => {}
        _ = copy(&mut from_node, &mut to_client) => {}
    }
}
