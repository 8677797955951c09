//! From facts about a group to what is wrong with it, and the fix.

pub mod clocks;
pub mod keeping;
pub mod lineage;
pub mod members;
pub mod skips;
#[cfg(test)]
mod tests;

use std::time::Duration;

use crate::operator::Conflict;
use ferrymq_model::Excerpt;
use ferrymq_proto::admin::diagnosis::{Advertised, Finding};
use ferrymq_raft::{MemberStatus, Role, SLOW_SYNC};
use indicatif::HumanBytes;

/// In entries. A follower that keeps up lacks a handful.
const LAG_MAX: u64 = 1000;
/// A leader that is this far from the others hands over.
const SKEW_MAX: Duration = Duration::from_secs(5);
const FREE_PERCENT_MIN: u64 = 15;
/// On a large disk that others fill, a small share is still much for a small log.
const AMPLE_LEN: u64 = 1 << 30;
const STUCK_AFTER: Duration = Duration::from_mins(10);

/// Of one consumer group in one topic.
pub struct Backlog<'a> {
    pub consumer_group: &'a str,
    pub topic: &'a str,
    pub count: u64,
    pub age: Duration,
    /// The queue and the offset of the oldest message, unless that is in a lite topic.
    pub place: Option<(u32, u64)>,
    pub members: usize,
    pub is_paused: bool,
}

fn warning(kind: &str, group: &str, problem: String, fix: impl Into<String>) -> Finding {
    Finding { kind: kind.to_owned(), critical: false, group: group.to_owned(), problem, fix: fix.into() }
}

fn critical(kind: &str, group: &str, problem: String, fix: impl Into<String>) -> Finding {
    Finding { critical: true, ..warning(kind, group, problem, fix) }
}

fn span(duration: Duration) -> impl std::fmt::Display {
    humantime::format_duration(Duration::from_secs(duration.as_secs()))
}

/// `trouble` is that of the node that looks.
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

/// Against the middle clock. Of two, that is the earlier, which is also what the group goes by.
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

/// `log_len` is the size of the log of the node that looks.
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

pub fn unreadable(group: &str, cause: &str) -> Finding {
    let problem = format!("its consumer groups could not be looked at: {cause}");
    warning("damage", group, problem, "Ask again. If it stays so, see that node's log, and check its disk.")
}

pub fn silent_group(group: &str, cause: &str) -> Finding {
    let fix = "Start its nodes, and check that this node reaches their peer ports with the same peer credential.";
    critical("no-majority", group, format!("none of its nodes answers: {cause}"), fix)
}

pub fn no_groups() -> Finding {
    let fix = "Start the groups, with this node's peer port in their --control.";
    critical("no-majority", "", "no broker group has connected to this node".to_owned(), fix)
}

pub fn unreachable(Advertised { group, node_id, listener, address }: &Advertised, cause: &str) -> Finding {
    let (whose, fix) = match node_id {
        Some(node) => (format!("node {node}"), format!("Correct `advertise` and `advertised_ports` of node {node}")),
        None => {
            ("the group".to_owned(), "Check the load balancer, or correct `group_address` and `group_ports`".into())
        }
    };
    let problem = format!("listener {listener} gives {address} for {whose}, which the group cannot reach: {cause}");
    warning(
        "unreachable-address",
        group,
        problem,
        fix + ", unless it is meant to work only from where the clients are.",
    )
}

pub fn read_only(group: &str) -> Finding {
    let fix = format!("Unless it is being drained, run `ferrymq cluster writable --group {group}`.");
    warning("read-only", group, "it is read-only, and refuses sends".to_owned(), fix)
}

pub fn stuck(group: &str, backlog: &Backlog<'_>) -> Option<Finding> {
    let Backlog { consumer_group: name, topic, count, age, .. } = *backlog;
    if age < STUCK_AFTER {
        return None;
    }
    let seek = format!("ferrymq consumer seek {name} --topic {topic} --group {group}");
    let (cause, fix) = match (backlog.place, backlog.members) {
        _ if backlog.is_paused => (
            "it is paused".to_owned(),
            format!(
                "Let it consume with `mqadmin updateSubGroup -n HOST:9876 -c CLUSTER -g {name} -s true`. Repeat its \
                 other options, since that command resets those that it is not given."
            ),
        ),
        (_, 0) => (
            "it has no member".to_owned(),
            format!("Start its consumers. If nobody needs these messages, run `{seek} --to end`."),
        ),
        (Some((queue, offset)), _) => (
            format!("it has not got past offset {offset} of queue {queue}"),
            format!(
                "`ferrymq consumer describe {name}` shows who has that queue, and `ferrymq dlq list {name}` what has \
                 failed. If it is only slow, add consumers. To skip the message, run `{seek} --queue {queue} --to {}`.",
                offset + 1
            ),
        ),
        (None, _) => (
            "nobody takes it from its lite topic".to_owned(),
            format!("Start the client that subscribes to it; `ferrymq consumer describe {name}` lists those that run."),
        ),
    };
    let problem = format!(
        "consumer group {name} is {count} behind in topic {topic}, and the oldest has waited for {}: {cause}",
        span(age)
    );
    Some(warning("stuck-queue", group, problem, fix))
}

pub fn conflict(group: &str, name: &str, Conflict { topic, sides }: &Conflict) -> Finding {
    let sides = sides.iter().take(4).map(|(filter, clients)| match filter {
        Some(filter) => format!("{} with {}", clients.len(), Excerpt::from(&**filter)),
        None => format!("{} not at all", clients.len()),
    });
    let problem = format!(
        "the members of consumer group {name} subscribe to {topic} differently, so some messages reach none: {}",
        Vec::from_iter(sides).join(", ")
    );
    let fix = format!(
        "Give all members the same subscriptions, or a consumer group each. `ferrymq consumer describe {name}` lists them."
    );
    warning("conflicting-subscriptions", group, problem, fix)
}
