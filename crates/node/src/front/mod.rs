//! The side of a node that clients see: its listeners, its routes, and how it takes leave.

mod drain;
pub mod name_role;
mod options;
mod own_group;
mod ports;
mod readers;

use std::sync::Arc;

use anyhow::Context;
use ferrymq_admin::SiblingCalls;
use ferrymq_broker::Supervisor;
use ferrymq_control::Control;
use ferrymq_net::{Listener, Shutdown};
use ferrymq_raft::Disk;
use futures::FutureExt;
use futures::future::{try_join, try_join_all};
use tokio::runtime::Handle;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::own_group::OwnGroup;
pub use self::ports::ClientPorts;
use crate::Defences;
use crate::settings::Settings;

pub struct Front {
    settings: Settings,
    defences: Defences,
    supervisor: Arc<Supervisor>,
    siblings: Arc<SiblingCalls>,
    own: Arc<OwnGroup>,
    control: Arc<Control>,
    /// In the order of the settings.
    listeners: Vec<Arc<Listener>>,
    shutdown: Shutdown,
    stop: CancellationToken,
}

impl Front {
    pub fn new(
        settings: &Settings,
        defences: &Defences,
        disk: Arc<Disk>,
        supervisor: Arc<Supervisor>,
        stop: CancellationToken,
    ) -> Self {
        let own = Arc::new(OwnGroup::new(settings, disk, supervisor.clone(), stop.clone()));
        let (control, shutdown) = (
            Control::new(Some(own.clone()), defences.peers.control_dialer(), defences.guard.directory().clone()),
            Shutdown::default(),
        );
        let (name, siblings) = (settings.group.clone(), SiblingCalls::new(supervisor.replica.local().clone()));
        supervisor.metadata.set_other_brokers(readers::Routed {
            control: Arc::downgrade(&control),
            siblings: siblings.clone(),
            name,
        });
        let listeners =
            settings.listeners.iter().map(|listener| options::listener(listener, defences, &shutdown)).collect();
        Self {
            settings: settings.clone(),
            defences: defences.clone(),
            supervisor,
            siblings,
            own,
            control,
            listeners,
            shutdown,
            stop,
        }
    }

    /// The peer port has to serve it.
    pub fn control(&self) -> &Arc<Control> {
        &self.control
    }

    pub fn default_listener(&self) -> &Arc<Listener> {
        &self.listeners[0]
    }

    /// Serves clients until `stop` is cancelled, and returns once the node has handed over and they are gone. The
    /// broker and the peer port have to run until then.
    pub async fn run(&self, ClientPorts { bound }: ClientPorts, clients: &Handle) -> anyhow::Result<()> {
        let Self { settings, defences, supervisor, siblings, control, .. } = self;
        let broker = &supervisor.broker;
        let mut resolvers = JoinSet::new();
        for listener in self.listeners.iter().cloned() {
            resolvers.spawn(async move { listener.store_host.keep_resolving().await });
        }
        let edges = self.listeners.iter().zip(bound).map(|(listener, (remoting, grpc))| {
            let options = options::remoting(settings, defences, listener.clone());
            let served = clients.spawn(try_join(
                ferrymq_remoting::serve(broker.clone(), control.clone(), remoting, options).map(Ok),
                ferrymq_grpc::serve(broker.clone(), defences.guard.clone(), control.clone(), listener.clone(), grpc),
            ));
            AbortOnDropHandle::new(served).map(|ended| ended.map_err(std::io::Error::other).flatten())
        });
        let life = async {
            self.stop.cancelled().await;
            self.drain().await;
            Ok(())
        };
        let peers = Vec::from_iter(settings.peers.values().cloned());
        tokio::select! {
            served = try_join(try_join_all(edges), life) => served.map(drop).context("the gRPC port has failed"),
            never = control.run(options::control_addresses(settings), &peers) => match never {},
            never = self.own.keep_describing(control) => match never {},
            never = defences.keep_adding_clusters(control) => match never {},
            never = defences.clients.flow.schedule_reads(clients) => match never {},
            never = self.own.keep_copying(control) => match never {},
            never = self.own.keep_noting_neighbours(control) => match never {},
            never = readers::keep_learning(supervisor, siblings, control) => match never {},
        }
    }
}
