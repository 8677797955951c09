//! Picks from the settings the options of the replica, the broker and the admin API, none of which sees the rest.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_access::Guard;
use ferrymq_broker::Policy;

use crate::Network;
use crate::settings::{Role, Settings};

/// How long consumed messages stay if `retention.age` is unset.
const CONSUMED_AGE: Duration = Duration::from_hours(72);

pub fn policy(Settings { retention, transaction, .. }: &Settings) -> Policy {
    Policy {
        age: retention.age.unwrap_or(CONSUMED_AGE),
        is_deadline: retention.age.is_some(),
        len_max: retention.size.map(|size| size as u64),
        grace: retention.grace,
        half_age_max: transaction.max_age,
        checks_max: transaction.max_checks,
        check_interval: transaction.check_interval,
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
        settings: policy(settings).announce(settings.group_wide.clone()),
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
