//! Runs the three ports of one listener: the name port, the broker port and the VIP port.
//!
//! While the node is unready it keeps no connection open, so that clients try another node.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_access::Guard;
use ferrymq_broker::Broker;
use ferrymq_control::Control;
use ferrymq_net::Listener;
use ferrymq_wire::{ConnectionOptions, Observer, Router, Server, ServerOptions};
use tokio::net::TcpListener;

use crate::broker::Edge;
use crate::drain;
use crate::handlers::Untrusted;
use crate::name::Names;

const TURN_AWAY_INTERVAL: Duration = Duration::from_millis(250);

pub struct Ports {
    pub name: TcpListener,
    pub broker: TcpListener,
    pub vip: TcpListener,
}

#[derive(Clone)]
pub struct Options {
    pub listener: Arc<Listener>,
    pub guard: Arc<Guard>,
    pub idle_timeout: Duration,
    /// How long a stock broker's registration lasts, if it names no timeout of its own.
    pub stock_broker_timeout: Duration,
}

impl Options {
    fn names(&self, broker: Option<Arc<Broker>>, control: Arc<Control>) -> Arc<Names> {
        let Self { guard, listener, stock_broker_timeout, .. } = self.clone();
        Arc::new(Names { broker, control, guard, listener, stock_broker_timeout })
    }

    fn serve(&self, port: TcpListener, router: Arc<Router>, observer: Arc<dyn Observer>) -> Server {
        let connection = ConnectionOptions { idle_timeout: self.idle_timeout, ..ConnectionOptions::default() };
        let (admission, proxy_protocol) = (self.listener.admission.clone(), self.listener.proxy_protocol);
        let options = ServerOptions { connection, admission, proxy_protocol, observer: Some(observer) };
        Server::serve(port, router, options, self.listener.shutdown.close.clone())
    }
}

/// Serves until the listener is closed and every connection has ended.
pub async fn serve(broker: Arc<Broker>, control: Arc<Control>, ports: Ports, options: Options) {
    let names = options.names(Some(broker.clone()), control.clone());
    let edge = Arc::new(Edge::new(broker, options.guard.clone(), control, options.listener.clone()));
    let router = Arc::new(crate::broker::router(&edge));
    let servers = [
        options.serve(ports.name, crate::name::router(&names).into(), Arc::new(Untrusted)),
        options.serve(ports.broker, router.clone(), edge.clone()),
        options.serve(ports.vip, router, edge.clone()),
    ];
    // The name port serves to the end, since that is where clients learn of another node.
    let [_, broker_ports @ ..] = &servers;
    tokio::select! {
        _ = futures::future::join_all(servers.iter().map(Server::stopped)) => {}
        never = turn_away_while_unready(&edge.broker, &servers) => match never {},
        never = drain::move_clients_off(&edge.listener, broker_ports) => match never {},
    }
}

/// As [`serve`], for a node that has no group.
pub async fn serve_names(control: Arc<Control>, port: TcpListener, options: Options) {
    let names = options.names(None, control);
    options.serve(port, crate::name::router(&names).into(), Arc::new(Untrusted)).stopped().await;
}

/// Closes the connections while the node is unready, since stock clients try another address only when one closes.
async fn turn_away_while_unready(broker: &Broker, servers: &[Server]) -> Infallible {
    let mut readiness = broker.readiness();
    loop {
        _ = readiness.wait_for(|&ready| !ready).await;
        servers.iter().for_each(Server::close_connections);
        tokio::time::sleep(TURN_AWAY_INTERVAL).await;
    }
}
