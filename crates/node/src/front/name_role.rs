//! A node that belongs to no group, and keeps no data.

use std::time::Duration;

use anyhow::Context;
use ferrymq_control::Control;
use ferrymq_net::Shutdown;
use futures::future::join_all;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::options;
use crate::Defences;
use crate::settings::Settings;
use ferrymq_admin::AdminApi;

/// Within this time the running groups have connected. A route that lacks one would stall its queues for 30 s.
const WARM_UP: Duration = Duration::from_millis(1500);

/// Returns when `stop` is cancelled, or after a fault.
pub async fn run(settings: &Settings, defences: &Defences, stop: CancellationToken) -> anyhow::Result<()> {
    let (peer, http) = (settings.bind(settings.ports.peer)?, settings.bind(settings.ports.http)?);
    let ports = settings.listeners.iter().map(|listener| Ok((listener, listener.bind(listener.ports.name)?)));
    let ports = ports.collect::<anyhow::Result<Vec<_>>>()?;
    let (control, warm_at) = (
        Control::new(None, defences.peers.control_dialer(), defences.guard.directory().clone()),
        Instant::now() + WARM_UP,
    );

    let peers = defences.peers.clone().serve(peer.into(), defences.guard.clone(), control.serve(Default::default()));
    let waiting = "the node is waiting for the groups to connect".to_owned();
    let admin = AdminApi::new(crate::options::admin(settings, defences), stop.clone(), Some(waiting));
    let shutdown = Shutdown { close: stop.clone(), ..Shutdown::default() };
    let names = async {
        if stop.run_until_cancelled(sleep_until(warm_at)).await.is_some() {
            defences.guard.set_caught_up();
            admin.set_control(control.clone());
            tracing::info!(listen = %settings.listen, "ready");
            let servers = ports.into_iter().map(|(listener, port)| {
                let options = options::remoting(settings, defences, options::listener(listener, defences, &shutdown));
                ferrymq_remoting::serve_names(control.clone(), port.into(), options)
            });
            join_all(servers).await;
        }
        tracing::info!("stopped");
    };
    tokio::select! {
        () = names => Ok(()),
        served = peers => served,
        never = defences.keep_reloading() => match never {},
        never = defences.keep_adding_clusters(&control) => match never {},
        served = admin.clone().serve(http) => served.context("the HTTP port has failed"),
        never = control.run(options::control_addresses(settings), &[]) => match never {},
    }
}
