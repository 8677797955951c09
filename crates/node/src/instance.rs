//! One instance of a node, from opening its disk to its end: every part, started in order and wired together.
//!
//! The HTTP port answers first, so that a probe can see why the node is not ready. The peer port follows, because a
//! repair needs it, and the client ports come last. They stop in the opposite order.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use ferrymq_admin::AdminApi;
use ferrymq_broker::Broker;
use ferrymq_commitlog::OsFs;
use futures::FutureExt;
use futures::future::try_join;
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::service::Routes;

use crate::frontend::{Frontend, bind_client_ports};
use crate::settings::Settings;
use crate::{Member, Network, options};

/// A disk that hangs must not keep the node from stopping.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(10);

type Tasks = JoinSet<anyhow::Result<()>>;

pub(crate) struct Instance {
    pub settings: Settings,
    pub network: Network,
    pub raft_options: ferrymq_raft::Options,
    pub stop: CancellationToken,
    pub ready: Arc<Notify>,
    /// Why the previous instance has ended. Health probes are told this until the disk is open again.
    pub restart_cause: Option<String>,
    /// How long to wait before the disk is opened.
    pub pause: Duration,
}

impl Instance {
    /// The client ports are served on the runtime `clients`, and all else on the caller's.
    pub async fn run(self, http: std::net::TcpListener, clients: &Handle) -> anyhow::Result<()> {
        let Self { settings, network, stop, .. } = &self;
        let admin = AdminApi::new(options::admin(settings, network), stop.clone(), self.restart_cause.clone());
        let (http, mut tasks) = (admin.clone().serve(TcpListener::from_std(http)?), Tasks::new());
        tasks.spawn(async { http.await.context("the HTTP port has failed") });

        let open = Member::open(Arc::new(OsFs), settings.data_dir.clone(), self.raft_options.clone());
        let opened = stop.run_until_cancelled(sleep(self.pause).then(|()| open)).await;
        let Some(mut member) = opened.transpose()? else { return Ok(()) };
        let (local, peer) = (member.local.clone(), Arc::new(settings.bind(settings.ports.peer)?));
        admin.set_member(local.clone());
        let serve_peers = |routes: Routes| {
            network.peers.clone().serve(peer.clone(), network.guard.clone(), admin.add_peer_services(routes))
        };
        let supervisor = tokio::select! {
            started = member.start_broker(options::broker(settings, &network.guard)) => started?,
            served = serve_peers(local.routes()) => return served,
            ended = first_end(&mut tasks) => return Err(ended),
            () = stop.cancelled() => return Ok(()),
        };

        let frontend = Frontend::new(settings, network, supervisor.clone(), stop.clone());
        admin.set_broker(supervisor.admin.clone(), frontend.listeners[0].clone());
        admin.set_control(frontend.control.clone());
        // The peer port goes on until the very end, since a hand-over needs it.
        tasks.spawn(serve_peers(frontend.control.serve(local.routes())));
        tokio::select! {
            error = member.failure() => return Err(error.into()),
            ended = first_end(&mut tasks) => return Err(ended),
            served = try_join(frontend.run(bind_client_ports(settings)?, clients), self.announce(&supervisor.broker)) => served?,
        };
        timeout(FLUSH_TIMEOUT, member.shut_down(&supervisor))
            .await
            .context("the disk has not finished the last flush")??;
        tracing::info!("stopped");
        Ok(())
    }

    /// Says when the node is first ready, or fails if only then it turns out that it must not serve.
    async fn announce(&self, broker: &Broker) -> anyhow::Result<()> {
        let (Settings { group, node_id, listen, .. }, mut readiness) = (&self.settings, broker.readiness());
        if self.stop.run_until_cancelled(async { readiness.wait_for(|&ready| ready).await.map(drop) }).await.is_some() {
            if let Some(lack) = self.settings.lack_of_users().filter(|_| !self.network.guard.has_users()) {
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
