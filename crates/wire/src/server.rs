//! The listening side.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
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
    pub observer: Option<Arc<dyn Observer>>,
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self { connection: ConnectionOptions::default(), connections_max: 50_000, observer: None }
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
        let mut acceptor = Acceptor { server: server.clone(), router: router.into(), options, warned_at: None };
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

    /// Waits until shutdown has closed the listener and every connection.
    pub async fn stopped(&self) {
        self.tasks.wait().await;
    }
}

struct Acceptor {
    server: Server,
    router: Arc<Router>,
    options: ServerOptions,
    warned_at: Option<Instant>,
}

impl Acceptor {
    async fn run(&mut self, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((stream, _)) if self.server.connection_count() < self.options.connections_max => self.admit(stream),
                Ok((_, peer)) => {
                    if self.may_warn() {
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

    fn admit(&self, stream: TcpStream) {
        let driver = match Driver::new(stream, self.router.clone(), self.options.connection) {
            Ok(driver) => driver,
            Err(error) => return tracing::debug!(%error, "a connection was lost as it was accepted"),
        };
        let registration = Registration::new(&self.server, driver.connection());
        let observer = self.options.observer.clone();
        self.server.tasks.spawn(async move {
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
}

impl Registration {
    fn new(server: &Server, connection: &Connection) -> Self {
        server.connections.lock().insert(connection.id(), connection.clone());
        Self { server: server.clone(), id: connection.id() }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.server.connections.lock().remove(&self.id);
    }
}
