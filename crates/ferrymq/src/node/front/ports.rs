//! The ports that clients use, bound and not yet served.

use anyhow::Context;
use ferrymq_grpc::Tls;
use ferrymq_remoting::Listeners;
use tokio::net::TcpListener;

use crate::settings::Settings;

pub struct ClientPorts {
    pub(super) remoting: Listeners,
    pub(super) grpc: TcpListener,
    pub(super) tls: Tls,
}

impl ClientPorts {
    pub fn bind(settings: &Settings) -> anyhow::Result<Self> {
        let (bind, ports) = (|port| settings.bind(port), settings.ports);
        let remoting = Listeners { name: bind(ports.name)?, broker: bind(ports.broker)?, vip: bind(ports.vip)? };
        Ok(Self { remoting, grpc: bind(ports.grpc)?, tls: tls(settings)? })
    }
}

fn tls(settings: &Settings) -> anyhow::Result<Tls> {
    match (&settings.tls_certificate, &settings.tls_key) {
        (Some(certificate), Some(key)) => Tls::load(certificate, key).context("cannot use tls.certificate and tls.key"),
        _ => {
            let hosts = [&settings.advertise].into_iter().chain(&settings.group_address).cloned().collect();
            Tls::self_signed(hosts).context("cannot make a certificate")
        }
    }
}
