//! The side of a node that clients see: its listeners, its routes, and how it takes leave.

pub mod name_role;
mod own_group;
mod ports;

use std::sync::Arc;

use anyhow::Context;
use ferrymq_broker::Broker;
use ferrymq_control::Control;
use ferrymq_raft::{Disk, peer_endpoint};
use tokio_util::sync::CancellationToken;

use self::own_group::OwnGroup;
pub use self::ports::ClientPorts;
use crate::settings::{Settings, host_port};

pub struct Front {
    settings: Settings,
    broker: Arc<Broker>,
    own: Arc<OwnGroup>,
    control: Arc<Control>,
    stop: CancellationToken,
}

impl Front {
    pub fn new(settings: &Settings, disk: Arc<Disk>, broker: Arc<Broker>, stop: CancellationToken) -> Self {
        let own = Arc::new(OwnGroup::new(settings, disk, broker.clone(), stop.clone()));
        let described = own.clone();
        let control = Control::new(&settings.group, move |previous| described.group(previous));
        Self { settings: settings.clone(), broker, own, control, stop }
    }

    /// The peer port has to serve it.
    pub fn control(&self) -> &Arc<Control> {
        &self.control
    }

    /// Serves clients until `stop` is cancelled, and returns once the node has handed over and they are gone. The
    /// broker and the peer port have to run until then.
    pub async fn run(&self, ports: ClientPorts) -> anyhow::Result<()> {
        let Self { settings, broker, control, .. } = self;
        let addresses = settings.control.iter().map(|address| peer_endpoint(address));
        let addresses = addresses.collect::<Result<_, _>>().context("cannot use the control addresses")?;
        let host = settings.group_address.as_ref().unwrap_or(&settings.advertise);
        let options = ferrymq_remoting::Options {
            store_address: host_port(host, settings.ports.broker),
            idle_timeout: settings.idle_timeout,
            stock_broker_timeout: settings.stock_broker_timeout,
        };
        let close = CancellationToken::new();
        let sdks = ferrymq_grpc::serve(broker.clone(), control.clone(), ports.grpc, ports.tls, close.clone());
        let clients = ferrymq_remoting::serve(broker.clone(), control.clone(), ports.remoting, options, close.clone());
        let life = async {
            self.stop.cancelled().await;
            broker.replica().hand_over().await;
            close.cancel();
        };
        tokio::select! {
            (served, ..) = futures::future::join3(sdks, clients, life) => served.context("the gRPC port has failed"),
            never = control.run(addresses) => match never {},
            never = self.own.follow(|| control.refresh()) => match never {},
        }
    }
}
