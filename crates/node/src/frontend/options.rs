//! Picks from the settings the options of the edges and of the control plane.

use std::sync::Arc;

use ferrymq_control::Addresses;
use ferrymq_net::{Listener, Shutdown, StoreHost};
use tokio_util::task::TaskTracker;

use crate::Network;
use crate::settings::{self, RoutedPorts, Settings, host_port};

/// The list is empty if the control addresses are just the peers, so that it follows the group's members instead.
pub(super) fn control_addresses(settings: &Settings) -> &[String] {
    if settings.control.iter().eq(settings.peers.values()) { &[] } else { &settings.control }
}

/// The addresses that routes give for a listener.
pub(super) fn advertised(listener: &settings::Listener) -> ferrymq_control::Listener {
    let at = |host: &str, RoutedPorts { broker, grpc }| Addresses {
        broker: host_port(host, broker),
        grpc: host_port(host, grpc),
    };
    ferrymq_control::Listener {
        node: Some(at(&listener.advertise, listener.advertised_ports)),
        group: listener.group_address.as_ref().map(|host| at(host, listener.group_ports)),
    }
}

pub(super) fn listener(settings: &settings::Listener, network: &Network, shutdown: &Shutdown) -> Arc<Listener> {
    let ferrymq_control::Listener { node, group } = advertised(settings);
    // Only a closed tracker tells when it is empty.
    let counter = || {
        let tracker = TaskTracker::new();
        tracker.close();
        tracker
    };
    Arc::new(Listener {
        name: settings.name.clone(),
        proxy_protocol: settings.proxy_protocol,
        has_group_address: group.is_some(),
        store_host: StoreHost::new(&group.or(node).unwrap_or_default().broker),
        remoting_clients: counter(),
        sdk_clients: counter(),
        shutdown: shutdown.clone(),
        admission: network.clients.clone(),
    })
}

pub(super) fn remoting(settings: &Settings, network: &Network, listener: Arc<Listener>) -> ferrymq_remoting::Options {
    let Settings { idle_timeout, stock_broker_timeout, .. } = *settings;
    ferrymq_remoting::Options { listener, guard: network.guard.clone(), idle_timeout, stock_broker_timeout }
}
