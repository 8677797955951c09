//! A group address for `ferrymq serve`: what HAProxy or a Kubernetes Service is in production.

use std::net::{self, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::copy;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::health;
use crate::raw::RUNTIME;
use crate::{BROKER_PORT, GRPC_PORT, NAME_PORT, VIP_PORT};

/// How long a new connection waits for a ready node. Stock clients give up after this.
const HOLD: Duration = Duration::from_secs(3);
const PROBE_INTERVAL: Duration = Duration::from_millis(50);

/// The nodes that get new connections.
type Targets = Arc<Mutex<Vec<Ipv4Addr>>>;

/// Passes each connection to the leader, or else to a ready node. Stops on drop.
pub struct Balancer {
    targets: Targets,
    _ports: JoinSet<()>,
}

impl Balancer {
    pub fn start(address: Ipv4Addr, nodes: &[Ipv4Addr]) -> Self {
        let _runtime = RUNTIME.enter();
        let (mut ports, targets) = (JoinSet::new(), Arc::new(Mutex::new(nodes.to_vec())));
        for port in [NAME_PORT, BROKER_PORT, VIP_PORT, GRPC_PORT] {
            let listener = net::TcpListener::bind((address, port))
                .and_then(|listener| listener.set_nonblocking(true).and_then(|()| TcpListener::from_std(listener)))
                .unwrap_or_else(|error| panic!("cannot bind {address}:{port}: {error}"));
            ports.spawn(accept(listener, targets.clone(), port));
        }
        Self { targets, _ports: ports }
    }

    pub fn steer(&self, nodes: Vec<Ipv4Addr>) {
        *self.targets.lock() = nodes;
    }
}

async fn accept(listener: TcpListener, targets: Targets, port: u16) {
    let mut connections = JoinSet::new();
    while let Ok((client, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        connections.spawn(forward(client, targets.lock().clone(), port));
    }
}

async fn forward(mut client: TcpStream, nodes: Vec<Ipv4Addr>, port: u16) {
    // A reset fails a Java client's pending calls at once; after an orderly close, 4.x waits for their timeouts.
    let _ = client.set_zero_linger();
    let Ok(mut node) = timeout(HOLD, connect(nodes, port)).await else { return };
    let _ = (client.set_nodelay(true), node.set_nodelay(true));
    let ((mut from_client, mut to_client), (mut from_node, mut to_node)) = (client.split(), node.split());
    tokio::select! {
        _ = copy(&mut from_client, &mut to_node) => {}
        _ = copy(&mut from_node, &mut to_client) => {}
    }
}

async fn connect(nodes: Vec<Ipv4Addr>, port: u16) -> TcpStream {
    loop {
        let mut probes = JoinSet::new();
        for &ip in &nodes {
            probes.spawn_blocking(move || health::probe(ip, "ready").ok().map(|health| (ip, health.leader)));
        }
        let mut chosen = None;
        while let Some(answer) = probes.join_next().await {
            let Ok(Some((ip, is_leader))) = answer else { continue };
            chosen = Some(ip);
            if is_leader {
                break;
            }
        }
        if let Some(ip) = chosen
            && let Ok(stream) = TcpStream::connect((ip, port)).await
        {
            return stream;
        }
        sleep(PROBE_INTERVAL).await;
    }
}
