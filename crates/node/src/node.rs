//! Runs one node from its start to its stop, as a series of instances.
//!
//! A repair, a snapshot or a failed disk ends one instance, and the next opens the disk again within the same process.
//! Each instance has runtimes of its own, so that its end drops every task, and with them the locks on its files.

use std::net::TcpListener;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use ferrymq_raft::Error;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::sync::Notify;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use crate::frontend::{bind_client_ports, name_role};
use crate::instance::Instance;
use crate::settings::{Role, Settings};
use crate::{Network, options};

/// How long the tasks of an instance get to end. A thread that is stuck on a broken disk must not keep the node from
/// reporting that.
const END_TIMEOUT: Duration = Duration::from_secs(5);
const PAUSE_MIN: Duration = Duration::from_millis(250);
const PAUSE_MAX: Duration = Duration::from_secs(10);
/// An instance that has run for this long was no part of a restart loop.
const SETTLED_AFTER: Duration = Duration::from_secs(60);

pub struct Node {
    settings: Settings,
    network: Network,
    /// They follow from the settings. A test may replace the clocks and the measure of the volume.
    pub raft_options: ferrymq_raft::Options,
}

impl Node {
    /// Reads every file that the settings name, and binds no port yet.
    pub fn new(settings: Settings) -> anyhow::Result<Self> {
        let network = Network::new(&settings)?;
        let raft_options = ferrymq_raft::Options { dialer: network.peers.dialer(), ..options::raft(&settings) };
        Ok(Self { settings, network, raft_options })
    }

    /// Returns when `stop` is cancelled and the node has stopped, or after a fault that it cannot get over.
    pub async fn run(&self, stop: CancellationToken, on_ready: impl FnOnce() + Send) -> anyhow::Result<()> {
        if self.settings.role == Role::Name {
            return name_role::run(&self.settings, &self.network, stop).await;
        }
        let (http, ready) = (self.bind()?, Arc::new(Notify::new()));
        let announce = async {
            ready.notified().await;
            on_ready();
            std::future::pending().await
        };
        tokio::select! {
            ended = self.supervise(&http, &stop, &ready) => ended,
            never = announce => never,
            never = self.network.keep_reloading() => match never {},
        }
    }

    /// Runs one instance on the caller's runtime, whose time may be paused. Its tasks end only with that runtime.
    pub async fn run_once(&self, stop: CancellationToken) -> anyhow::Result<()> {
        self.instance(&stop, &Arc::default()).run(self.bind()?, &Handle::current()).await
    }

    /// Tries every port, so that one in use leaves the data directory untouched. It keeps only the HTTP port, which
    /// answers between instances too. Clients are refused until there is a broker.
    fn bind(&self) -> anyhow::Result<TcpListener> {
        let settings = &self.settings;
        drop(bind_client_ports(settings)?);
        let http = settings.bind(settings.ports.http)?.into_std()?;
        drop(settings.bind(settings.ports.peer)?);
        Ok(http)
    }

    fn instance(&self, stop: &CancellationToken, ready: &Arc<Notify>) -> Instance {
        Instance {
            settings: self.settings.clone(),
            network: self.network.clone(),
            raft_options: self.raft_options.clone(),
            stop: stop.clone(),
            ready: ready.clone(),
            restart_cause: None,
            pause: Duration::ZERO,
        }
    }

    async fn supervise(&self, http: &TcpListener, stop: &CancellationToken, ready: &Arc<Notify>) -> anyhow::Result<()> {
        let (mut restart_cause, mut pause) = (None, Duration::ZERO);
        loop {
            let (has_run, http, start) = (restart_cause.is_some(), http.try_clone()?, Instant::now());
            let instance = Instance { restart_cause, pause, ..self.instance(stop, ready) };
            let Err(error) = spawn_blocking(|| run_on_own_runtimes(instance, http)).await? else { return Ok(()) };
            let (is_settled, longer) =
                (start.elapsed() > SETTLED_AFTER || !has_run, (2 * pause).clamp(PAUSE_MIN, PAUSE_MAX));
            pause = match error.downcast_ref::<Error>() {
                Some(Error::Restart(cause)) => {
                    tracing::warn!(cause, "starting again");
                    if is_settled { Duration::ZERO } else { longer }
                }
                _ if stop.is_cancelled() => return Err(error),
                // Once the node has run, even a disk that has turned read-only or is still locked may come back.
                Some(cause) if cause.is_disk_failure() || (has_run && cause.is_disk_access()) => {
                    tracing::error!(%cause, "the node is unready until its disk works again");
                    if is_settled { 4 * PAUSE_MIN } else { longer }
                }
                _ => return Err(error),
            };
            restart_cause = Some(error.to_string());
        }
    }
}

fn run_on_own_runtimes(instance: Instance, http: TcpListener) -> anyhow::Result<()> {
    let runtime = Runtime::new().context("cannot start the async runtime")?;
    // Among ten thousand busy connections, Raft's heartbeats would wait too long for their turn.
    let clients = Builder::new_multi_thread().thread_name("clients").enable_all().build();
    let clients = clients.context("cannot start the clients' runtime")?;
    let ended = runtime.block_on(instance.run(http, clients.handle()));
    clients.shutdown_timeout(END_TIMEOUT);
    runtime.shutdown_timeout(END_TIMEOUT);
    ended
}
