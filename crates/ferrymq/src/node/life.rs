//! A node's parts, wired together.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use ferrymq_broker::Broker;
use ferrymq_commitlog::OsFs;
use ferrymq_raft::{Disk, Station, peer_server};
use futures::stream;
use tokio::net::TcpListener;
use tokio::sync::Notify;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use super::front::{ClientPorts, Front};
use super::http::Parts;
use super::options;
use crate::settings::Settings;

/// How long a stopping node waits for the log to take in that its clients are gone.
const FAREWELL_TIMEOUT: Duration = Duration::from_millis(500);
/// A disk that hangs must not keep the node from stopping.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);
/// With no descriptors left the listener stays readable, so trying again at once would spin.
const ACCEPT_ERROR_PAUSE: Duration = Duration::from_millis(250);

type Tasks = JoinSet<anyhow::Result<()>>;

pub(super) struct Life {
    pub settings: Settings,
    pub stop: CancellationToken,
    pub ready: Arc<Notify>,
    /// Why the last one has ended.
    pub after: Option<String>,
    /// Before the disk is opened.
    pub pause: Duration,
}

impl Life {
    pub async fn run(self, http: std::net::TcpListener) -> anyhow::Result<()> {
        let Self { settings, stop, .. } = &self;
        let (parts, mut tasks) = (Arc::new(Parts::new(settings, stop.clone(), self.after.clone())), Tasks::new());
        let http = parts.clone().serve(TcpListener::from_std(http)?);
        tasks.spawn(async { http.await.context("the HTTP port has failed") });

        let Some(station) = stop.run_until_cancelled(self.open()).await.transpose()? else { return Ok(()) };
        parts.station.get_or_init(|| station.clone());
        let (peer, running) = (Arc::new(settings.bind(settings.ports.peer)?), station.clone());
        tasks.spawn(async move { Err(running.run().await.into()) });
        let broker = tokio::select! {
            broker = Broker::start(station.clone(), options::broker(settings)) => broker?,
            served = serve_peers(peer.clone(), station.routes()) => return served,
            ended = first_end(&mut tasks) => return Err(ended),
            () = stop.cancelled() => return Ok(()),
        };

        let front = Front::new(settings, station.disk().clone(), broker.clone(), stop.clone());
        parts.broker.get_or_init(|| broker.clone());
        parts.control.get_or_init(|| front.control().clone());
        // These go on until the very end, since a hand-over needs them.
        tasks.spawn(serve_peers(peer, front.control().serve(station.routes())));
        let running = broker.clone();
        tasks.spawn(async move { Err(running.run().await.into()) });
        let served = futures::future::try_join(front.run(ClientPorts::bind(settings)?), self.announce(&broker));
        tokio::select! {
            ended = first_end(&mut tasks) => return Err(ended),
            served = served => served?,
        };
        _ = timeout(FAREWELL_TIMEOUT, broker.settle()).await;
        timeout(FLUSH_TIMEOUT, broker.replica().shut_down())
            .await
            .context("the disk has not finished the last flush")??;
        tracing::info!("stopped");
        Ok(())
    }

    async fn open(&self) -> anyhow::Result<Arc<Station>> {
        sleep(self.pause).await;
        let (options, dir) = (options::raft(&self.settings), self.settings.data_dir.clone());
        let open = move || Disk::open(Arc::new(OsFs), &dir, &options).map(|disk| Station::new(disk, options));
        Ok(spawn_blocking(open).await??)
    }

    async fn announce(&self, broker: &Broker) -> anyhow::Result<()> {
        let (Settings { group, node_id, listen, .. }, mut readiness) = (&self.settings, broker.readiness());
        if self.stop.run_until_cancelled(async { readiness.wait_for(|&ready| ready).await.map(drop) }).await.is_some() {
            tracing::info!(group, node = node_id, %listen, "ready");
            self.ready.notify_one();
        }
        Ok(())
    }
}

async fn first_end(tasks: &mut Tasks) -> anyhow::Error {
    match tasks.join_next().await {
        Some(Ok(Err(error))) => error,
        Some(Err(panic)) => panic.into(),
        Some(Ok(Ok(()))) | None => anyhow!("a listener has closed"),
    }
}

/// The listener is shared, because the routes grow once the broker has started.
async fn serve_peers(listener: Arc<TcpListener>, routes: Routes) -> anyhow::Result<()> {
    let incoming = stream::unfold(listener, |listener| async {
        let accepted = listener.accept().await.and_then(|(stream, _)| stream.set_nodelay(true).map(|()| stream));
        if accepted.is_err() {
            sleep(ACCEPT_ERROR_PAUSE).await;
        }
        Some((accepted, listener))
    });
    peer_server().add_routes(routes).serve_with_incoming(Box::pin(incoming)).await.context("the peer port has failed")
}
