//! Sockets and blocking threads. A replica gets them only here, so that a simulation can stand in for both.

use std::io;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures::future::BoxFuture;
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tonic::transport::{Channel, Endpoint};

/// A simulation, which runs every replica of the process on one thread and knows whose turn it is.
pub trait Simulator: Sync {
    /// Makes a channel that connects when it is first used.
    fn channel(&self, endpoint: Endpoint) -> Channel;

    /// Opens a connection and closes it.
    fn probe_port(&self, address: String) -> BoxFuture<'static, io::Result<()>>;

    /// Stands for the time that passes before a piece of blocking work, and again after it.
    fn disk_wait(&self) -> BoxFuture<'static, ()>;

    /// How long a sync is to have taken, since no time passes during one.
    fn sync_time(&self) -> Duration;
}

static SIMULATOR: OnceLock<&dyn Simulator> = OnceLock::new();

/// Puts `simulator` in place of the sockets and threads for the rest of the process.
pub fn simulate(simulator: &'static dyn Simulator) {
    assert!(SIMULATOR.set(simulator).is_ok(), "a process has one simulation");
}

/// Does what tokio's function of this name does, unless a simulation is running.
pub fn spawn_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    let Some(simulator) = SIMULATOR.get() else { return tokio::task::spawn_blocking(work) };
    tokio::spawn(async move {
        simulator.disk_wait().await;
        let result = work();
        simulator.disk_wait().await;
        result
    })
}

/// Runs `work` on a blocking thread, and passes its panic on.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match spawn_blocking(work).await {
        Ok(value) => value,
        Err(error) => match error.try_into_panic() {
            Ok(panic) => std::panic::resume_unwind(panic),
            // The runtime is shutting down, and drops this task next.
            Err(_) => std::future::pending().await,
        },
    }
}

/// How long blocking work may wait for a task. In a simulation no task runs meanwhile.
pub(crate) fn thread_patience(wanted: Duration) -> Duration {
    SIMULATOR.get().map_or(wanted, |_| Duration::ZERO)
}

pub(crate) fn sync_time(measured: Duration) -> Duration {
    SIMULATOR.get().map_or(measured, |simulator| simulator.sync_time())
}

/// Makes a channel that connects when it is first used. It is where a node proves to its peers that it belongs.
pub type Dialer = Arc<dyn Fn(Endpoint) -> Channel + Send + Sync>;

pub(crate) fn plain_dialer() -> Dialer {
    Arc::new(|endpoint| match SIMULATOR.get() {
        Some(simulator) => simulator.channel(endpoint),
        None => endpoint.connect_lazy(),
    })
}

pub(crate) async fn probe_port(address: String) -> io::Result<()> {
    match SIMULATOR.get() {
        Some(simulator) => simulator.probe_port(address).await,
        None => TcpStream::connect(address).await.map(drop),
    }
}
