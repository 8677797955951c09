//! Findings about the members of a broker group: the majority, and each one's lag, clock and disk.

#[cfg(test)]
mod tests;

use std::time::Duration;

use ferrymq_proto::admin::diagnosis::Finding;
use ferrymq_raft::{MemberStatus, Role, SLOW_SYNC};
use indicatif::HumanBytes;

use super::finding::{critical, span, warning};

/// The most entries that a member may lack. A follower that keeps up lacks a handful.
const LAG_MAX: u64 = 1000;
/// The most that a member's clock may differ from the others. A leader that is further from them hands over.
const SKEW_MAX: Duration = Duration::from_secs(5);
const FREE_PERCENT_MIN: u64 = 15;
/// This much free space is enough for a smaller log, however small a share of the disk it is.
const AMPLE_LEN: u64 = 1 << 30;

/// `trouble` says why the node that makes the diagnosis is not ready.
pub fn of_members(group: &str, members: &[MemberStatus], trouble: Option<String>) -> Vec<Finding> {
    let no_majority = no_majority(group, members, trouble);
    let has_majority = no_majority.is_none();
    let each = members.iter().flat_map(|member| {
        let state = if member.is_answering {
            lagging(group, member).filter(|_| has_majority)
        } else {
            Some(down(group, member))
        };
        [state, skew(group, member, members), full_disk(group, member), slow_disk(group, member), damage(group, member)]
    });
    no_majority.into_iter().chain(each.flatten()).collect()
}

fn no_majority(group: &str, members: &[MemberStatus], trouble: Option<String>) -> Option<Finding> {
    let voters = Vec::from_iter(members.iter().filter(|member| matches!(member.role, Role::Leader | Role::Voter)));
    let silent = Vec::from_iter(voters.iter().filter(|it| !it.is_answering).map(|it| format!("node {}", it.node_id)));
    let (answering, needed) = (voters.len() - silent.len(), voters.len() / 2 + 1);
    if answering < needed && !silent.is_empty() {
        let problem = format!(
            "only {answering} of its {} voters can be reached, and it needs {needed}, so it serves no client",
            voters.len()
        );
        let fix = format!(
            "Start {}, or mend the network to the peer port. If the disks are lost for good, run `ferrymq recover` \
             on a survivor.",
            silent.join(" or ")
        );
        return Some(critical("no-majority", group, problem, fix));
    }
    (!members.iter().any(|member| member.is_ready)).then(|| {
        let problem = format!("none of its nodes is ready: {}", trouble.as_deref().unwrap_or("they are starting"));
        let fix = format!(
            "Start every node in --peers, and check that they reach each other's peer ports. \
             `ferrymq cluster status --group {group}` says what each waits for."
        );
        critical("no-majority", group, problem, fix)
    })
}

fn down(group: &str, member: &MemberStatus) -> Finding {
    let MemberStatus { node_id: node, address, .. } = member;
    let problem =
        format!("node {node}, at {address}, is down: {}", member.trouble.as_deref().unwrap_or("it is silent"));
    let fix = format!(
        "Start node {node}, or mend the network to {address}. If it is gone for good, run \
         `ferrymq cluster replace {node} ID=HOST:PORT --group {group}`."
    );
    warning("member-down", group, problem, fix)
}

fn lagging(group: &str, member: &MemberStatus) -> Option<Finding> {
    let node = member.node_id;
    let problem = match (&member.progress, member.lag.filter(|&lag| lag > LAG_MAX), &member.trouble) {
        (Some(it), ..) => {
            format!("node {node} is fetching a snapshot, and has {} of {} {}", it.done, it.total, it.step)
        }
        (_, Some(lag), _) => format!("node {node} lacks {lag} entries"),
        (.., Some(trouble)) => format!("node {node} is not ready: {trouble}"),
        _ => return None,
    };
    let fix = format!(
        "Watch it with `ferrymq cluster status --group {group}`, and stop no other node meanwhile. If it does not catch \
         up, check its disk and its network, raise `snapshot.rate`, or run `ferrymq cluster replace {node} ID=HOST:PORT`."
    );
    Some(warning("lagging-replica", group, problem, fix))
}

/// Compares a member's clock with the median. Of two clocks that is the earlier, which is also what the group goes by.
fn skew(group: &str, member: &MemberStatus, members: &[MemberStatus]) -> Option<Finding> {
    let mut clocks = Vec::from_iter(members.iter().filter_map(|member| member.clock_millis));
    clocks.sort_unstable();
    let (node, own, middle) = (member.node_id, member.clock_millis?, *clocks.get(clocks.len().checked_sub(1)? / 2)?);
    let (distance, side) =
        (Duration::from_millis(own.abs_diff(middle)), if own > middle { "ahead of" } else { "behind" });
    (distance > SKEW_MAX).then(|| {
        let problem = format!("the clock of node {node} is {} {side} the others", span(distance));
        let fix =
            format!("Have NTP set the clock of node {node}, as with `timedatectl set-ntp true`. It needs no restart.");
        warning("clock-skew", group, problem, fix)
    })
}

fn more_space(node: u32) -> String {
    format!(
        "Free or add space for the data directory of node {node}, or lower `retention.age` or `retention.size` on every node."
    )
}

fn full_disk(group: &str, member: &MemberStatus) -> Option<Finding> {
    let (node, space) = (member.node_id, member.space.filter(|_| member.is_answering && member.is_disk_full)?);
    let (free, total) = (HumanBytes(space.free_len), HumanBytes(space.total_len));
    let is_voter = matches!(member.role, Role::Leader | Role::Voter);
    let effect = if is_voter { ", so the group refuses sends" } else { "" };
    let problem = format!("the disk of node {node} is full, with {free} of {total} free{effect}");
    Some(Finding { critical: is_voter, ..warning("filling-disk", group, problem, more_space(node)) })
}

/// `log_len` is the size of the log on the node that makes the diagnosis.
pub fn filling_disk(group: &str, member: &MemberStatus, log_len: u64) -> Option<Finding> {
    let (node, space) = (member.node_id, member.space.filter(|_| member.is_answering && !member.is_disk_full)?);
    let (free, total) = (HumanBytes(space.free_len), HumanBytes(space.total_len));
    let is_filling = space.free_len < (space.total_len / 100 * FREE_PERCENT_MIN).min(log_len.max(AMPLE_LEN));
    let problem = format!(
        "the disk of node {node} has only {free} of {total} free; consumed messages go early to make room, and sends \
         stop once there are none"
    );
    is_filling.then(|| warning("filling-disk", group, problem, more_space(node)))
}

fn slow_disk(group: &str, member: &MemberStatus) -> Option<Finding> {
    let (node, millis) = (member.node_id, member.sync_time.filter(|&time| time >= SLOW_SYNC)?.as_millis());
    let problem =
        format!("the disk of node {node} takes {millis} ms for a sync, and each send through that node waits for it");
    let fix = format!(
        "Check the disk of node {node} for faults, for other programs that load it, and for a limit on its operations. \
         To replace it, start the node on an empty disk."
    );
    Some(warning("slow-disk", group, problem, fix))
}

fn damage(group: &str, member: &MemberStatus) -> Option<Finding> {
    let (node, count) = (member.node_id, member.damaged_entries);
    (count > 0).then(|| {
        let problem = format!("node {node} has damaged entries that no peer has been able to replace: {count}");
        let fix = format!(
            "Start every member, so that one can supply them, and check the disk of node {node}. If none has them, \
             `ferrymq consumer seek` moves consumers past them, and `ferrymq restore` brings back a backup."
        );
        warning("damage", group, problem, fix)
    })
}
