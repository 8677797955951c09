//! Every metric, gathered afresh for each scrape from the parts of the node that have started. A scrape needs no
//! majority. `docs/metrics.md` lists the metrics.

mod messaging;
mod registry;

use std::sync::Arc;

use ferrymq_access::RefusalReason;
use ferrymq_broker::GroupAdmin;
use ferrymq_raft::{DiskStats, MemberStatus, Role};

pub use self::registry::Metrics;
use crate::local_node::{LocalNode, Options};

pub async fn gather(node: &LocalNode) -> Metrics {
    let (mut out, replica) = (Metrics::default(), node.admin.get().map(|admin| admin.replica()));
    let (id, name) = (node.options.node_id, node.options.group.as_deref().unwrap_or_default());
    let labels = [("release", env!("CARGO_PKG_VERSION")), ("group", name), ("node", &id.to_string())];
    out.gauge("node", "Always 1. The labels say which node this is.", &labels, 1);
    out.gauge("ready", "Whether the node is ready.", &[], node.why_unready().is_none().into());
    limits(&mut out, &node.options);
    let mut log_len = 0;
    if let Some(local) = node.member.get() {
        let raft = replica.map(|replica| *replica.status().borrow()).unwrap_or_default();
        let applied = replica.and_then(|replica| replica.applied_index());
        out.gauge("leader", "Whether the node leads its group.", &[], (raft.leader == Some(id)).into());
        out.gauge("term", "The Raft term.", &[], raft.term);
        out.gauge("applied_index", "The last entry that is applied.", &[], applied.unwrap_or(0));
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
    match node.admin.get() {
        Some(admin) => group(out, admin.clone(), log_len).await,
        None => out,
    }
}

fn limits(out: &mut Metrics, Options { guard, clients, .. }: &Options) {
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
    let help = "Runs of entries, and small files, that were found damaged and replaced.";
    out.counter("repairs", help, &[], figures.repairs);
    out.counter("scrubs", "Times that all data has been read and checked.", &[], figures.scrubs);
}

fn member(out: &mut Metrics, member: &MemberStatus) {
    let labels = [("member", &*member.node_id.to_string())];
    let votes = matches!(member.role, Role::Leader | Role::Voter);
    let help = "Whether a member is ready, as this node has last heard.";
    out.gauge("member_ready", help, &labels, member.is_ready.into());
    out.gauge("member_voter", "Whether a member votes.", &labels, votes.into());
    let jump = member.jump.map_or(0, |jump| jump.millis.unsigned_abs() / 1000);
    let help = "The size of a jump that a member's clock has made, and that is held back.";
    out.gauge("member_clock_jump_seconds", help, &labels, jump);
    let help = "Whether a member leads, and cannot trim the log.";
    out.gauge("member_floor_held", help, &labels, member.held_floor.is_some().into());
    if let Some(lag) = member.lag {
        out.gauge("member_lag_entries", "The entries that a member lacks, as its leader has last said.", &labels, lag);
    }
}

async fn group(mut out: Metrics, admin: Arc<GroupAdmin>, log_len: u64) -> Metrics {
    let (is_read_only, level) = (admin.state().catalog().is_read_only(), admin.replica().level());
    out.gauge("read_only", "Whether the group refuses sends, to be drained.", &[], is_read_only.into());
    out.gauge("command_level", "The highest level of commands that all members have announced.", &[], level.into());
    out.gauge("parked_polls", "The pulls and receives that the node holds.", &[], admin.parked_polls() as u64);
    let help = "Messages that retention has removed, consumed or not.";
    out.counter("expired_messages", help, &[], admin.state().expired());
    let help = "Parked messages whose bodies were damaged on every node.";
    out.counter("lost_messages", help, &[], admin.state().lost().0);
    let help = "How far the group's time is ahead of the clocks.";
    out.gauge("time_ahead_seconds", help, &[], admin.replica().lead_millis() / 1000);
    let pending = admin.state().pending();
    out.gauge("timers", "Messages that wait for their time.", &[], pending.timers);
    out.gauge("open_transactions", "Half messages that wait for a decision.", &[], pending.halves);
    out.gauge("parked_bytes", "What the timers and the open transactions take.", &[], pending.len);
    let (ages, totals) = (admin.statistics.ages().await.ok(), admin.statistics.totals().await.ok());
    // Tens of thousands of samples would hold up Raft's heartbeats, which share this runtime.
    let added = tokio::task::spawn_blocking(move || messaging::add(out, &admin, log_len, ages, totals.as_deref()));
    added.await.unwrap_or_default()
}
