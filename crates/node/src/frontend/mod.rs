//! The side of a node that clients see: its listeners, the control plane that gives them routes, and its planned stop.

mod drain;
pub mod name_role;

mod own_group;

mod readers;

use std::sync::Arc;

use anyhow::Context;
use ferrymq_broker::Supervisor;
use ferrymq_control::Control;
use ferrymq_net::{Listener, Shutdown};
use futures::FutureExt;
use futures::future::{try_join, try_join_all};
use tokio::net::TcpListener;
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::own_group::OwnGroup;
use crate::settings::Settings;
use crate::{Network, options};

/// One listener's remoting ports and its gRPC port.
type ClientPorts = (ferrymq_remoting::Ports, TcpListener);

/// Binds the ports of every listener, in the order of the settings. They are served only once the node has a broker.
pub fn bind_client_ports(settings: &Settings) -> anyhow::Result<Vec<ClientPorts>> {
    let bound = settings.listeners.iter().map(|listener| {
        let (bind, ports) = (|port| listener.bind(port), listener.ports);
        let (name, broker, vip) = (bind(ports.name)?, bind(ports.broker)?, bind(ports.vip)?);
        Ok((ferrymq_remoting::Ports { name, broker, vip }, bind(ports.grpc)?))
    });
    bound.collect()
}

pub struct Frontend {
    settings: Settings,
    network: Network,
    supervisor: Arc<Supervisor>,

    own: Arc<OwnGroup>,
    /// The caller must serve it on the peer port.
    pub control: Arc<Control>,
    /// They are in the order of the settings, so the default listener is the first.
    pub listeners: Vec<Arc<Listener>>,
    shutdown: Shutdown,
    stop: CancellationToken,
}

impl Frontend {
    pub fn new(settings: &Settings, network: &Network, supervisor: Arc<Supervisor>, stop: CancellationToken) -> Self {
        let own = Arc::new(OwnGroup::new(settings, supervisor.clone(), stop.clone()));
        let (control, shutdown) = (network.control(Some(own.clone())), Shutdown::default());
        let others = readers::Routed { control: Arc::downgrade(&control), local: supervisor.replica.local().clone() };
        supervisor.metadata.set_other_brokers(others);
        let listeners = settings.listeners.iter().map(|it| options::listener(it, network, &shutdown)).collect();
        let (settings, network) = (settings.clone(), network.clone());
        Self { settings, network, supervisor, own, control, listeners, shutdown, stop }
    }

    /// Serves clients until `stop` is cancelled, and returns once the node has handed over and they are gone. The
    /// broker and the peer port have to run until then.
    pub async fn run(&self, bound: Vec<ClientPorts>, clients: &Handle) -> anyhow::Result<()> {
        let Self { settings, network, supervisor, control, .. } = self;
        let broker = &supervisor.broker;
        let mut resolvers = JoinSet::new();
        for listener in self.listeners.iter().cloned() {
            resolvers.spawn(async move { listener.store_host.keep_resolving().await });
        }
        let edges = self.listeners.iter().zip(bound).map(|(listener, (remoting, grpc))| {
            let options = options::remoting(settings, network, listener.clone());
            let served = clients.spawn(try_join(
                ferrymq_remoting::serve(broker.clone(), control.clone(), remoting, options).map(Ok),
                ferrymq_grpc::serve(broker.clone(), network.guard.clone(), control.clone(), listener.clone(), grpc),
            ));
            AbortOnDropHandle::new(served).map(|ended| ended.map_err(std::io::Error::other).flatten())
        });
        let drained = async {
            self.stop.cancelled().await;
            self.drain().await;
            Ok(())
        };
        let peers = Vec::from_iter(settings.peers.values().cloned());
        tokio::select! {
            served = try_join(try_join_all(edges), drained) => served.map(drop).context("the gRPC port has failed"),
            never = control.run(options::control_addresses(settings), &peers) => match never {},
            never = self.own.keep_describing(control) => match never {},
            never = network.keep_adding_clusters(control) => match never {},
            never = network.clients.flow.schedule_reads(clients) => match never {},
            never = self.own.keep_copying(control) => match never {},
            never = self.own.keep_noting_neighbours(control) => match never {},
            never = readers::keep_learning(supervisor, control) => match never {},
        }
    }
}
