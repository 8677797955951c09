//! The listening side.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_net::{AddressPair, Admission, ConnectionPermit, OVER_LIMIT_GRACE};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::connection::Driver;
use crate::{CloseReason, Connection, ConnectionOptions, Router};

/// Is told of each connection, on that connection's task.
pub trait Observer: Send + Sync + 'static {
    /// Comes before the first request.
    fn connected(&self, _connection: &Connection) {}

    /// Comes once, after the last request was handed to its handler.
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
        let acceptor = Acceptor { server: server.clone(), router: router.into(), options, shutdown: shutdown.clone() };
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
    shutdown: CancellationToken,
}

impl Acceptor {
    async fn run(&self, listener: TcpListener) {
        loop {
            let (socket, permit) = self.options.admission.accept(&listener).await;
            self.admit(socket, permit);
        }
    }

    fn admit(&self, mut socket: TcpStream, permit: ConnectionPermit) {
        let (server, router, shutdown) = (self.server.clone(), self.router.clone(), self.shutdown.clone());
        let ServerOptions { connection: options, admission, proxy_protocol, observer } = self.options.clone();
        self.server.tasks.spawn(async move {
            let accepted = shutdown.run_until_cancelled(AddressPair::accept(&mut socket, proxy_protocol)).await;
            let Some(addresses) = accepted.flatten() else { return };
            let mut driver = Driver::new(admission.open(socket), addresses, router, options, &admission);
            if let Some(refusal) = permit.refusal.clone() {
                driver.refuse_all(refusal);
                // The close sends the client to another node.
                return tokio::time::timeout(OVER_LIMIT_GRACE, Box::pin(driver.run(|_, _| {}))).await.unwrap_or(());
            }
            let registration = Registration::new(server, driver.connection(), permit);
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
}

/// A connection's place under the limit, given back however its task addresses.
struct Registration {
    server: Server,
    id: u64,
    _permit: ConnectionPermit,
}

impl Registration {
    fn new(server: Server, connection: &Connection, permit: ConnectionPermit) -> Self {
        server.connections.lock().insert(connection.id(), connection.clone());
        Self { server, id: connection.id(), _permit: permit }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.server.connections.lock().remove(&self.id);
    }
}
