//! The `Topics` service. A topic exists in each broker group separately, so a change may reach only some of them, and
//! can then be asked for again.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrymq_access::{Caller, Resource};
use ferrymq_broker::{Error, Lane, TEMPLATE_QUEUES, Topic, group_of};
use ferrymq_model::access::Actions;
use ferrymq_model::{Excerpt, Permissions, names};
use ferrymq_proto::admin::topic_detail::{Part, Queue, Reader};
use ferrymq_proto::admin::topics_server::Topics;
use ferrymq_proto::admin::{self as pb, rpc};
use ferrymq_proto::state::{MessageType, TopicConfig};
use ferrymq_state::GUARDED_LEVEL;
use tonic::{Code, Request, Response, Status};

use super::listing::{Listed, Listing, NAMES_MAX, limit, matcher, visible_page};
use crate::call::{Authorizer, Needs, Reply, in_group};
use crate::error::Failure;
use crate::fan_out::{Effect, FanOut};
use crate::local_node::LocalNode;

const TYPES: [(&str, MessageType); 7] = [
    ("normal", MessageType::Normal),
    ("fifo", MessageType::Fifo),
    ("delay", MessageType::Delay),
    ("transaction", MessageType::Transaction),
    ("priority", MessageType::Priority),
    ("lite", MessageType::Lite),
    ("mixed", MessageType::Mixed),
];

pub struct TopicsService {
    pub auth: Authorizer,
    pub fan_out: FanOut,
}

#[tonic::async_trait]
impl Topics for TopicsService {
    async fn list_topics(&self, request: Request<pb::ListRequest>) -> Reply<pb::TopicList> {
        let call = self.auth.check(request, |_| Needs::Filtering).await?;
        let page = visible_page(&call, |call| async move {
            let (parts, missing) =
                self.fan_out.ask(Effect::Read, &call, rpc::LIST_TOPICS, list_part).await?.partial()?;
            Ok(Listing::merge(parts.into_iter().map(|(_, part)| (part.topics, part.next)), missing))
        });
        let Listing { items: topics, next, missing } = page.await?;
        Ok(Response::new(pb::TopicList { topics, next, missing }))
    }

    async fn describe_topic(&self, request: Request<pb::NameRequest>) -> Reply<pb::TopicDetail> {
        let call = self.auth.check(request, |it| Needs::Grant(Actions::ALL, Resource::Topic(&it.name))).await?;
        let (details, missing) =
            self.fan_out.ask(Effect::Read, &call, rpc::DESCRIBE_TOPIC, describe_part).await?.partial()?;
        let (mut parts, mut lags) = (Vec::new(), BTreeMap::<_, u64>::new());
        for (_, detail) in details {
            parts.extend(detail.parts);
            detail.readers.into_iter().for_each(|it| *lags.entry(it.consumer_group).or_default() += it.lag);
        }
        lags.retain(|name, _| call.shows(Resource::ConsumerGroup(name)));
        let readers = lags.into_iter().map(|(consumer_group, lag)| Reader { consumer_group, lag }).collect();
        Ok(Response::new(pb::TopicDetail { name: call.request.name, parts, readers, missing }))
    }

    async fn create_topic(&self, request: Request<pb::PutTopicRequest>) -> Reply<pb::Empty> {
        let call = self.auth.check(request, |it| Needs::Grant(Actions::CREATE, Resource::Topic(&it.name))).await?;
        let created = self.fan_out.ask(Effect::Change, &call, rpc::CREATE_TOPIC, create_part);
        call.audited(put_action("create", &call.request)?, async { created.await?.done(Code::AlreadyExists) }).await
    }

    async fn update_topic(&self, request: Request<pb::PutTopicRequest>) -> Reply<pb::Empty> {
        let call = self.auth.check(request, |it| Needs::Grant(Actions::UPDATE, Resource::Topic(&it.name))).await?;
        let updated = self.fan_out.ask(Effect::Change, &call, rpc::UPDATE_TOPIC, update_part);
        call.audited(put_action("update", &call.request)?, async { updated.await?.done(Code::NotFound) }).await
    }

    async fn delete_topic(&self, request: Request<pb::NameRequest>) -> Reply<pb::Empty> {
        let call = self.auth.check(request, |it| Needs::Grant(Actions::DELETE, Resource::Topic(&it.name))).await?;
        let action = format!("delete {}{}", Resource::Topic(&call.request.name), in_group(&call.request.group));
        let deleted = self.fan_out.ask(Effect::Change, &call, rpc::DELETE_TOPIC, delete_part);
        call.audited(action, async { deleted.await?.done(Code::NotFound) }).await
    }
}

async fn list_part(node: Arc<LocalNode>, request: pb::ListRequest) -> Result<pb::TopicList, Failure> {
    let (admin, count) = (node.admin()?, limit(request.limit, NAMES_MAX));
    admin.barrier().await?;
    let built_in = admin.broker.topics.built_in();
    let read = admin.read(Lane::Cold, move |reader| {
        let is_internal =
            |name: &str| built_in.contains_key(name) || names::is_reserved(name) || group_of(name).is_some();
        let (mut all, is_wanted) = (reader.state.topic_totals()?, matcher(&request));
        all.retain(|it| (request.with_internal || !is_internal(&it.name)) && is_wanted(&it.name));
        all.sort_unstable_by(|one, other| one.name.cmp(&other.name));
        let topics = all.into_iter().filter_map(|totals| {
            let config = reader.state.catalog().find_topic(&totals.name)?.config;
            Some(pb::TopicSummary {
                name: totals.name.to_string(),
                message_type: type_name(config.message_type()).to_owned(),
                queues: queue_count(&config),
                retained: totals.retained,
                produced: totals.end,
            })
        });
        Ok(topics.take(count + 1).collect())
    });
    let Listing { items: topics, next, missing } = Listing::new(read.await?, count, Vec::new());
    Ok(pb::TopicList { topics, next, missing })
}

pub async fn describe_part(node: Arc<LocalNode>, request: pb::NameRequest) -> Result<pb::TopicDetail, Failure> {
    let (admin, pb::NameRequest { group, name }) = (node.admin()?, request);
    admin.barrier_for(None).await?;
    let (topic, now) = (admin.state().catalog().topic(&name)?, admin.broker.now());
    let permissions = Permissions(topic.config.permissions);
    let settings = Some(pb::TopicSettings {
        queues: Some(queue_count(&topic.config)),
        readable: Some(permissions.allow(Permissions::READ)),
        writable: Some(permissions.allow(Permissions::WRITE)),
        message_type: Some(type_name(topic.config.message_type()).to_owned()),
        dedup_window_millis: Some(topic.config.dedup_window_millis()),
    });
    let read = admin.read(Lane::Cold, move |reader| {
        let progress = reader.state.progress_of_topic(&Arc::from(&*name), &topic, now)?.into_iter();
        let readers = progress.map(|it| Reader { lag: it.behind().total(), consumer_group: it.consumer_group });
        let queues = (0..).zip(reader.state.extents(&topic)?).map(|(queue, extent)| Queue {
            queue,
            start: extent.bounds.start.0,
            end: extent.bounds.end.0,
            last_stored_millis: extent.newest.map(|time| time.0),
        });
        let parts = vec![Part { group, settings, queues: queues.collect() }];
        Ok(pb::TopicDetail { name, parts, readers: readers.collect(), missing: Vec::new() })
    });
    Ok(read.await?)
}

async fn create_part(node: Arc<LocalNode>, request: pb::PutTopicRequest) -> Result<pb::Empty, Failure> {
    let (admin, name) = (node.admin()?, &request.name);
    admin.barrier().await?;
    if admin.state().catalog().find_topic(name).is_some() {
        let cause = format!("topic {name} exists already; change it with `ferrymq topic update {name}`");
        return Err(Status::already_exists(cause).into());
    }
    let defaults = Topic::plain_config(TEMPLATE_QUEUES, Permissions::READ_WRITE);
    admin.store_topic(name, changed_config(defaults, request.settings.unwrap_or_default())?, true).await?;
    Ok(pb::Empty {})
}

/// A queue that the topic loses takes no more sends, but stays readable until it is drained.
async fn update_part(node: Arc<LocalNode>, request: pb::PutTopicRequest) -> Result<pb::Empty, Failure> {
    let admin = node.admin()?;
    admin.barrier().await?;
    let old = admin.state().catalog().topic(&request.name)?.config;
    let (new, level) = (changed_config(old, request.settings.unwrap_or_default())?, admin.replica().level());
    // A member of an earlier release would strand what the queue holds.
    if new.read_queues < old.read_queues && level < GUARDED_LEVEL {
        return Err(Error::Level { needed: GUARDED_LEVEL, level }.into());
    }
    admin.store_topic(&request.name, new, false).await?;
    Ok(pb::Empty {})
}

async fn delete_part(node: Arc<LocalNode>, request: pb::NameRequest) -> Result<pb::Empty, Failure> {
    let topics = &node.admin()?.broker.topics;
    // The deletion itself succeeds for a topic that does not exist.
    topics.get(&Caller::NODE, &request.name).await?;
    topics.delete(&Caller::NODE, &request.name).await?;
    Ok(pb::Empty {})
}

impl Listed for pb::TopicSummary {
    fn name(&self) -> &str {
        &self.name
    }

    fn resource(&self) -> Resource<'_> {
        Resource::Topic(&self.name)
    }

    fn absorb(&mut self, other: Self) {
        self.queues += other.queues;
        self.retained += other.retained;
        self.produced += other.produced;
    }
}

/// The action for the audit log, with each setting that the request gives. Fails for an unknown type of message.
fn put_action(verb: &str, request: &pb::PutTopicRequest) -> Result<String, Status> {
    let settings = request.settings.clone().unwrap_or_default();
    let given = [
        settings.queues.map(|it| format!(" queues={it}")),
        settings.readable.map(|it| format!(" readable={it}")),
        settings.writable.map(|it| format!(" writable={it}")),
        given_type(&settings)?.map(|it| format!(" message_type={}", type_name(it))),
        settings.dedup_window_millis.map(|it| format!(" dedup_window_millis={it}")),
    ];
    let given = String::from_iter(given.into_iter().flatten());
    Ok(format!("{verb} {}{}{given}", Resource::Topic(&request.name), in_group(&request.group)))
}

/// The config to store. An attribute that it leaves out stays as it is in the topic.
fn changed_config(old: TopicConfig, settings: pb::TopicSettings) -> Result<TopicConfig, Status> {
    let mut permissions = Permissions(old.permissions);
    for (wanted, bit) in [(settings.readable, Permissions::READ), (settings.writable, Permissions::WRITE)] {
        match wanted {
            Some(true) => permissions.0 |= bit.0,
            Some(false) => permissions = permissions.without(bit),
            None => {}
        }
    }
    Ok(TopicConfig {
        read_queues: settings.queues.unwrap_or(old.read_queues),
        write_queues: settings.queues.unwrap_or(old.write_queues),
        permissions: permissions.0,
        ordered: old.ordered,
        dedup_window_millis: settings.dedup_window_millis,
        message_type: given_type(&settings)?.map(Into::into),
        shrink: None,
    })
}

/// The number of queues that take sends. A topic that has shrunk may have more, which are only read.
fn queue_count(config: &TopicConfig) -> u32 {
    if config.write_queues > 0 { config.write_queues } else { config.read_queues }
}

/// A topic without a type is shown as mixed, since it takes the same messages.
fn type_name(message_type: MessageType) -> &'static str {
    TYPES.iter().find(|(_, kind)| *kind == message_type).map_or("mixed", |(name, _)| name)
}

fn given_type(settings: &pb::TopicSettings) -> Result<Option<MessageType>, Status> {
    let Some(given) = settings.message_type.as_deref() else { return Ok(None) };
    let known = TYPES.iter().find(|(name, _)| name.eq_ignore_ascii_case(given)).map(|(_, kind)| Some(*kind));
    let (given, names) = (Excerpt::from(given), TYPES.map(|(name, _)| name).join(", "));
    known.ok_or_else(|| Status::invalid_argument(format!("{given} is no type of message; there are: {names}")))
}
