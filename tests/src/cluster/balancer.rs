//! The group address of nodes that a test starts itself. It asks their health routes at each connection, so it needs no notice of
//! a fault or a stop.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use ferrymq_net::balancer::{Balancer, HOLD, NodeClose};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::health;
use crate::{BROKER_PORT, GRPC_PORT, NAME_PORT, VIP_PORT, runtime};

/// The pause after a round of probes that has found no ready node.
const PROBE_PAUSE: Duration = Duration::from_millis(30);

/// Passes each connection to the leader, or else to a ready node. It stops on drop.
pub struct GroupAddress {
    /// The nodes that may get new connections.
    targets: Arc<Mutex<Vec<Ipv4Addr>>>,
    _ports: JoinSet<()>,
}

impl GroupAddress {
    pub fn start(address: Ipv4Addr, nodes: &[Ipv4Addr]) -> Self {
        let (mut ports, targets) = (JoinSet::new(), Arc::new(Mutex::new(nodes.to_vec())));
        for port in [NAME_PORT, BROKER_PORT, VIP_PORT, GRPC_PORT] {
            let listener = runtime::block_on(TcpListener::bind((address, port)));
            let listener = listener.unwrap_or_else(|error| panic!("cannot bind {address}:{port}: {error}"));
            let targets = targets.clone();
            let ready_nodes = move || choose(targets.lock().clone());
            let balancer = Balancer { ready_nodes, port, node_close: NodeClose::Reset, hold: HOLD };
            ports.spawn_on(balancer.serve(listener), &runtime::handle());
        }
        Self { targets, _ports: ports }
    }

    pub fn steer(&self, nodes: Vec<Ipv4Addr>) {
        *self.targets.lock() = nodes;
    }
}

/// Returns the leader as soon as it has answered, so that a paused follower delays nobody. Without a leader it returns
/// any ready node.
async fn choose(nodes: Vec<Ipv4Addr>) -> Vec<IpAddr> {
    let mut probes = JoinSet::new();
    for ip in nodes {
        probes.spawn(async move { health::probe(ip, "ready").await.ok().map(|health| (ip, health.leader)) });
    }
    let mut chosen = None;
    while let Some(answer) = probes.join_next().await {
        let Ok(Some((ip, is_leader))) = answer else { continue };
        chosen = Some(ip.into());
        if is_leader {
            break;
        }
    }
    if chosen.is_none() {
        sleep(PROBE_PAUSE).await;
    }
    Vec::from_iter(chosen)
}
