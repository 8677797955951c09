//! A mapped port, as Docker or `kubectl port-forward` makes one.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{JoinHandle, JoinSet};

use crate::runtime::{block_on, handle};

/// Passes each connection to the first of its targets that accepts it. Stops on drop.
pub struct Forwarder {
    pub address: SocketAddr,
    connections: Arc<Mutex<JoinSet<()>>>,
    to_lose: ToLose,
    task: JoinHandle<()>,
}

type ToLose = Arc<Mutex<Option<String>>>;

impl Forwarder {
    /// Listens on a free port of 127.0.0.1, so that the name `localhost` reaches it too.
    pub fn to(targets: impl IntoIterator<Item = SocketAddr>) -> Self {
        Self::at((Ipv4Addr::LOCALHOST, 0).into(), targets, b"")
    }

    /// Begins each connection with `preamble`, such as a PROXY header.
    pub fn at(address: SocketAddr, targets: impl IntoIterator<Item = SocketAddr>, preamble: &[u8]) -> Self {
        let (targets, preamble) = (Vec::from_iter(targets), preamble.to_vec());
        let listener = block_on(TcpListener::bind(address)).expect("cannot bind a port");
        let address = listener.local_addr().expect("a bound socket has an address");
        let connections = Arc::new(Mutex::new(JoinSet::new()));
        let to_lose = ToLose::default();
        let (open, lost) = (connections.clone(), to_lose.clone());
        let task = handle().spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                open.lock().spawn(forward(client, targets.clone(), preamble.clone(), lost.clone()));
            }
        });
        Self { address, connections, to_lose, task }
    }

    /// Swallows the next write of a client that holds `text`, so that its request times out.
    pub fn lose_next(&self, text: String) {
        *self.to_lose.lock() = Some(text);
    }

    pub fn has_lost(&self) -> bool {
        self.to_lose.lock().is_none()
    }

    /// Breaks the connections that are open, whatever is on its way through them. Returns how many those were.
    pub fn cut(&self) -> usize {
        let mut connections = std::mem::take(&mut *self.connections.lock());
        while connections.try_join_next().is_some() {}
        connections.len()
    }
}

impl Drop for Forwarder {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn forward(mut client: TcpStream, targets: Vec<SocketAddr>, preamble: Vec<u8>, to_lose: ToLose) {
    let Ok(mut node) = TcpStream::connect(targets.as_slice()).await else { return };
    let Ok(()) = node.write_all(&preamble).await else { return };
    let _ = (client.set_nodelay(true), node.set_nodelay(true));
    let ((mut from_client, mut to_client), (mut from_node, mut to_node)) = (client.split(), node.split());
    let requests = async {
        let mut buffer = vec![0; 1 << 16];
        while let Ok(len @ 1..) = from_client.read(&mut buffer).await {
            let written = &buffer[..len];
            let lost = to_lose.lock().take_if(|text| String::from_utf8_lossy(written).contains(&*text));
            if lost.is_none() && to_node.write_all(written).await.is_err() {
                break;
            }
        }
    };
    tokio::select! {
        () = requests => {}
        _ = copy(&mut from_node, &mut to_client) => {}
    }
}
