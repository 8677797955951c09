//! One node: its parts wired together, from start to stop.

mod options;
mod reports;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use ferrymq_broker::Broker;
use ferrymq_commitlog::OsFs;
use ferrymq_control::Control;
use ferrymq_raft::{Disk, peer_endpoint, peer_server};
use ferrymq_remoting::Listeners;
use tokio::net::TcpListener;
use tokio::task::{JoinSet, spawn_blocking};
use tokio_util::sync::CancellationToken;
use tonic::transport::server::TcpIncoming;

use self::reports::Reports;
use crate::settings::Settings;

/// How long a stopping node waits for the log to take in that its clients are gone.
const FAREWELL_TIMEOUT: Duration = Duration::from_millis(500);

/// Returns when `stop` is cancelled and the node has stopped, or after a fault.
pub async fn run(settings: &Settings, stop: CancellationToken, on_ready: impl FnOnce() + Send) -> anyhow::Result<()> {
    // First, so that a port in use leaves the data directory untouched.
    let bind = |port| settings.bind(port);
    let ports = settings.ports;
    let listeners = Listeners { name: bind(ports.name)?, broker: bind(ports.broker)?, vip: bind(ports.vip)? };
    let (grpc, peer, http) = (bind(ports.grpc)?, bind(ports.peer)?, bind(ports.http)?);
    let tls = options::tls(settings)?;

    let (raft_options, dir) = (options::raft(settings), settings.data_dir.clone());
    let opening = raft_options.clone();
    let disk = spawn_blocking(move || Disk::open(Arc::new(OsFs), &dir, &opening)).await??;
    let index_dir = settings.data_dir.join("index");
    let broker = Broker::start(disk.clone(), &index_dir, raft_options, options::broker(settings))
        .await
        .with_context(|| format!("cannot start from {}", settings.data_dir.display()))?;
    let reports = Arc::new(Reports::new(settings, disk, broker.clone(), stop.clone()));
    let described = reports.clone();
    let control = Control::new(&settings.group, move |previous| described.group(previous));

    // These go on until the very end, since a hand-over needs them.
    let mut tasks = JoinSet::<anyhow::Result<()>>::new();
    tasks.spawn(serve_peers(peer, broker.clone(), control.clone()));
    let (running, addresses) = (control.clone(), settings.control.iter().map(|address| peer_endpoint(address)));
    let addresses = addresses.collect::<Result<_, _>>().context("cannot use the control addresses")?;
    tasks.spawn(async move { match running.run(addresses).await {} });
    let (following, refreshed) = (reports.clone(), control.clone());
    tasks.spawn(async move { match following.follow(|| refreshed.refresh()).await {} });
    let health = ferrymq_admin::serve(http, move || reports.health(), CancellationToken::new());
    tasks.spawn(async move { health.await.context("the HTTP port has failed") });
    let running = broker.clone();
    tasks.spawn(async move { Err(running.run().await.into()) });

    let close = CancellationToken::new();
    let sdks = ferrymq_grpc::serve(broker.clone(), control.clone(), grpc, tls, close.clone());
    let clients =
        ferrymq_remoting::serve(broker.clone(), control, listeners, options::remoting(settings), close.clone());
    let life = async {
        let mut readiness = broker.readiness();
        if stop.run_until_cancelled(async { readiness.wait_for(|&ready| ready).await.map(drop) }).await.is_some() {
            tracing::info!(group = settings.group, node = settings.node_id, listen = %settings.listen, "ready");
            on_ready();
        }
        stop.cancelled().await;
        broker.replica().hand_over().await;
        close.cancel();
    };
    tokio::select! {
        Some(ended) = tasks.join_next() => return ended?.and(Err(anyhow::anyhow!("a listener has closed"))),
        (served, ..) = futures::future::join3(sdks, clients, life) => served.context("the gRPC port has failed")?,
    }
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
