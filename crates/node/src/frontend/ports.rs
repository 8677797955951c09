//! Binds the ports that clients use. They are served only once the node has a broker.

use tokio::net::TcpListener;

use crate::settings::{Listener, Settings};

pub struct ClientPorts {
    /// Each listener's remoting ports and gRPC port, in the order of the settings.
    pub(super) bound: Vec<(ferrymq_remoting::Ports, TcpListener)>,
}

impl ClientPorts {
    pub fn bind(settings: &Settings) -> anyhow::Result<Self> {
        Ok(Self { bound: settings.listeners.iter().map(bind).collect::<Result<_, _>>()? })
    }
}

fn bind(listener: &Listener) -> anyhow::Result<(ferrymq_remoting::Ports, TcpListener)> {
    let (bind, ports) = (|port| listener.bind(port), listener.ports);
    let remoting =
        ferrymq_remoting::Ports { name: bind(ports.name)?, broker: bind(ports.broker)?, vip: bind(ports.vip)? };
    Ok((remoting, bind(ports.grpc)?))
}
