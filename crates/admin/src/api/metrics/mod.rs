//! Every metric. `docs/metrics.md` lists them.

mod messaging;

use std::sync::Arc;

use crate::{Metrics, Node};
use ferrymq_access::RefusalReason;
use ferrymq_broker::GroupAdmin;
use ferrymq_raft::{DiskStats, MemberStatus, Role};

use super::Options;
use super::Parts;

pub(super) async fn gather(parts: &Parts) -> Metrics {
    let (mut out, status) = (Metrics::default(), parts.status());
    let labels =
        [("release", env!("CARGO_PKG_VERSION")), ("group", &status.group), ("node", &status.node_id.to_string())];
    out.gauge("node", "Always 1. The labels say which node this is.", &labels, 1);
    out.gauge("ready", "Whether the node is ready.", &[], status.ready.into());
    defences(&mut out, &parts.options);
    let mut log_len = 0;
    if let Some(local) = parts.local.get() {
        out.gauge("leader", "Whether the node leads its group.", &[], status.leader.into());
        out.gauge("term", "The Raft term.", &[], status.term);
        out.gauge("applied_index", "The last entry that is applied.", &[], status.applied_index.unwrap_or(0));
        if let Some(millis) = local.disk().formed_millis() {
            let help = "When the group has formed without any data. Zero if it was restored or recovered.";
            out.gauge("group_formed_timestamp_seconds", help, &[], millis / 1000);
        }
        let progress = local.progress().unwrap_or_default();
        out.gauge("snapshot_done", "How far the step of a snapshot that is being fetched has got.", &[], progress.done);
        out.gauge("snapshot_size", "Where that step ends. Zero without a snapshot.", &[], progress.total);
        let figures = local.disk_stats().await;
        log_len = figures.log_len;
        disk(&mut out, figures);
        local.members().iter().for_each(|member| self::member(&mut out, member));
    }
    match parts.broker.get() {
        Some(broker) => group(out, broker.clone(), log_len).await,
        None => out,
    }
}

fn defences(out: &mut Metrics, Options { guard, clients, .. }: &Options) {
    let (requests, responses) = (&clients.flow.requests, &clients.flow.responses);
    out.gauge("connections", "The connections of clients.", &[], clients.connections() as u64);
    out.gauge("request_memory_bytes", "What is taken of flow.request_memory.", &[], requests.used() as u64);
    out.gauge("response_memory_bytes", "What is taken of flow.response_memory.", &[], responses.used() as u64);
    for (reason, count) in [
        ("unauthenticated", guard.refusals(RefusalReason::Unauthenticated)),
        ("forbidden", guard.refusals(RefusalReason::Forbidden)),
        ("quota", guard.refusals(RefusalReason::Quota)),
        ("parked_polls", guard.refusals(RefusalReason::ParkedPolls)),
        ("request_memory", requests.refusals()),
        ("response_memory", responses.refusals()),
    ] {
        out.counter("refusals", "Requests and connections that were turned away.", &[("reason", reason)], count);
    }
}

fn disk(out: &mut Metrics, figures: DiskStats) {
    out.gauge("log_first_index", "The first entry that the files hold.", &[], figures.log_start);
    out.gauge("log_next_index", "The entry after their last.", &[], figures.log_end);
    out.gauge("log_bytes", "What the entries take on the disk.", &[], figures.log_len);
    out.gauge("disk_free_bytes", "Free on the volume, beside the reserve.", &[], figures.free_len);
    out.gauge("disk_bytes", "The size of the volume.", &[], figures.total_len);
    out.gauge("disk_full", "Whether the volume is down to its reserve.", &[], figures.is_full.into());
    out.gauge("disk_stall_seconds", "The age of the oldest unfinished write.", &[], figures.stall.as_secs());
    let sync_millis = figures.sync_time.as_millis() as u64;
    out.gauge("disk_sync_milliseconds", "How long a sync has usually taken lately.", &[], sync_millis);
    out.gauge("damaged_entries", "Entries that no peer has yet been able to replace.", &[], figures.damaged);
    out.counter(
        "repairs",
        "Runs of entries, and small files, that were found damaged and replaced.",
        &[],
        figures.repairs,
    );
    out.counter("scrubs", "Times that all data has been read and checked.", &[], figures.scrubs);
}

fn member(out: &mut Metrics, member: &MemberStatus) {
    let labels = [("member", &*member.node_id.to_string())];
    let votes = matches!(member.role, Role::Leader | Role::Voter);
    out.gauge(
        "member_ready",
        "Whether a member is ready, as this node has last heard.",
        &labels,
        member.is_ready.into(),
    );
    out.gauge("member_voter", "Whether a member votes.", &labels, votes.into());
    let jump = member.jump.map_or(0, |jump| jump.millis.unsigned_abs() / 1000);
    out.gauge(
        "member_clock_jump_seconds",
        "The size of a jump that a member's clock has made, and that is held back.",
        &labels,
        jump,
    );
    out.gauge(
        "member_floor_held",
        "Whether a member leads, and cannot trim the log.",
        &labels,
        member.held_floor.is_some().into(),
    );
    if let Some(lag) = member.lag {
        out.gauge("member_lag_entries", "The entries that a member lacks, as its leader has last said.", &labels, lag);
    }
}

async fn group(mut out: Metrics, broker: Arc<GroupAdmin>, log_len: u64) -> Metrics {
    let (is_read_only, level) = (broker.state().catalog().is_read_only(), broker.replica().level());
    out.gauge("read_only", "Whether the group refuses sends, to be drained.", &[], is_read_only.into());
    out.gauge("command_level", "The highest level of commands that all members have announced.", &[], level.into());
    out.gauge("parked_polls", "The pulls and receives that the node holds.", &[], broker.parked_polls() as u64);
    out.counter(
        "expired_messages",
        "Messages that retention has removed, consumed or not.",
        &[],
        broker.state().expired(),
    );
    out.counter(
        "lost_messages",
        "Parked messages whose bodies were damaged on every node.",
        &[],
        broker.state().lost().0,
    );
    out.gauge(
        "time_ahead_seconds",
        "How far the group's time is ahead of the clocks.",
        &[],
        broker.replica().lead_millis() / 1000,
    );
    let parked = broker.state().pending();
    out.gauge("timers", "Messages that wait for their time.", &[], parked.timers);
    out.gauge("open_transactions", "Half messages that wait for a decision.", &[], parked.halves);
    out.gauge("parked_bytes", "What the timers and the open transactions take.", &[], parked.len);
    let (glance, survey) = (broker.statistics.ages().await.ok(), broker.statistics.totals().await.ok());
    // There may be tens of thousands of samples, and Raft's heartbeats share this runtime.
    let added = tokio::task::spawn_blocking(move || messaging::add(out, &broker, log_len, glance, survey.as_deref()));
    added.await.unwrap_or_default()
}
