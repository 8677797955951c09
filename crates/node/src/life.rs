//! A node's parts, wired together.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use ferrymq_broker::Broker;
use ferrymq_commitlog::OsFs;
use ferrymq_raft::{Disk, LocalMember};
use futures::FutureExt;
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::{JoinSet, spawn_blocking};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use super::front::{ClientPorts, Front};
use super::{Defences, options};
use crate::settings::Settings;
use ferrymq_admin::Parts;

/// How long a stopping node waits for the log to take in that its clients are gone.
const FAREWELL_TIMEOUT: Duration = Duration::from_millis(500);
/// A disk that hangs must not keep the node from stopping.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);

type Tasks = JoinSet<anyhow::Result<()>>;

pub(super) struct Life {
    pub settings: Settings,
    pub defences: Defences,
    pub stop: CancellationToken,
    pub ready: Arc<Notify>,
    /// Why the last one has ended.
    pub after: Option<String>,
    /// Before the disk is opened.
    pub pause: Duration,
}

impl Life {
    pub async fn run(self, http: std::net::TcpListener, clients: &Handle) -> anyhow::Result<()> {
        let Self { settings, defences, stop, .. } = &self;
        let (parts, mut tasks) = (
            Arc::new(Parts::new(crate::options::admin(settings, defences), stop.clone(), self.after.clone())),
            Tasks::new(),
        );
        let http = parts.clone().serve(TcpListener::from_std(http)?);
        tasks.spawn(async { http.await.context("the HTTP port has failed") });

        let Some(local) = stop.run_until_cancelled(self.open()).await.transpose()? else { return Ok(()) };
        parts.local.get_or_init(|| local.clone());
        let (peer, running) = (Arc::new(settings.bind(settings.ports.peer)?), local.clone());
        tasks.spawn(async move { Err(running.run().await.into()) });
        let serve_peers = |routes: Routes| {
            defences.peers.clone().serve(peer.clone(), defences.guard.clone(), parts.add_for_peers(routes))
        };
        let broker = tokio::select! {
            broker = Broker::start(local.clone(), options::broker(settings, &defences.guard)) => broker?,
            served = serve_peers(local.routes()) => return served,
            ended = first_end(&mut tasks) => return Err(ended),
            () = stop.cancelled() => return Ok(()),
        };

        let front = Front::new(settings, defences, local.disk().clone(), broker.clone(), stop.clone());
        parts.listener.get_or_init(|| front.default_listener().clone());
        parts.broker.get_or_init(|| broker.clone());
        parts.control.get_or_init(|| front.control().clone());
        // These go on until the very end, since a hand-over needs them.
        tasks.spawn(serve_peers(front.control().serve(ferrymq_admin::serve_siblings(&broker, local.routes()))));
        tasks.spawn(broker.clone().keep_sampling().map(|never| match never {}));
        let running = broker.clone();
        tasks.spawn(async move { Err(running.run().await.into()) });
        let served =
            futures::future::try_join(front.run(ClientPorts::bind(settings)?, clients), self.announce(&broker));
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

    async fn open(&self) -> anyhow::Result<Arc<LocalMember>> {
        sleep(self.pause).await;
        let options = ferrymq_raft::Options { dialer: self.defences.peers.dialer(), ..options::raft(&self.settings) };
        let dir = self.settings.data_dir.clone();
        let open = move || Disk::open(Arc::new(OsFs), &dir, &options).map(|disk| LocalMember::new(disk, options));
        Ok(spawn_blocking(open).await??)
    }

    async fn announce(&self, broker: &Broker) -> anyhow::Result<()> {
        let (Settings { group, node_id, listen, .. }, mut readiness) = (&self.settings, broker.readiness());
        if self.stop.run_until_cancelled(async { readiness.wait_for(|&ready| ready).await.map(drop) }).await.is_some() {
            if let Some(lack) = self.settings.lack_of_users().filter(|_| !broker.guard().has_users()) {
                return Err(lack);
            }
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
