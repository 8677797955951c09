//! The admin API's consumer groups.

use crate::operator::Move;
use crate::operator::Place;
use crate::operator::cause_name;
use crate::operator::conflicts;
use crate::operator::filter_text;
use ferrymq_access::{Caller, Resource};
use ferrymq_broker::{Behind, Progress, Refusal, TopicId, merge_pulls};
use ferrymq_model::access::Actions;
use ferrymq_model::{QueueOffset, Timestamp, names};
use ferrymq_proto::admin::consumer_group_detail::conflict::Side;
use ferrymq_proto::admin::consumer_group_detail::{Client, Conflict, Queue, Skip};
use ferrymq_proto::admin::consumers_client::ConsumersClient;
use ferrymq_proto::admin::consumers_server::Consumers;
use ferrymq_proto::{admin as pb, state};
use futures::join;
use tonic::{Code, Request, Response, Status};

use super::Parts;
use super::audit::{audited, in_group};
use super::failure::failure;
use super::fan_out::{Effect, there};
use super::listing::{Listed, Listing, NAMES_MAX, matcher, visible_page};
use super::request::{Answer, limit, read_place};

#[tonic::async_trait]
impl Consumers for Parts {
    async fn list_consumer_groups(&self, request: Request<pb::ListRequest>) -> Answer<pb::ConsumerGroupList> {
        let asked = self.asked(request).await?;
        let is_shown = |name: &str| self.options.guard.shows(&asked.caller, Resource::ConsumerGroup(name));
        let page = visible_page(asked.clone(), is_shown, |asked| async move {
            let here = |request| self.consumer_groups_here(request);
            let answers = self.ask(Effect::Read, &asked, here, there!(ConsumersClient::list_consumer_groups));
            let (parts, missing) = answers.await?.read()?;
            Ok(Listing::merge(parts.into_iter().map(|(_, part)| (part.consumer_groups, part.next)), missing))
        });
        let Listing { items: consumer_groups, next, missing } = page.await?;
        Ok(Response::new(pb::ConsumerGroupList { consumer_groups, next, missing }))
    }

    async fn describe_consumer_group(&self, request: Request<pb::NameRequest>) -> Answer<pb::ConsumerGroupDetail> {
        let (asked, guard) = (self.asked(request).await?, &self.options.guard);
        let name = asked.request.name.clone();
        guard.check_named(&asked.caller, Actions::ALL, Resource::ConsumerGroup(&name)).map_err(failure)?;
        let here = |request| self.consumer_group_here(request);
        let answers = self.ask(Effect::Read, &asked, here, there!(ConsumersClient::describe_consumer_group));
        let (parts, missing) = answers.await?.read()?;
        let mut all = pb::ConsumerGroupDetail { name, missing, ..Default::default() };
        let mut members = Vec::new();
        for (_, part) in parts {
            members.extend(numbered(part.members));
            all.queues.extend(part.queues);
            all.conflicts.extend(part.conflicts);
            all.skips.extend(part.skips);
            all.paused |= part.paused;
            all.dead_letters += part.dead_letters;
            all.lag = add(all.lag, part.lag);
        }
        // A client is a member in every group, and so are its conflicts.
        members.sort_by_cached_key(|(number, member)| (member.id.clone(), *number, member.detached));
        members.dedup_by(|one, other| one.0 == other.0 && one.1.id == other.1.id);
        all.members = members.into_iter().map(|(_, member)| member).collect();
        all.conflicts.sort_by(|one, other| one.topic.cmp(&other.topic));
        all.conflicts.dedup_by(|one, other| one.topic == other.topic);
        all.queues.sort_by(|one, other| one.topic.cmp(&other.topic));
        all.skips.sort_by_key(|skip| std::cmp::Reverse(skip.time_millis));

        let is_shown = |topic: &str| guard.shows(&asked.caller, Resource::Topic(topic));
        all.members.iter_mut().for_each(|member| member.subscriptions.retain(|topic, _| is_shown(topic)));
        all.conflicts.retain(|conflict| is_shown(&conflict.topic));
        all.queues.retain(|queue| is_shown(&queue.topic));
        all.skips.retain(|skip| is_shown(&skip.topic));
        Ok(Response::new(all))
    }

    async fn seek(&self, request: Request<pb::SeekRequest>) -> Answer<pb::Moves> {
        let (asked, guard) = (self.asked(request).await?, &self.options.guard);
        let pb::SeekRequest { group, consumer_group, topic, queue, to, dry_run, confirmed } = &asked.request;
        let (to, resource) = (read_place(*to)?, Resource::ConsumerGroup(consumer_group));
        guard.check_named(&asked.caller, Actions::UPDATE, resource).map_err(failure)?;
        guard.check_named(&asked.caller, Actions::ALL, Resource::Topic(topic)).map_err(failure)?;
        let here = |request| self.seek_here(request, to);
        let asked = &asked;
        let moved = |effect| async move {
            self.ask(effect, asked, here, there!(ConsumersClient::seek)).await?.changed(Code::NotFound)
        };
        let parts = if *dry_run {
            moved(Effect::Read).await?
        } else {
            let queue = queue.map(|queue| format!(", queue {queue},")).unwrap_or_default();
            let when = if confirmed.is_empty() { "" } else { ", as previewed" };
            let action = format!("seek {resource} in topic {topic}{queue}{} to {to}{when}", in_group(group));
            let audit = guard.begin_named(&asked.caller, Actions::UPDATE, resource, action).map_err(failure)?;
            audited(audit, moved(Effect::Change).await)?
        };
        Ok(Response::new(pb::Moves { moves: parts.into_iter().flat_map(|(_, part)| part.moves).collect() }))
    }
}

impl Parts {
    /// With the pulls on all nodes of this group.
    async fn progress(&self, consumer_group: Option<&str>) -> Result<Vec<Progress>, Status> {
        let broker = self.broker()?;
        let (progress, pulls) = join!(
            broker.broker.statistics.progress(&Caller::NODE, consumer_group),
            broker.statistics.pulls_elsewhere(consumer_group)
        );
        let mut progress = progress.map_err(failure)?;
        merge_pulls(&mut progress, pulls);
        Ok(progress)
    }

    async fn consumer_groups_here(&self, request: pb::ListRequest) -> Result<pb::ConsumerGroupList, Status> {
        let (broker, count) = (self.broker()?, limit(request.limit, NAMES_MAX));
        let (progress, is_wanted) = (self.progress(None).await?, matcher(&request));
        let names = {
            let catalog = broker.state().catalog();
            Vec::from_iter(catalog.consumer_groups().keys().filter(|name| is_wanted(name)).take(count + 1).cloned())
        };
        let dead_letters = broker.count_dead_letters(names.clone()).await.map_err(failure)?;
        let summaries = names.into_iter().zip(dead_letters).map(|(name, dead_letters)| {
            let start = progress.partition_point(|it| it.consumer_group < name);
            let own = progress[start..].iter().take_while(|it| it.consumer_group == name);
            let topics = own.clone().filter(|it| names::retried_group(&it.topic).is_none()).count() as u32;
            let lag = lag(own.map(Progress::behind).sum(), broker.broker.now());
            let members = broker.state().roster().processes(&name).count() as u32;
            pb::ConsumerGroupSummary { name, members, topics, lag, dead_letters }
        });
        let Listing { items: consumer_groups, next, missing } = Listing::new(summaries.collect(), count, Vec::new());
        Ok(pb::ConsumerGroupList { consumer_groups, next, missing })
    }

    async fn consumer_group_here(&self, request: pb::NameRequest) -> Result<pb::ConsumerGroupDetail, Status> {
        let (broker, pb::NameRequest { group, name }) = (self.broker()?, request);
        let progress = self.progress(Some(&name)).await?;
        let paused = broker.state().catalog().consumer_group(&name).map(|config| config.paused);
        let paused = paused.ok_or_else(|| failure(Refusal::NoSuchConsumerGroup(name.clone())))?;
        let dead_letters = broker.count_dead_letters(vec![name.clone()]).await.map_err(failure)?.into_iter().sum();
        let (records, now) = (broker.state().roster().consumers(&name), broker.broker.now());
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
                cause: cause_name(skip.cause()).to_owned(),
                time_millis: skip.time_millis,
            })
        });
        let conflicts = conflicts(&name, &records).into_iter().map(|conflict| Conflict {
            topic: conflict.topic,
            sides: conflict.sides.into_iter().map(|(filter, client_ids)| Side { filter, client_ids }).collect(),
        });
        Ok(pb::ConsumerGroupDetail {
            paused,
            members: records.iter().filter_map(|record| member(&name, record)).collect(),
            queues: queues.collect(),
            conflicts: conflicts.collect(),
            skips: skips.collect(),
            lag: lag(progress.iter().map(Progress::behind).sum(), now),
            dead_letters,
            missing: Vec::new(),
            name,
        })
    }

    async fn seek_here(&self, request: pb::SeekRequest, to: Place) -> Result<pb::Moves, Status> {
        let (broker, pb::SeekRequest { group, consumer_group, topic, queue, dry_run, confirmed, .. }) =
            (self.broker()?, request);
        let planned = confirmed.iter().filter(|it| it.group == group).map(|it| Move {
            topic: TopicId(it.topic_id),
            queue: it.queue,
            start: QueueOffset(it.start),
            before: it.before.map(QueueOffset),
            after: QueueOffset(it.after),
        });
        let planned = Vec::from_iter(planned);
        let moves = match dry_run {
            true => broker.plan_seek(&consumer_group, &topic, queue, to).await,
            false if !confirmed.is_empty() => broker.seek_as_planned(&consumer_group, &topic, &planned).await,
            false => broker.seek(&consumer_group, &topic, queue, to).await,
        };
        let moves = moves.map_err(failure)?.into_iter().map(|it| pb::moves::Move {
            group: group.clone(),
            queue: it.queue,
            before: it.before.map(|offset| offset.0),
            after: it.after.0,
            start: it.start.0,
            topic_id: it.topic.0,
        });
        Ok(pb::Moves { moves: moves.collect() })
    }
}

impl Listed for pb::ConsumerGroupSummary {
    fn name(&self) -> &str {
        &self.name
    }

    /// Members and topics are as a rule the same in all groups.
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

/// Numbers the processes of each client id. One group lists them together.
fn numbered(members: Vec<Client>) -> Vec<(usize, Client)> {
    members.chunk_by(|one, other| one.id == other.id).flat_map(|twins| twins.iter().cloned().enumerate()).collect()
}

fn member(consumer_group: &str, record: &state::ClientRecord) -> Option<Client> {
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
