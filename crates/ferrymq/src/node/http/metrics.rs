//! Every metric. `docs/operations.md` says which to alert on.

use ferrymq_admin::{Metrics, Node};
use ferrymq_broker::{Backlog, Broker};
use ferrymq_raft::{Figures, MemberStatus, Role};

use super::Parts;

/// Of consumer groups and topics. Beyond it, those that have lost or lack the fewest messages are left out.
const LAGS_MAX: usize = 2000;

pub(super) async fn gather(parts: &Parts) -> Metrics {
    let (mut out, status) = (Metrics::default(), parts.status());
    let labels =
        [("release", env!("CARGO_PKG_VERSION")), ("group", &status.group), ("node", &status.node_id.to_string())];
    out.gauge("node", "Always 1. The labels say which node this is.", &labels, 1);
    out.gauge("ready", "Whether the node is ready.", &[], status.ready.into());
    if let Some(station) = parts.station.get() {
        out.gauge("leader", "Whether the node leads its group.", &[], status.leader.into());
        out.gauge("term", "The Raft term.", &[], status.term);
        out.gauge("applied_index", "The last entry that is applied.", &[], status.applied_index.unwrap_or(0));
        let progress = station.progress().unwrap_or_default();
        out.gauge("snapshot_done", "How far the step of a snapshot that is being fetched has got.", &[], progress.done);
        out.gauge("snapshot_size", "Where that step ends. Zero without a snapshot.", &[], progress.total);
        disk(&mut out, station.figures().await);
        station.members().iter().for_each(|member| self::member(&mut out, member));
    }
    if let Some(broker) = parts.broker.get() {
        group(&mut out, broker).await;
    }
    out
}

fn disk(out: &mut Metrics, figures: Figures) {
    out.gauge("log_first_index", "The first entry that the files hold.", &[], figures.log_start);
    out.gauge("log_next_index", "The entry after their last.", &[], figures.log_end);
    out.gauge("log_bytes", "What the entries take on the disk.", &[], figures.log_len);
    out.gauge("disk_free_bytes", "Free on the volume, beside the reserve.", &[], figures.free_len);
    out.gauge("disk_full", "Whether the volume is down to its reserve.", &[], figures.is_full.into());
    out.gauge("disk_stall_seconds", "The age of the oldest unfinished write.", &[], figures.stall.as_secs());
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
    if let Some(lag) = member.lag {
        out.gauge("member_lag_entries", "The entries that a member lacks, as its leader has last said.", &labels, lag);
    }
}

async fn group(out: &mut Metrics, broker: &Broker) {
    let (is_read_only, level) = (broker.catalog().is_read_only(), broker.replica().level());
    out.gauge("read_only", "Whether the group refuses sends, to be drained.", &[], is_read_only.into());
    out.gauge("command_level", "The highest level of commands that all members have announced.", &[], level.into());
    let Ok(Backlog { summary, mut lags }) = broker.local_backlog().await else { return };
    out.gauge("retained_messages", "The messages in all queues.", &[], summary.retained);
    out.counter("expired_messages", "Messages that retention has removed, consumed or not.", &[], summary.expired);
    let missed = lags.iter().map(|lag| lag.missed).sum();
    out.counter("expired_unconsumed", "The sum of consumer_expired_messages.", &[], missed);
    out.gauge("timers", "Messages that wait for their time.", &[], summary.parked.timers);
    out.gauge("open_transactions", "Half messages that wait for a decision.", &[], summary.parked.halves);
    out.gauge("parked_bytes", "What the timers and the open transactions take.", &[], summary.parked.len);
    lags.sort_unstable_by_key(|lag| std::cmp::Reverse((lag.missed, lag.unconsumed)));
    for lag in lags.iter().take(LAGS_MAX) {
        let labels = [("consumer_group", &*lag.consumer_group), ("topic", &lag.topic)];
        out.gauge("consumer_lag_messages", "What a consumer group has yet to consume.", &labels, lag.unconsumed);
        out.counter("consumer_expired_messages", "What has expired before it was consumed.", &labels, lag.missed);
    }
}
