//! The `Consumers` service. Lag is computed from offsets and leases in the log, and from how far consumers have pulled,
//! which each node of a group knows only of its own connections.

use std::cmp::Reverse;
use std::sync::Arc;

use ferrymq_access::{Caller, Resource};
use ferrymq_broker::{Behind, Error, GroupAdmin, Progress, Refusal, merge_pulls};
use ferrymq_model::access::Actions;
use ferrymq_model::{Timestamp, names};
use ferrymq_proto::admin::consumer_group_detail::{Client, Queue, Skip};
use ferrymq_proto::admin::consumers_server::Consumers;
use ferrymq_proto::admin::{self as pb, rpc};
use ferrymq_proto::state::ClientRecord;
use futures::join;
use tonic::{Code, Request, Response, Status};

use super::listing::{Listed, Listing, NAMES_MAX, limit, matcher, visible_page};
use super::messages::count_dead_letters;
use super::offset_spec::OffsetSpec;
use super::seek::seek_part;
use crate::call::{Authorizer, Call, Needs, Reply, in_group};
use crate::diagnosis::{conflicts, filter_text};
use crate::error::Failure;
use crate::fan_out::{Effect, FanOut};
use crate::local_node::LocalNode;

pub struct ConsumersService {
    pub auth: Authorizer,
    pub fan_out: FanOut,
}

#[tonic::async_trait]
impl Consumers for ConsumersService {
    async fn list_consumer_groups(&self, request: Request<pb::ListRequest>) -> Reply<pb::ConsumerGroupList> {
        let call = self.auth.check(request, |_| Needs::Filtering).await?;
        let page = visible_page(&call, |call| async move {
            let results = self.fan_out.ask(Effect::Read, &call, rpc::LIST_CONSUMER_GROUPS, list_part).await?;
            let (parts, missing) = results.partial()?;
            Ok(Listing::merge(parts.into_iter().map(|(_, part)| (part.consumer_groups, part.next)), missing))
        });
        let Listing { items: consumer_groups, next, missing } = page.await?;
        Ok(Response::new(pb::ConsumerGroupList { consumer_groups, next, missing }))
    }

    async fn describe_consumer_group(&self, request: Request<pb::NameRequest>) -> Reply<pb::ConsumerGroupDetail> {
        let call = self.auth.check(request, |it| Needs::Grant(Actions::ALL, Resource::ConsumerGroup(&it.name))).await?;
        let results = self.fan_out.ask(Effect::Read, &call, rpc::DESCRIBE_CONSUMER_GROUP, describe_part).await?;
        let (parts, missing) = results.partial()?;
        let mut all = merge_details(parts.into_iter().map(|(_, part)| part));
        let is_shown = |topic: &str| call.shows(Resource::Topic(topic));
        all.members.iter_mut().for_each(|member| member.subscriptions.retain(|topic, _| is_shown(topic)));
        all.conflicts.retain(|conflict| is_shown(&conflict.topic));
        all.queues.retain(|queue| is_shown(&queue.topic));
        all.skips.retain(|skip| is_shown(&skip.topic));
        Ok(Response::new(pb::ConsumerGroupDetail { name: call.request.name, missing, ..all }))
    }

    async fn seek(&self, request: Request<pb::SeekRequest>) -> Reply<pb::Moves> {
        let call = self
            .auth
            .check(request, |it| Needs::Grant(Actions::UPDATE, Resource::ConsumerGroup(&it.consumer_group)))
            .await?;
        let pb::SeekRequest { group, consumer_group, topic, queue, to, dry_run, confirmed } = &call.request;
        call.require(Needs::Grant(Actions::ALL, Resource::Topic(topic)))?;
        let (to, resource) = (OffsetSpec::read(*to)?, Resource::ConsumerGroup(consumer_group));
        if *dry_run {
            return self.moves(Effect::Read, &call).await.map(Response::new);
        }
        let queue = queue.map(|queue| format!(", queue {queue},")).unwrap_or_default();
        let when = if confirmed.is_empty() { "" } else { ", as previewed" };
        let action = format!("seek {resource} in topic {topic}{queue}{} to {to}{when}", in_group(group));
        call.audited(action, self.moves(Effect::Change, &call)).await
    }
}

impl ConsumersService {
    /// A preview needs every group too, since the operator confirms it as a whole.
    async fn moves(&self, effect: Effect, call: &Call<pb::SeekRequest>) -> Result<pb::Moves, Status> {
        let parts = self.fan_out.ask(effect, call, rpc::SEEK, seek_part).await?.complete(Code::NotFound)?;
        Ok(pb::Moves { moves: parts.into_iter().flat_map(|(_, part)| part.moves).collect() })
    }
}

async fn list_part(node: Arc<LocalNode>, request: pb::ListRequest) -> Result<pb::ConsumerGroupList, Failure> {
    let (admin, count) = (node.admin()?, limit(request.limit, NAMES_MAX));
    let (progress, is_wanted) = (progress(admin, None).await?, matcher(&request));
    let names = {
        let catalog = admin.state().catalog();
        Vec::from_iter(catalog.consumer_groups().keys().filter(|name| is_wanted(name)).take(count + 1).cloned())
    };
    let dead_letters = count_dead_letters(admin, names.clone()).await?;
    let summaries = names.into_iter().zip(dead_letters).map(|(name, dead_letters)| {
        let start = progress.partition_point(|it| it.consumer_group < name);
        let own = progress[start..].iter().take_while(|it| it.consumer_group == name);
        let topics = own.clone().filter(|it| names::retried_group(&it.topic).is_none()).count() as u32;
        let lag = lag(own.map(Progress::behind).sum(), admin.broker.now());
        let members = admin.state().roster().processes(&name).count() as u32;
        pb::ConsumerGroupSummary { name, members, topics, lag, dead_letters }
    });
    let Listing { items: consumer_groups, next, missing } = Listing::new(summaries.collect(), count, Vec::new());
    Ok(pb::ConsumerGroupList { consumer_groups, next, missing })
}

async fn describe_part(node: Arc<LocalNode>, request: pb::NameRequest) -> Result<pb::ConsumerGroupDetail, Failure> {
    let (admin, pb::NameRequest { group, name }) = (node.admin()?, request);
    let progress = progress(admin, Some(&name)).await?;
    let paused = admin.state().catalog().consumer_group(&name).map(|config| config.paused);
    let paused = paused.ok_or_else(|| Refusal::NoSuchConsumerGroup(name.clone()))?;
    let dead_letters = count_dead_letters(admin, vec![name.clone()]).await?.into_iter().sum();
    let (records, now) = (admin.state().roster().consumers(&name), admin.broker.now());
    let queues = progress.iter().flat_map(|topic| {
        topic.queues.iter().map(|queue| Queue {
            topic: topic.topic.to_string(),
            group: group.clone(),
            queue: queue.id,
            offset: queue.offset.map(|offset| offset.0),
            end: queue.bounds.end.0,
            lag: lag(queue.behind(), now),
            owner: queue.owner().map(str::to_owned),
        })
    });
    let skips = progress.iter().flat_map(|topic| {
        topic.skipped.skips.iter().map(|(queue, skip)| Skip {
            topic: topic.topic.to_string(),
            group: group.clone(),
            queue: *queue,
            start: skip.start,
            end: skip.end,
            count: skip.count,
            cause: skip.cause().name().to_owned(),
            time_millis: skip.time_millis,
        })
    });
    Ok(pb::ConsumerGroupDetail {
        paused,
        members: records.iter().filter_map(|record| member(&name, record)).collect(),
        queues: queues.collect(),
        conflicts: conflicts(&name, &records),
        skips: skips.collect(),
        lag: lag(progress.iter().map(Progress::behind).sum(), now),
        dead_letters,
        missing: Vec::new(),
        name,
    })
}

/// The progress of one consumer group or of all, with the pulls on every node of this broker group.
async fn progress(admin: &GroupAdmin, consumer_group: Option<&str>) -> Result<Vec<Progress>, Error> {
    let own = admin.broker.statistics.progress(&Caller::NODE, consumer_group);
    let (progress, pulls) = join!(own, admin.statistics.pulls_elsewhere(consumer_group));
    let mut progress = progress?;
    merge_pulls(&mut progress, pulls);
    Ok(progress)
}

fn merge_details(parts: impl Iterator<Item = pb::ConsumerGroupDetail>) -> pb::ConsumerGroupDetail {
    let (mut all, mut members) = (pb::ConsumerGroupDetail::default(), Vec::new());
    for part in parts {
        // Processes that share a client id are told apart by their order, since each part lists them together.
        let by_id = part.members.chunk_by(|one, other| one.id == other.id);
        members.extend(by_id.flat_map(|processes| processes.iter().cloned().enumerate()));
        all.queues.extend(part.queues);
        all.conflicts.extend(part.conflicts);
        all.skips.extend(part.skips);
        all.paused |= part.paused;
        all.dead_letters += part.dead_letters;
        all.lag = add(all.lag, part.lag);
    }
    // A client is a member in every broker group, so each of them reports it and its conflicts.
    members.sort_by_cached_key(|(number, member)| (member.id.clone(), *number, member.detached));
    members.dedup_by(|one, other| one.0 == other.0 && one.1.id == other.1.id);
    all.members = members.into_iter().map(|(_, member)| member).collect();
    all.conflicts.sort_by(|one, other| one.topic.cmp(&other.topic));
    all.conflicts.dedup_by(|one, other| one.topic == other.topic);
    all.queues.sort_by(|one, other| one.topic.cmp(&other.topic));
    all.skips.sort_by_key(|skip| Reverse(skip.time_millis));
    all
}

impl Listed for pb::ConsumerGroupSummary {
    fn name(&self) -> &str {
        &self.name
    }

    fn resource(&self) -> Resource<'_> {
        Resource::ConsumerGroup(&self.name)
    }

    /// Members and topics are not added up, since they are usually the same in all broker groups.
    fn absorb(&mut self, other: Self) {
        (self.members, self.topics) = (self.members.max(other.members), self.topics.max(other.topics));
        self.lag = add(self.lag, other.lag);
        self.dead_letters += other.dead_letters;
    }
}

fn lag(behind: Behind, now: Timestamp) -> Option<pb::Lag> {
    Some(pb::Lag { ready: behind.ready, in_flight: behind.in_flight, age_millis: behind.age_millis(now) })
}

fn add(one: Option<pb::Lag>, other: Option<pb::Lag>) -> Option<pb::Lag> {
    let (one, other) = (one.unwrap_or_default(), other.unwrap_or_default());
    let (ready, in_flight) = (one.ready + other.ready, one.in_flight + other.in_flight);
    Some(pb::Lag { ready, in_flight, age_millis: one.age_millis.max(other.age_millis) })
}

fn member(consumer_group: &str, record: &ClientRecord) -> Option<Client> {
    let client = record.client.as_ref()?;
    let consumer = client.consumers.get(consumer_group)?;
    Some(Client {
        id: client.id.clone(),
        address: client.address.clone(),
        language: client.language.clone(),
        mode: consumer.mode().as_str_name().to_lowercase(),
        broadcasting: consumer.broadcasting,
        subscriptions: consumer.subscriptions.iter().map(|(topic, it)| (topic.clone(), filter_text(it))).collect(),
        detached: record.expires_millis.is_some(),
    })
}
