//! A node that belongs to no group, and keeps no data.

use anyhow::Context;
use ferrymq_admin::Status;
use ferrymq_control::Control;
use ferrymq_raft::{peer_endpoint, peer_server};
use tokio_util::sync::CancellationToken;
use tonic::transport::server::TcpIncoming;

use crate::settings::Settings;

/// Returns when `stop` is cancelled, or after a fault.
pub async fn run(settings: &Settings, stop: CancellationToken) -> anyhow::Result<()> {
    let (peer, http) = (settings.bind(settings.ports.peer)?, settings.bind(settings.ports.http)?);
    let control = Control::new("", |_| None);
    let addresses = settings.control.iter().map(|address| peer_endpoint(address));
    let addresses = addresses.collect::<Result<_, _>>().context("cannot use the control addresses")?;
    let peers = peer_server().add_routes(control.serve(Default::default()));
    let health = || Status { ready: true, ..Status::default() };
    tokio::select! {
        served = peers.serve_with_incoming(TcpIncoming::from(peer).with_nodelay(Some(true))) => {
            served.context("the peer port has failed")
        }
        served = ferrymq_admin::serve(http, health, stop) => served.context("the HTTP port has failed"),
        never = control.run(addresses) => match never {},
    }
}
