//! The admin API's health. One node of each group gathers the facts, and [`diagnosis`](super::diagnosis) judges.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::operator::awaited_topics;
use crate::operator::conflicts;
use crate::operator::mixes;
use crate::operator::twins;
use ferrymq_broker::{GroupAdmin, merge_pulls};
use ferrymq_control::DEFAULT_LISTENER;
use ferrymq_proto::admin as pb;
use ferrymq_proto::admin::diagnosis::{Advertised, Finding};
use ferrymq_proto::admin::health_client::HealthClient;
use ferrymq_proto::admin::health_server::Health;
use ferrymq_raft::{MemberStatus, Role};
use futures::future::join_all;
use tonic::{Code, Request, Response, Status};

use super::diagnosis::{self, Backlog, clocks, keeping, members, skips};
use super::failure::failure;
use super::fan_out::{Effect, there};
use super::request::{Answer, Asked, FOREIGN};
use super::{Parts, formation};
use ferrymq_net::dial;

const PROBE_TIMEOUT: Duration = Duration::from_secs(3);
/// Of each kind, in one group.
const CONSUMER_FINDINGS_MAX: usize = 20;
/// Clients give a pull 30 s, and then make the next.
const PULLING_FOR: Duration = Duration::from_secs(40);

#[tonic::async_trait]
impl Health for Parts {
    async fn diagnose(&self, request: Request<pb::GroupRequest>) -> Answer<pb::Diagnosis> {
        self.check_observer(&request)?;
        let (asked, mut all) = (Asked::new(request), pb::Diagnosis::default());
        match self.ask(Effect::Read, &asked, |it| self.diagnose_here(it.group), there!(HealthClient::diagnose)).await {
            Ok(answers) => {
                for (group, answer) in answers.0 {
                    if answer.as_ref().is_err_and(|status| status.message() == FOREIGN) {
                        all.findings.push(diagnosis::lineage::foreign(&group, &self.control()?.document().home));
                        continue;
                    }
                    let part = answer.unwrap_or_else(|status| pb::Diagnosis {
                        findings: vec![diagnosis::silent_group(&group, status.message())],
                        ..Default::default()
                    });
                    all.findings.extend(part.findings);
                    all.notices.extend(part.notices);
                    all.advertised.extend(part.advertised);
                }
            }
            Err(status) if status.code() == Code::Unavailable && asked.request.group.is_empty() => {
                all.findings.push(diagnosis::no_groups());
            }
            Err(status) => return Err(status),
        }
        if asked.request.group.is_empty() {
            all.findings.extend(self.of_replaced_groups());
        }
        // Several nodes may have seen the same.
        let mut reported = BTreeSet::new();
        all.findings.retain(|finding| finding.kind != formation::FORMED_ANEW || reported.insert(finding.group.clone()));
        all.findings.sort_by_key(|finding| !finding.critical);
        Ok(Response::new(all))
    }

    async fn sample(&self, request: Request<pb::GroupRequest>) -> Answer<pb::Samples> {
        self.check_observer(&request)?;
        let asked = Asked::new(request);
        let answers = self.ask(Effect::Read, &asked, |it| self.sample_here(it.group), there!(HealthClient::sample));
        let (parts, missing) = answers.await?.read()?;
        let samples = parts.into_iter().flat_map(|(_, part)| part.samples).collect();
        Ok(Response::new(pb::Samples { samples, missing }))
    }
}

impl Parts {
    async fn sample_here(&self, group: String) -> Result<pb::Samples, Status> {
        let broker = self.broker()?;
        let progress = broker.broker.statistics.progress(&ferrymq_access::Caller::NODE, None).await.map_err(failure)?;
        let (totals, parked) = (broker.statistics.topic_totals().await.map_err(failure)?, broker.state().pending());
        let sample = pb::samples::Sample {
            group,
            time_millis: broker.broker.now().0,
            produced: totals.iter().map(|it| it.end).sum(),
            consumed: progress.iter().flat_map(|it| &it.queues).filter_map(|queue| Some(queue.offset?.0)).sum(),
            lag: progress.iter().map(|it| it.behind().total()).sum(),
            retained: totals.iter().map(|it| it.retained).sum(),
            timers: parked.timers,
            open_transactions: parked.halves,
        };
        Ok(pb::Samples { samples: vec![sample], missing: Vec::new() })
    }

    async fn diagnose_here(&self, group: String) -> Result<pb::Diagnosis, Status> {
        let local = self.local.get().ok_or_else(|| self.unready())?;
        let members = local.poll_members().await;
        let mut findings = diagnosis::of_members(&group, &members, local.trouble());
        findings.extend(clocks::jump(&group, &members).into_iter().chain(keeping::held_floor(&group, &members)));
        findings.extend(keeping::differing_settings(&group, &members));
        let is_serving =
            |node: Option<u32>| members.iter().any(|it| it.is_ready && node.is_none_or(|id| id == it.node_id));
        // A node that is down is reported as that.
        let advertised = Vec::from_iter(self.advertised(&group).into_iter().filter(|it| is_serving(it.node_id)));
        findings.extend(join_all(advertised.iter().map(probe)).await.into_iter().flatten());
        findings.extend(local.earlier_group_member().map(|node| formation::outlived(&group, node)));
        findings.extend(self.of_replaced_groups());
        let (mut notices, log_len) = (Vec::new(), local.disk_stats().await.log_len);
        for member in &members {
            if let Some(filling) = diagnosis::filling_disk(&group, member, log_len) {
                if self.can_relieve(member, log_len).await { &mut notices } else { &mut findings }.push(filling);
            }
        }
        if let Some(broker) = self.broker.get() {
            notices.extend(
                local.disk().formed_millis().and_then(|at| formation::new_group(&group, at, broker.broker.now().0)),
            );
            findings.extend(broker.state().catalog().is_read_only().then(|| diagnosis::read_only(&group)));
            // Without a majority nobody consumes, and the figures may be old.
            if self.why_unready().is_none() {
                let (now, lead) = (broker.broker.now(), Duration::from_millis(broker.replica().lead_millis()));
                findings.extend(clocks::lead(&group, lead).into_iter().chain(keeping::lost(
                    &group,
                    broker.state().lost(),
                    now,
                )));
                let grace = broker.grace();
                notices.extend(grace.map(|grace| keeping::grace(&group, grace, now)));
                findings.extend(of_consumers(&group, broker, &mut notices).await);
                findings.extend(self.of_members(&group, broker).await);
            }
        }
        Ok(pb::Diagnosis { findings, advertised, notices })
    }

    /// A group that makes room by itself keeps its disks nearly full, and nothing is wrong with that.
    async fn can_relieve(&self, member: &MemberStatus, log_len: u64) -> bool {
        let is_worth_it = member.role != Role::NonVoter && member.space.is_some_and(|it| it.free_len < log_len);
        let Some(broker) = self.broker.get().filter(|_| is_worth_it) else { return false };
        broker.can_make_room().await.unwrap_or(false)
    }

    /// A group cannot know this of itself, so the others say it.
    fn of_replaced_groups(&self) -> Vec<Finding> {
        let replaced = self.control.get().map(|control| control.groups_formed_anew()).unwrap_or_default();
        replaced.iter().map(|(group, age)| formation::replaced(group, *age)).collect()
    }

    async fn of_members(&self, group: &str, broker: &GroupAdmin) -> Vec<Finding> {
        let routes = self.control.get().map(|control| control.routes(DEFAULT_LISTENER));
        // A silent group may have the topic.
        let running = self.groups();
        let routes = routes.filter(|_| self.known_groups(&running).iter().all(|name| running.contains_key(name)));
        let exists = |topic: &str| {
            broker.state().catalog().find_topic(topic).is_some()
                || routes.as_ref().is_none_or(|it| it.groups.values().any(|group| group.topics.contains_key(topic)))
        };
        let pops = broker.state().catalog().consumer_groups().values().any(|config| !config.popped_topics.is_empty());
        let pullers = if pops { recent_pullers(broker).await } else { BTreeSet::new() };

        let mut kinds = <[Vec<Finding>; 4]>::default();
        let names = Vec::from_iter(broker.state().roster().consumer_groups().map(str::to_owned));
        for name in &names {
            let records = broker.state().roster().consumers(name);
            let popped =
                broker.state().catalog().consumer_group(name).map(|it| it.popped_topics.clone()).unwrap_or_default();
            let is_pulling = |topic: &str, id: &str| pullers.contains(&[name.as_str(), topic, id].map(str::to_owned));
            let [conflicting, shared, mixed, missing] = &mut kinds;
            conflicting.extend(conflicts(name, &records).iter().map(|it| diagnosis::conflict(group, name, it)));
            shared.extend(twins(name, &records).iter().map(|it| members::shared_id(group, name, it)));
            mixed.extend(mixes(name, &records, &popped, is_pulling).iter().map(|it| members::mix(group, name, it)));
            let awaited = awaited_topics(name, &records, exists).into_iter();
            missing.extend(awaited.map(|topic| members::missing_topic(group, name, topic)));
            kinds.iter_mut().for_each(|findings| findings.truncate(CONSUMER_FINDINGS_MAX));
        }
        kinds.concat()
    }

    fn advertised(&self, group: &str) -> Vec<Advertised> {
        let mut all = Vec::new();
        for (id, node) in self.groups().get(group).into_iter().flat_map(|group| group.voters()) {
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
}

async fn probe(advertised: &Advertised) -> Option<Finding> {
    let cause = dial::probe(&advertised.address, PROBE_TIMEOUT).await.err()?;
    Some(diagnosis::unreachable(advertised, &cause))
}

/// Each as its consumer group, its topic and its client id.
async fn recent_pullers(broker: &GroupAdmin) -> BTreeSet<[String; 3]> {
    // A failure to read is a finding of its own.
    let (mut progress, now) = (broker.statistics.local_progress().await.unwrap_or_default(), broker.broker.now());
    merge_pulls(&mut progress, broker.statistics.pulls_elsewhere(None).await);
    let pullers = progress.iter().flat_map(|it| {
        let recent = it.queues.iter().flat_map(|queue| &queue.puller).filter(|it| now.since(it.seen) < PULLING_FOR);
        recent.map(|puller| [it.consumer_group.to_string(), it.topic.to_string(), puller.client_id.clone()])
    });
    pullers.collect()
}

async fn of_consumers(group: &str, broker: &GroupAdmin, notices: &mut Vec<Finding>) -> Vec<Finding> {
    let (progress, now) = match broker.statistics.local_progress().await {
        Ok(progress) => (progress, broker.broker.now()),
        Err(cause) => return vec![diagnosis::unreadable(group, &cause.to_string())],
    };
    let stuck = progress.iter().filter_map(|it| {
        let (name, behind) = (&*it.consumer_group, it.behind());
        let age = now.since(behind.oldest?);
        let queue = it.queues.iter().find(|queue| queue.behind().oldest == behind.oldest);
        let members = broker.state().roster().member_ids(name).len();
        let is_paused = broker.state().catalog().consumer_group(name).is_some_and(|config| config.paused);
        let backlog = Backlog {
            consumer_group: name,
            topic: &it.topic,
            count: behind.total(),
            age,
            place: queue.map(|queue| (queue.id, queue.offset.unwrap_or(queue.bounds.start).0)),
            members,
            is_paused,
        };
        diagnosis::stuck(group, &backlog)
    });
    let skipped = || progress.iter().map(|it| (&*it.consumer_group, &*it.topic, &it.skipped));
    notices.extend(skipped().flat_map(|it| skips::on_request(group, it, now)).take(CONSUMER_FINDINGS_MAX));
    let expired = skipped().filter_map(|it| skips::expired(group, it, now));
    stuck.take(CONSUMER_FINDINGS_MAX).chain(expired.take(CONSUMER_FINDINGS_MAX)).collect()
}
