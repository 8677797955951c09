//! Picks from the settings the options of each part of a node, so that no part sees the rest.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_access::Guard;
use ferrymq_broker::{Policy, millis};
use ferrymq_control::Addresses;
use ferrymq_net::{Listener, Shutdown, StoreHost};
use tokio_util::task::TaskTracker;

use crate::Network;
use crate::settings::{self, Role, RoutedPorts, Settings, host_port};

/// How long consumed messages stay if `retention.age` is unset.
const CONSUMED_AGE: Duration = Duration::from_hours(72);

pub fn policy(Settings { retention, transaction, group_wide, .. }: &Settings) -> Policy {
    Policy {
        age_millis: millis(retention.age.unwrap_or(CONSUMED_AGE)),
        is_deadline: retention.age.is_some(),
        len_max: retention.size.map(|size| size as u64),
        grace_millis: millis(retention.grace),
        half_age_max_millis: millis(transaction.max_age),
        checks_max: transaction.max_checks,
        check_interval_millis: millis(transaction.check_interval),
        texts: group_wide.clone(),
    }
}

pub fn raft(settings: &Settings) -> ferrymq_raft::Options {
    ferrymq_raft::Options {
        segment_len: settings.segment_size,
        flush_interval: settings.flush_interval,
        heartbeat: settings.heartbeat,
        election_timeout: settings.election_timeout,
        jump_hold: settings.jump_hold,
        level: ferrymq_broker::LEVEL,
        settings: ferrymq_broker::announce(&policy(settings)),
        snapshot_rate: settings.storage.snapshot_rate as u64,
        scrub_interval: settings.storage.scrub_interval,
        scrub_rate: settings.storage.scrub_rate as u64,
        reserve_len: settings.storage.disk_reserve.map(|len| len as u64),
        ..ferrymq_raft::Options::new(&settings.cluster, &settings.group, settings.node_id, settings.peers.clone())
    }
}

pub(super) fn broker(settings: &Settings, guard: &Arc<Guard>) -> ferrymq_broker::Options {
    ferrymq_broker::Options {
        create_topics: settings.topic_auto_create,
        create_consumer_groups: settings.consumer_group_auto_create,
        client_grace: settings.client_grace,
        heartbeat_timeout: settings.client_timeout,
        delay_levels: settings.timer.levels.clone(),
        delay_max: settings.timer.max_delay,
        first_check: settings.transaction.first_check,
        push_lease: settings.push_lease,
        retention_interval: settings.retention.interval,
        parked_len_max: settings.retention.parked_size as u64,
        guard: guard.clone(),
        polls_max: settings.limits.parked_polls,
        names_max: settings.limits.names,
        self_created_max: settings.limits.self_created_names.min(settings.limits.names),
    }
}

pub(super) fn admin(settings: &Settings, network: &Network) -> ferrymq_admin::Options {
    ferrymq_admin::Options {
        guard: network.guard.clone(),
        clients: network.clients.clone(),
        http: network.http.clone(),
        hosts: network.hosts.clone(),
        dial: network.peers.control_dialer(),
        broker_port: SocketAddr::new(settings.listen, settings.ports.broker),
        group: (settings.role != Role::Name).then(|| settings.group.clone()),
        node_id: settings.node_id,
    }
}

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
