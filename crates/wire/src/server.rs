//! The listening side.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_listener::Ends;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::connection::Driver;
use crate::{CloseReason, Connection, ConnectionOptions, Router};

/// With no descriptors left the listener stays readable, so trying again at once would spin.
const ACCEPT_ERROR_PAUSE: Duration = Duration::from_millis(50);
const WARNING_INTERVAL: Duration = Duration::from_secs(5);

/// Is told of each connection, on that connection's task.
pub trait Observer: Send + Sync + 'static {
    /// Comes before the first request.
    fn connected(&self, _connection: &Connection) {}

    /// Comes once, after the last request was handed to its handler.
    fn closed(&self, _connection: &Connection, _reason: &CloseReason) {}
}

#[derive(Clone)]
pub struct ServerOptions {
    pub connection: ConnectionOptions,
    /// Further connections are accepted and closed at once, so that their clients try another node.
    pub connections_max: usize,
    /// Requires a PROXY header on each connection, and takes the addresses from that.
    pub proxy_protocol: bool,
    pub observer: Option<Arc<dyn Observer>>,
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self {
            connection: ConnectionOptions::default(),
            connections_max: 50_000,
            proxy_protocol: false,
            observer: None,
        }
    }
}

/// A handle to a running listener. Dropping it does not stop the listener.
#[derive(Clone)]
pub struct Server {
    connections: Arc<Mutex<HashMap<u64, Connection>>>,
    tasks: TaskTracker,
}

impl Server {
    /// Serves `listener` in the background until `shutdown` is cancelled, and then closes every connection.
    pub fn serve(
        listener: TcpListener,
        router: impl Into<Arc<Router>>,
        options: ServerOptions,
        shutdown: CancellationToken,
    ) -> Self {
        let server = Self { connections: Arc::default(), tasks: TaskTracker::new() };
        let slots = Arc::new(Semaphore::new(options.connections_max.min(Semaphore::MAX_PERMITS)));
        let mut acceptor = Acceptor {
            server: server.clone(),
            router: router.into(),
            options,
            slots,
            shutdown: shutdown.clone(),
            warned_at: None,
        };
        server.tasks.spawn(async move {
            shutdown.run_until_cancelled(acceptor.run(listener)).await;
            acceptor.server.close_connections();
        });
        server.tasks.close();
        server
    }

    pub fn connection_count(&self) -> usize {
        self.connections.lock().len()
    }

    /// Closes the current connections and goes on listening.
    pub fn close_connections(&self) {
        self.connections.lock().values().for_each(Connection::close);
    }

    /// Has the connections that were open at `opened_by` [retire](Connection::retire), and goes on listening.
    pub fn retire_connections(&self, opened_by: Instant, patience: Duration) {
        let connections = self.connections.lock();
        connections.values().filter(|it| it.opened_at() <= opened_by).for_each(|it| it.retire(patience));
    }

    /// Waits until shutdown has closed the listener and every connection.
    pub async fn stopped(&self) {
        self.tasks.wait().await;
    }
}

struct Acceptor {
    server: Server,
    router: Arc<Router>,
    options: ServerOptions,
    slots: Arc<Semaphore>,
    shutdown: CancellationToken,
    warned_at: Option<Instant>,
}

impl Acceptor {
    async fn run(&mut self, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((stream, peer)) => {
                    if let Ok(slot) = self.slots.clone().try_acquire_owned() {
                        self.admit(stream, slot);
                    } else if self.may_warn() {
                        let limit = self.options.connections_max;
                        tracing::warn!(%peer, limit, "refusing connections: the limit is reached");
                    }
                }
                Err(error) => {
                    if self.may_warn() {
                        tracing::warn!(%error, "cannot accept connections; if files ran out, raise `ulimit -n`");
                    }
                    tokio::time::sleep(ACCEPT_ERROR_PAUSE).await;
                }
            }
        }
    }

    fn admit(&self, mut stream: TcpStream, slot: OwnedSemaphorePermit) {
        let (server, router, shutdown) = (self.server.clone(), self.router.clone(), self.shutdown.clone());
        let ServerOptions { connection: options, proxy_protocol, observer, .. } = self.options.clone();
        self.server.tasks.spawn(async move {
            let accepted = shutdown.run_until_cancelled(Ends::accept(&mut stream, proxy_protocol)).await;
            let Some(ends) = accepted.flatten() else { return };
            let driver = match Driver::new(stream, ends, router, options) {
                Ok(driver) => driver,
                Err(error) => return tracing::debug!(%error, "a connection was lost as it was accepted"),
            };
            let registration = Registration::new(server, driver.connection(), slot);
            // The shutdown may have closed the others before this one was among them.
            if shutdown.is_cancelled() {
                driver.connection().close();
            }
            if let Some(observer) = &observer {
                observer.connected(driver.connection());
            }
            let on_close = |connection: &Connection, reason: &CloseReason| {
                drop(registration);
                if let Some(observer) = &observer {
                    observer.closed(connection, reason);
                }
            };
            driver.run(on_close).await;
        });
    }

    fn may_warn(&mut self) -> bool {
        let is_due = self.warned_at.is_none_or(|warned_at| warned_at.elapsed() >= WARNING_INTERVAL);
        if is_due {
            self.warned_at = Some(Instant::now());
        }
        is_due
    }
}

/// A connection's place under the limit, given back however its task ends.
struct Registration {
    server: Server,
    id: u64,
    _slot: OwnedSemaphorePermit,
}

impl Registration {
    fn new(server: Server, connection: &Connection, slot: OwnedSemaphorePermit) -> Self {
        server.connections.lock().insert(connection.id(), connection.clone());
        Self { server, id: connection.id(), _slot: slot }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.server.connections.lock().remove(&self.id);
    }
}
