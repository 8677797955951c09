//! The share of the settings that the edges and the control plane get.

use std::sync::Arc;

use ferrymq_control::Addresses;
use ferrymq_net::{Listener, Shutdown, StoreHost};
use tokio_util::task::TaskTracker;

use crate::Defences;
use crate::settings::{self, RoutedPorts, Settings, host_port};

/// None if they are just the peers, since the group's members then take their place.
pub(super) fn control_addresses(settings: &Settings) -> &[String] {
    if settings.control.iter().eq(settings.peers.values()) { &[] } else { &settings.control }
}

/// What routes say of a listener.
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

pub(super) fn listener(settings: &settings::Listener, defences: &Defences, shutdown: &Shutdown) -> Arc<Listener> {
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
        admission: defences.clients.clone(),
    })
}

pub(super) fn remoting(settings: &Settings, defences: &Defences, listener: Arc<Listener>) -> ferrymq_remoting::Options {
    let Settings { idle_timeout, stock_broker_timeout, .. } = *settings;
    ferrymq_remoting::Options { listener, guard: defences.guard.clone(), idle_timeout, stock_broker_timeout }
}
