//! What is wrong with a broker group, and how to fix it.
//!
//! This module gathers the facts on one node of the group, and its children judge them without any I/O. It needs no
//! majority, since it is wanted most when there is none.

mod clients;
mod clocks;
mod conflicts;
mod finding;

pub mod groups;
mod progress;
mod replicas;
mod retention;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::{GroupAdmin, merge_pulls};
use ferrymq_control::DEFAULT_LISTENER;
use ferrymq_net::dial;
use ferrymq_proto::admin::Diagnosis;
use ferrymq_proto::admin::diagnosis::{Advertised, Finding};
use ferrymq_raft::{LocalMember, MemberStatus, Role};
use futures::future::join_all;

pub use self::conflicts::{conflicts, filter_text};
use self::progress::Backlog;
use crate::local_node::LocalNode;

const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// The most findings of each kind about the consumer groups of one broker group.
const CONSUMER_FINDINGS_MAX: usize = 20;
/// A client counts as pulling for this long after a pull, since it waits for up to 30 s before it makes the next.
const PULLING_FOR: Duration = Duration::from_secs(40);

pub async fn of_own_group(node: &LocalNode, local: &Arc<LocalMember>, group: &str) -> Diagnosis {
    let members = local.poll_members().await;
    let mut findings = replicas::of_members(group, &members, local.trouble());
    findings.extend(clocks::jump(group, &members));
    findings.extend(retention::held_floor(group, &members));
    findings.extend(retention::differing_settings(group, &members));
    // The addresses of a node that is down are left out, since that is a finding already.
    let is_serving = |id: Option<u32>| members.iter().any(|it| it.is_ready && id.is_none_or(|id| id == it.node_id));
    let advertised = Vec::from_iter(advertised(node, group).into_iter().filter(|it| is_serving(it.node_id)));
    findings.extend(join_all(advertised.iter().map(probe)).await.into_iter().flatten());
    findings.extend(local.earlier_group_member().map(|node| groups::outlived(group, node)));
    findings.extend(of_replaced_groups(node));
    let mut all = Diagnosis { findings, advertised, notices: Vec::new() };
    add_filling_disks(&mut all, node, group, &members, local.disk_stats().await.log_len).await;

    let Some(admin) = node.admin.get() else { return all };
    let now = admin.broker.now();
    all.notices.extend(local.disk().formed_millis().and_then(|at| groups::new_group(group, at, now.0)));
    all.findings.extend(admin.state().catalog().is_read_only().then(|| groups::read_only(group)));
    // Without a majority nobody consumes, and the figures may be old.
    if node.why_unready().is_none() {
        all.findings.extend(clocks::lead(group, Duration::from_millis(admin.replica().lead_millis())));
        all.findings.extend(retention::lost(group, admin.state().lost(), now));
        all.notices.extend(admin.grace().map(|grace| retention::grace(group, grace, now)));
        add_progress(&mut all, admin, group).await;
        all.findings.extend(of_clients(node, admin, group).await);
    }
    all
}

/// A group cannot know that it has replaced an earlier one of its name, so the other nodes report it.
pub fn of_replaced_groups(node: &LocalNode) -> Vec<Finding> {
    let replaced = node.control.get().map(|control| control.groups_formed_anew()).unwrap_or_default();
    replaced.iter().map(|(group, age)| groups::replaced(group, *age)).collect()
}

/// A group that makes room by itself keeps its disks nearly full, so a disk that it can relieve is only a notice.
async fn add_filling_disks(all: &mut Diagnosis, node: &LocalNode, group: &str, members: &[MemberStatus], log_len: u64) {
    let filling = members.iter().filter_map(|member| {
        let is_filled_by_log = member.role != Role::NonVoter && member.space.is_some_and(|it| it.free_len < log_len);
        Some((replicas::filling_disk(group, member, log_len)?, is_filled_by_log))
    });
    let filling = Vec::from_iter(filling);
    let can_make_room = match node.admin.get() {
        Some(admin) if filling.iter().any(|(_, by_log)| *by_log) => admin.can_make_room().await.unwrap_or(false),
        _ => false,
    };
    for (finding, is_filled_by_log) in filling {
        if is_filled_by_log && can_make_room { &mut all.notices } else { &mut all.findings }.push(finding);
    }
}

/// Adds the consumer groups that are stuck, or have skipped messages.
async fn add_progress(all: &mut Diagnosis, admin: &GroupAdmin, group: &str) {
    let (progress, now) = match admin.statistics.progress(None).await {
        Ok(progress) => (progress, admin.broker.now()),
        Err(cause) => return all.findings.push(progress::unreadable(group, &cause.to_string())),
    };
    let stuck = progress.iter().filter_map(|it| {
        let (name, behind) = (&*it.consumer_group, it.behind());
        let age = now.since(behind.oldest?);
        let queue = it.queues.iter().find(|queue| queue.behind().oldest == behind.oldest);
        let oldest = queue.map(|queue| (queue.id, queue.offset.unwrap_or(queue.bounds.start).0));
        let members = admin.state().roster().member_ids(name).len();
        let is_paused = admin.state().catalog().consumer_group(name).is_some_and(|config| config.paused);
        let (topic, count) = (&*it.topic, behind.total());
        progress::stuck(group, &Backlog { consumer_group: name, topic, count, age, oldest, members, is_paused })
    });
    all.findings.extend(stuck.take(CONSUMER_FINDINGS_MAX));
    let skipped = || progress.iter().map(|it| (&*it.consumer_group, &*it.topic, &it.skipped));
    all.findings.extend(skipped().filter_map(|it| progress::expired(group, it, now)).take(CONSUMER_FINDINGS_MAX));
    all.notices.extend(skipped().flat_map(|it| progress::on_request(group, it, now)).take(CONSUMER_FINDINGS_MAX));
}

/// What is amiss among the members of each consumer group.
async fn of_clients(node: &LocalNode, admin: &GroupAdmin, group: &str) -> Vec<Finding> {
    let (state, running) = (admin.state(), node.running_groups());
    // While a group is silent, no topic counts as missing, since that group may have it.
    let routes = node.control.get().map(|control| control.routes(DEFAULT_LISTENER));
    let routes = routes.filter(|_| node.known_groups(&running).iter().all(|name| running.contains_key(name)));
    let exists = |topic: &str| {
        state.catalog().find_topic(topic).is_some()
            || routes.as_ref().is_none_or(|it| it.groups.values().any(|group| group.topics.contains_key(topic)))
    };
    let pops = state.catalog().consumer_groups().values().any(|config| !config.popped_topics.is_empty());
    let pullers = if pops { recent_pullers(admin).await } else { BTreeSet::new() };

    let mut kinds = <[Vec<Finding>; 4]>::default();
    let names = Vec::from_iter(state.roster().consumer_groups().map(str::to_owned));
    for name in &names {
        let records = state.roster().consumers(name);
        let popped = state.catalog().consumer_group(name).map(|it| it.popped_topics.clone()).unwrap_or_default();
        let is_pulling = |topic: &str, id: &str| pullers.contains(&[name.as_str(), topic, id].map(str::to_owned));
        let [conflicting, shared, mixed, missing] = &mut kinds;
        conflicting.extend(conflicts(name, &records).iter().map(|it| conflicts::finding(group, name, it)));
        shared.extend(clients::shared_ids(group, name, &records));
        mixed
            .extend(clients::mixes(name, &records, &popped, is_pulling).iter().map(|it| clients::mix(group, name, it)));
        let awaited = clients::awaited_topics(name, &records, exists).into_iter();
        missing.extend(awaited.map(|topic| clients::missing_topic(group, name, topic)));
        kinds.iter_mut().for_each(|findings| findings.truncate(CONSUMER_FINDINGS_MAX));
    }
    kinds.concat()
}

/// The consumer group, the topic and the client id of each client that is pulling.
async fn recent_pullers(admin: &GroupAdmin) -> BTreeSet<[String; 3]> {
    // A failure to read is reported with the progress.
    let (mut progress, now) = (admin.statistics.progress(None).await.unwrap_or_default(), admin.broker.now());
    merge_pulls(&mut progress, admin.statistics.pulls_elsewhere(None).await);
    let pullers = progress.iter().flat_map(|it| {
        let recent = it.queues.iter().flat_map(|queue| &queue.puller).filter(|it| now.since(it.seen) < PULLING_FOR);
        recent.map(|puller| [it.consumer_group.to_string(), it.topic.to_string(), puller.client_id.clone()])
    });
    pullers.collect()
}

/// The addresses that the group's voters tell clients to connect to.
fn advertised(node: &LocalNode, group: &str) -> Vec<Advertised> {
    let mut all = Vec::new();
    for (id, node) in node.running_groups().get(group).into_iter().flat_map(|group| group.voters()) {
        for (listener, sides) in &node.listeners {
            let whose = sides.node.iter().map(|it| (Some(id), it)).chain(sides.group.iter().map(|it| (None, it)));
            let addresses = whose.flat_map(|(node_id, it)| [&it.broker, &it.grpc].map(|it| (node_id, it.clone())));
            all.extend(addresses.map(|(node_id, address)| Advertised {
                group: group.to_owned(),
                node_id,
                listener: listener.clone(),
                address,
            }));
        }
    }
    all.sort_by_key(|it| (it.listener.clone(), it.node_id, it.address.clone()));
    all.dedup();
    all
}

async fn probe(advertised: &Advertised) -> Option<Finding> {
    let cause = dial::probe(&advertised.address, PROBE_TIMEOUT).await.err()?;
    Some(groups::unreachable(advertised, &cause))
}
