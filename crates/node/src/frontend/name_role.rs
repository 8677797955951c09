//! Runs a node of the name role, which serves routes, belongs to no group and keeps no data.

use std::time::Duration;

use anyhow::Context;
use ferrymq_admin::AdminApi;
use ferrymq_net::Shutdown;
use futures::future::join_all;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::settings::Settings;
use crate::{Network, options};

/// How long the running groups get to connect before routes are served. A route that lacks one would stall its queues for 30 s.
const WARM_UP: Duration = Duration::from_millis(1500);

/// Returns when `stop` is cancelled, or after a fault.
pub async fn run(settings: &Settings, network: &Network, stop: CancellationToken) -> anyhow::Result<()> {
    let (peer, http) = (settings.bind(settings.ports.peer)?, settings.bind(settings.ports.http)?);
    let ports = settings.listeners.iter().map(|listener| Ok((listener, listener.bind(listener.ports.name)?)));
    let ports = ports.collect::<anyhow::Result<Vec<_>>>()?;
    let (control, warm_at) = (network.control(None), Instant::now() + WARM_UP);

    let peers = network.peers.clone().serve(peer.into(), network.guard.clone(), control.serve(Default::default()));
    let waiting = "the node is waiting for the groups to connect".to_owned();
    let admin = AdminApi::new(options::admin(settings, network), stop.clone(), Some(waiting));
    let shutdown = Shutdown { close: stop.clone(), ..Shutdown::default() };
    let names = async {
        if stop.run_until_cancelled(sleep_until(warm_at)).await.is_some() {
            network.guard.set_caught_up();
            admin.set_control(control.clone());
            tracing::info!(listen = %settings.listen, "ready");
            let servers = ports.into_iter().map(|(listener, port)| {
                let options = options::remoting(settings, network, options::listener(listener, network, &shutdown));
                ferrymq_remoting::serve_names(control.clone(), port, options)
            });
            join_all(servers).await;
        }
        tracing::info!("stopped");
    };
    tokio::select! {
        () = names => Ok(()),
        served = peers => served,
        never = network.keep_reloading() => match never {},
        never = network.keep_adding_clusters(&control) => match never {},
        served = admin.clone().serve(http) => served.context("the HTTP port has failed"),
        never = control.run(options::control_addresses(settings), &[]) => match never {},
    }
}
