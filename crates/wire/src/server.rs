//! Accepts connections, and gives each a task of its own.
//!
//! Every connection within the limit is registered from before its first request until after its last, so a shutdown
//! misses none.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_net::{Accepted, Admission, ConnectionPermit, OVER_LIMIT_GRACE};
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::driver::Driver;
use crate::{CloseReason, Connection, ConnectionOptions, Router};

/// An observer is told of each connection, on that connection's task.
pub trait Observer: Send + Sync + 'static {
    /// Runs before the first request.
    fn connected(&self, _connection: &Connection) {}

    /// Runs once, after the last request was handed to its handler.
    fn closed(&self, _connection: &Connection, _reason: &CloseReason) {}
}

#[derive(Clone, Default)]
pub struct ServerOptions {
    pub connection: ConnectionOptions,
    pub admission: Admission,
    /// Requires a PROXY header on each connection, and takes the addresses from that.
    pub proxy_protocol: bool,
    pub observer: Option<Arc<dyn Observer>>,
}

/// A handle to a running server. Dropping it does not stop the server.
#[derive(Clone)]
pub struct Server(Arc<Shared>);

struct Shared {
    router: Arc<Router>,
    options: ServerOptions,
    shutdown: CancellationToken,
    connections: Mutex<HashMap<u64, Connection>>,
    tasks: TaskTracker,
}

impl Server {
    /// Serves `port` in the background until `shutdown` is cancelled, and then closes every connection.
    pub fn serve(
        port: TcpListener,
        router: impl Into<Arc<Router>>,
        options: ServerOptions,
        shutdown: CancellationToken,
    ) -> Self {
        let (connections, tasks) = Default::default();
        let server = Self(Arc::new(Shared { router: router.into(), options, shutdown, connections, tasks }));
        server.0.tasks.spawn(server.clone().accept(port));
        server.0.tasks.close();
        server
    }

    pub fn connection_count(&self) -> usize {
        self.0.connections.lock().len()
    }

    /// Closes the current connections and goes on listening.
    pub fn close_connections(&self) {
        self.0.connections.lock().values().for_each(Connection::close);
    }

    /// Has the connections that were open at `opened_by` [retire](Connection::retire), and goes on listening.
    pub fn retire_connections(&self, opened_by: Instant, patience: Duration) {
        let connections = self.0.connections.lock();
        connections.values().filter(|it| it.opened_at() <= opened_by).for_each(|it| it.retire(patience));
    }

    /// Waits until shutdown has closed the port and every connection.
    pub async fn stopped(&self) {
        self.0.tasks.wait().await;
    }

    async fn accept(self, port: TcpListener) {
        while let Some(accepted) = self.0.shutdown.run_until_cancelled(self.0.options.admission.accept(&port)).await {
            self.0.tasks.spawn(self.clone().serve_connection(accepted));
        }
        drop(port);
        self.close_connections();
    }

    async fn serve_connection(self, mut accepted: Accepted) {
        let Shared { router, options, shutdown, connections, .. } = &*self.0;
        if options.proxy_protocol && shutdown.run_until_cancelled(accepted.read_proxy_header()).await != Some(true) {
            return;
        }
        let Accepted { stream, addresses, permit } = accepted;
        let mut driver = Driver::new(stream, addresses, router.clone(), options.connection, &options.admission.flow);
        if let Some(refusal) = permit.refusal.clone() {
            driver.refuse_all(refusal);
            // The close sends the client to another node.
            return tokio::time::timeout(OVER_LIMIT_GRACE, Box::pin(driver.run(|_, _| {}))).await.unwrap_or(());
        }
        let registration = Registration { server: &self, id: driver.connection().id(), _permit: permit };
        connections.lock().insert(registration.id, driver.connection().clone());
        // The shutdown may have closed the others before this one was among them.
        if shutdown.is_cancelled() {
            driver.connection().close();
        }
        if let Some(observer) = &options.observer {
            observer.connected(driver.connection());
        }
        let on_close = |connection: &Connection, reason: &CloseReason| {
            drop(registration);
            if let Some(observer) = &options.observer {
                observer.closed(connection, reason);
            }
        };
        driver.run(on_close).await;
    }
}

/// Unregisters a connection and frees its permit, however its task ends.
struct Registration<'a> {
    server: &'a Server,
    id: u64,
    _permit: ConnectionPermit,
}

impl Drop for Registration<'_> {
    fn drop(&mut self) {
        self.server.0.connections.lock().remove(&self.id);
    }
}
