//! The share of the settings that the replica and the broker get.

use std::sync::Arc;

use ferrymq_broker::Guard;

use crate::settings::Settings;

pub fn raft(settings: &Settings) -> ferrymq_raft::Options {
    ferrymq_raft::Options {
        segment_len: settings.segment_size,
        flush_interval: settings.flush_interval,
        heartbeat: settings.heartbeat,
        election_timeout: settings.election_timeout,
        jump_hold: settings.jump_hold,
        level: ferrymq_broker::LEVEL,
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
        check_interval: settings.transaction.check_interval,
        checks_max: settings.transaction.max_checks,
        half_age_max: settings.transaction.max_age,
        push_lease: settings.push_lease,
        retention_age: settings.retention.age,
        retention_len: settings.retention.size.map(|size| size as u64),
        retention_interval: settings.retention.interval,
        parked_len_max: settings.retention.parked_size as u64,
        guard: guard.clone(),
        polls_max: settings.limits.parked_polls,
        names_max: settings.limits.names,
        self_created_max: settings.limits.self_created_names.min(settings.limits.names),
    }
}
