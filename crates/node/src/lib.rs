//! One node, from start to stop. A repair, a snapshot or a failed disk ends one life of it and begins the next.

mod defences;
mod front;
mod life;
pub mod options;
mod peer_port;
pub mod settings;
pub mod text;

use std::net::TcpListener;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use ferrymq_raft::Error;
use tokio::sync::Notify;
use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

pub use self::defences::Defences;
use self::front::{ClientPorts, name_role};
use self::life::Life;
pub use self::peer_port::PeerPort;
use crate::settings::{Role, Settings};

/// A thread that is stuck on a broken disk must not keep the node from reporting that.
const END_TIMEOUT: Duration = Duration::from_secs(5);
const PAUSE_MIN: Duration = Duration::from_millis(250);
const PAUSE_MAX: Duration = Duration::from_secs(10);
/// A life that has lasted this long was no part of a loop.
const SETTLED_AFTER: Duration = Duration::from_secs(60);

/// Returns when `stop` is cancelled and the node has stopped, or after a fault that it cannot get over.
pub async fn run(settings: &Settings, stop: CancellationToken, on_ready: impl FnOnce() + Send) -> anyhow::Result<()> {
    let defences = Defences::new(settings)?;
    if settings.role == Role::Name {
        return name_role::run(settings, &defences, stop).await;
    }
    // First, so that a port in use leaves the data directory untouched. Clients are refused until there is a broker.
    drop(ClientPorts::bind(settings)?);
    let http = settings.bind(settings.ports.http)?.into_std()?;
    drop(settings.bind(settings.ports.peer)?);

    let ready = Arc::new(Notify::new());
    let lives = live(settings, &defences, &http, &stop, &ready);
    let announce = async {
        ready.notified().await;
        on_ready();
        std::future::pending().await
    };
    tokio::select! {
        ended = lives => ended,
        never = announce => never,
        never = defences.keep_reloading() => match never {},
    }
}

async fn live(
    settings: &Settings,
    defences: &Defences,
    http: &TcpListener,
    stop: &CancellationToken,
    ready: &Arc<Notify>,
) -> anyhow::Result<()> {
    let (mut after, mut pause, mut has_run) = (None, Duration::ZERO, false);
    loop {
        let (settings, http, born) = (settings.clone(), http.try_clone()?, Instant::now());
        let life = Life {
            settings,
            defences: defences.clone(),
            stop: stop.clone(),
            ready: ready.clone(),
            after: after.take(),
            pause,
        };
        // On runtimes of its own, so that its end drops every task, and with them the locks on its files.
        let ended = spawn_blocking(move || {
            let runtime = tokio::runtime::Runtime::new().context("cannot start the async runtime")?;
            // Among ten thousand busy connections, Raft's heartbeats would wait too long for their turn.
            let mut clients = tokio::runtime::Builder::new_multi_thread();
            let clients =
                clients.thread_name("clients").enable_all().build().context("cannot start the clients' runtime")?;
            let ended = runtime.block_on(life.run(http, clients.handle()));
            clients.shutdown_timeout(END_TIMEOUT);
            runtime.shutdown_timeout(END_TIMEOUT);
            ended
        });
        let Err(error) = ended.await? else { return Ok(()) };
        let is_settled = born.elapsed() > SETTLED_AFTER || !has_run;
        match error.downcast_ref::<Error>() {
            _ if stop.is_cancelled() && !matches!(error.downcast_ref(), Some(Error::Restart(_))) => return Err(error),
            Some(Error::Restart(cause)) => {
                tracing::warn!(cause, "starting again");
                pause = if is_settled { Duration::ZERO } else { (2 * pause).clamp(PAUSE_MIN, PAUSE_MAX) };
            }
            // After a first life, even a disk that has turned read-only or is still locked may come back.
            Some(cause) if cause.is_disk_failure() || (has_run && cause.is_disk_access()) => {
                tracing::error!(%cause, "the node is unready until its disk works again");
                pause = if is_settled { 4 * PAUSE_MIN } else { (2 * pause).clamp(PAUSE_MIN, PAUSE_MAX) };
            }
            _ => return Err(error),
        }
        (after, has_run) = (Some(error.to_string()), true);
    }
}
