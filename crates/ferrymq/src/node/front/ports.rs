//! The ports that clients use, bound and not yet served.

use std::collections::BTreeSet;

use anyhow::Context;
use ferrymq_grpc::Tls;
use tokio::net::TcpListener;

use crate::settings::{Listener, Settings};

pub struct ClientPorts {
    /// Those of remoting and of gRPC, in the order of the listeners.
    pub(super) bound: Vec<(ferrymq_remoting::Ports, TcpListener)>,
    pub(super) tls: Tls,
}

impl ClientPorts {
    pub fn bind(settings: &Settings) -> anyhow::Result<Self> {
        Ok(Self { bound: settings.listeners.iter().map(bind).collect::<Result<_, _>>()?, tls: tls(settings)? })
    }
}

fn bind(listener: &Listener) -> anyhow::Result<(ferrymq_remoting::Ports, TcpListener)> {
    let (bind, ports) = (|port| listener.bind(port), listener.ports);
    let remoting =
        ferrymq_remoting::Ports { name: bind(ports.name)?, broker: bind(ports.broker)?, vip: bind(ports.vip)? };
    Ok((remoting, bind(ports.grpc)?))
}

fn tls(settings: &Settings) -> anyhow::Result<Tls> {
    match (&settings.tls_certificate, &settings.tls_key) {
        (Some(certificate), Some(key)) => Tls::load(certificate, key).context("cannot use tls.certificate and tls.key"),
        _ => {
            let hosts = settings.listeners.iter().flat_map(|it| [&it.advertise].into_iter().chain(&it.group_address));
            let hosts = BTreeSet::from_iter(hosts).into_iter().cloned().collect();
            Tls::self_signed(hosts).context("cannot make a certificate")
        }
    }
}
