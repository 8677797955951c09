//! One node: its parts wired together, from start to stop.

mod front;
mod options;
mod reports;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use ferrymq_broker::Broker;
use ferrymq_commitlog::OsFs;
use ferrymq_control::Control;
use ferrymq_raft::{Disk, peer_server};
use tokio::net::TcpListener;
use tokio::task::{JoinSet, spawn_blocking};
use tokio_util::sync::CancellationToken;
use tonic::transport::server::TcpIncoming;

use self::front::{ClientPorts, Front, name_role};
use self::reports::Reports;
use crate::settings::{Role, Settings};

/// How long a stopping node waits for the log to take in that its clients are gone.
const FAREWELL_TIMEOUT: Duration = Duration::from_millis(500);

/// Returns when `stop` is cancelled and the node has stopped, or after a fault.
pub async fn run(settings: &Settings, stop: CancellationToken, on_ready: impl FnOnce() + Send) -> anyhow::Result<()> {
    if settings.role == Role::Name {
        return name_role::run(settings, stop).await;
    }
    // First, so that a port in use leaves the data directory untouched.
    let client_ports = ClientPorts::bind(settings)?;
    let (peer, http) = (settings.bind(settings.ports.peer)?, settings.bind(settings.ports.http)?);

    let (raft_options, dir) = (options::raft(settings), settings.data_dir.clone());
    let opening = raft_options.clone();
    let disk = spawn_blocking(move || Disk::open(Arc::new(OsFs), &dir, &opening)).await??;
    let index_dir = settings.data_dir.join("index");
    let broker = Broker::start(disk.clone(), &index_dir, raft_options, options::broker(settings))
        .await
        .with_context(|| format!("cannot start from {}", settings.data_dir.display()))?;
    let reports = Reports::new(settings, disk.clone(), broker.clone(), stop.clone());
    let front = Front::new(settings, disk, broker.clone(), stop.clone());

    // These go on until the very end, since a hand-over needs them.
    let mut tasks = JoinSet::<anyhow::Result<()>>::new();
    tasks.spawn(serve_peers(peer, broker.clone(), front.control().clone()));
    let health = ferrymq_admin::serve(http, move || reports.health(), CancellationToken::new());
    tasks.spawn(async move { health.await.context("the HTTP port has failed") });
    let running = broker.clone();
    tasks.spawn(async move { Err(running.run().await.into()) });

    let announce = async {
        let mut readiness = broker.readiness();
        if stop.run_until_cancelled(async { readiness.wait_for(|&ready| ready).await.map(drop) }).await.is_some() {
            tracing::info!(group = settings.group, node = settings.node_id, listen = %settings.listen, "ready");
            on_ready();
        }
        Ok(())
    };
    tokio::select! {
        Some(ended) = tasks.join_next() => return ended?.and(Err(anyhow::anyhow!("a listener has closed"))),
        served = futures::future::try_join(front.run(client_ports), announce) => served?,
    };
    _ = tokio::time::timeout(FAREWELL_TIMEOUT, broker.settle()).await;
    broker.replica().shut_down().await?;
    tracing::info!("stopped");
    Ok(())
}

async fn serve_peers(listener: TcpListener, broker: Arc<Broker>, control: Arc<Control>) -> anyhow::Result<()> {
    let incoming = TcpIncoming::from(listener).with_nodelay(Some(true));
    let router = peer_server().add_routes(control.serve(broker.replica().routes()));
    router.serve_with_incoming(incoming).await.context("the peer port has failed")
}
