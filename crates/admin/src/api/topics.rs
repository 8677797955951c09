//! The admin API's topics.

use std::collections::BTreeMap;

use crate::operator::TopicChange;
use ferrymq_access::{AuditRecord, Caller, Resource};
use ferrymq_model::access::Actions;
use ferrymq_model::{Excerpt, Permissions};
use ferrymq_proto::admin::topic_detail::{Part, Queue, Reader};
use ferrymq_proto::admin::topics_client::TopicsClient;
use ferrymq_proto::admin::topics_server::Topics;
use ferrymq_proto::{admin as pb, state};
use tonic::{Code, Request, Response, Status};

use super::Parts;
use super::answers::Answers;
use super::audit::{audited, in_group};
use super::failure::failure;
use super::fan_out::{Effect, there};
use super::listing::{Listed, Listing, NAMES_MAX, matcher, visible_page};
use super::request::{Answer, Asked, limit};

const TYPES: [(&str, state::MessageType); 7] = {
    use state::MessageType::*;
    [
        ("normal", Normal),
        ("fifo", Fifo),
        ("delay", Delay),
        ("transaction", Transaction),
        ("priority", Priority),
        ("lite", Lite),
        ("mixed", Mixed),
    ]
};

#[tonic::async_trait]
impl Topics for Parts {
    async fn list_topics(&self, request: Request<pb::ListRequest>) -> Answer<pb::TopicList> {
        let asked = self.asked(request).await?;
        let is_shown = |name: &str| self.options.guard.shows(&asked.caller, Resource::Topic(name));
        let page = visible_page(asked.clone(), is_shown, |asked| async move {
            let answers = self.ask(Effect::Read, &asked, |it| self.topics_here(it), there!(TopicsClient::list_topics));
            let (parts, missing) = answers.await?.read()?;
            Ok(Listing::merge(parts.into_iter().map(|(_, part)| (part.topics, part.next)), missing))
        });
        let Listing { items: topics, next, missing } = page.await?;
        Ok(Response::new(pb::TopicList { topics, next, missing }))
    }

    async fn describe_topic(&self, request: Request<pb::NameRequest>) -> Answer<pb::TopicDetail> {
        let (asked, guard) = (self.asked(request).await?, &self.options.guard);
        guard.check_named(&asked.caller, Actions::ALL, Resource::Topic(&asked.request.name)).map_err(failure)?;
        let (details, missing) = self.topic_everywhere(&asked).await?.read()?;
        let (mut parts, mut lags) = (Vec::new(), BTreeMap::<_, u64>::new());
        for (_, detail) in details {
            parts.extend(detail.parts);
            detail.readers.into_iter().for_each(|it| *lags.entry(it.consumer_group).or_default() += it.lag);
        }
        lags.retain(|name, _| guard.shows(&asked.caller, Resource::ConsumerGroup(name)));
        let readers = lags.into_iter().map(|(consumer_group, lag)| Reader { consumer_group, lag }).collect();
        Ok(Response::new(pb::TopicDetail { name: asked.request.name, parts, readers, missing }))
    }

    async fn create_topic(&self, request: Request<pb::PutTopicRequest>) -> Answer<pb::Empty> {
        let asked = self.asked(request).await?;
        let (change, audit) = self.begin_put(&asked, Actions::CREATE)?;
        let here = |pb::PutTopicRequest { name, .. }| async move {
            match self.broker()?.create_topic(&name, change).await.map_err(failure)? {
                true => Ok(pb::Empty {}),
                false => Err(Status::already_exists(format!(
                    "topic {name} exists already; change it with `ferrymq topic update {name}`"
                ))),
            }
        };
        let answers = self.ask(Effect::Change, &asked, here, there!(TopicsClient::create_topic)).await;
        end(audit, answers, Code::AlreadyExists)
    }

    async fn update_topic(&self, request: Request<pb::PutTopicRequest>) -> Answer<pb::Empty> {
        let asked = self.asked(request).await?;
        let (change, audit) = self.begin_put(&asked, Actions::UPDATE)?;
        let here = |pb::PutTopicRequest { name, .. }| async move {
            self.broker()?.update_topic(&name, change).await.map(|()| pb::Empty {}).map_err(failure)
        };
        end(audit, self.ask(Effect::Change, &asked, here, there!(TopicsClient::update_topic)).await, Code::NotFound)
    }

    async fn delete_topic(&self, request: Request<pb::NameRequest>) -> Answer<pb::Empty> {
        let asked = self.asked(request).await?;
        let (resource, group) = (Resource::Topic(&asked.request.name), &asked.request.group);
        let action = format!("delete {resource}{}", in_group(group));
        let audit =
            self.options.guard.begin_named(&asked.caller, Actions::DELETE, resource, action).map_err(failure)?;
        let here = |pb::NameRequest { name, .. }| async move {
            let broker = self.broker()?;
            broker.broker.topics.get(&Caller::NODE, &name).await.map_err(failure)?;
            broker.broker.topics.delete(&Caller::NODE, &name).await.map(|()| pb::Empty {}).map_err(failure)
        };
        end(audit, self.ask(Effect::Change, &asked, here, there!(TopicsClient::delete_topic)).await, Code::NotFound)
    }
}

impl Parts {
    pub(super) async fn topic_everywhere(
        &self,
        asked: &Asked<pb::NameRequest>,
    ) -> Result<Answers<pb::TopicDetail>, Status> {
        self.ask(Effect::Read, asked, |it| self.topic_here(it), there!(TopicsClient::describe_topic)).await
    }

    fn begin_put(
        &self,
        asked: &Asked<pb::PutTopicRequest>,
        actions: Actions,
    ) -> Result<(TopicChange, AuditRecord), Status> {
        let pb::PutTopicRequest { group, name, settings } = &asked.request;
        let (change, resource) = (read_settings(settings.clone().unwrap_or_default())?, Resource::Topic(name));
        let action = format!("{} {resource}{}{}", actions.words().concat(), in_group(group), told(change));
        Ok((change, self.options.guard.begin_named(&asked.caller, actions, resource, action).map_err(failure)?))
    }

    async fn topics_here(&self, request: pb::ListRequest) -> Result<pb::TopicList, Status> {
        let count = limit(request.limit, NAMES_MAX);
        let listed = self.broker()?.list_topics(request.with_internal, count + 1, matcher(&request)).await;
        let topics = listed.map_err(failure)?.into_iter().map(|(totals, config)| pb::TopicSummary {
            name: totals.name.to_string(),
            message_type: type_name(config.message_type()).to_owned(),
            queues: queues(&config),
            retained: totals.retained,
            produced: totals.end,
        });
        let Listing { items: topics, next, missing } = Listing::new(topics.collect(), count, Vec::new());
        Ok(pb::TopicList { topics, next, missing })
    }

    async fn topic_here(&self, pb::NameRequest { group, name }: pb::NameRequest) -> Result<pb::TopicDetail, Status> {
        let facts = self.broker()?.describe_topic(&name).await.map_err(failure)?;
        let (config, permissions) = (facts.config, Permissions(facts.config.permissions));
        let settings = Some(pb::TopicSettings {
            queues: Some(queues(&config)),
            readable: Some(permissions.allow(Permissions::READ)),
            writable: Some(permissions.allow(Permissions::WRITE)),
            message_type: Some(type_name(config.message_type()).to_owned()),
            dedup_window_millis: Some(config.dedup_window_millis()),
        });
        let queues = (0..).zip(facts.queues).map(|(queue, it)| Queue {
            queue,
            start: it.bounds.start.0,
            end: it.bounds.end.0,
            last_stored_millis: it.newest.map(|time| time.0),
        });
        let readers = facts.readers.into_iter().map(|(consumer_group, lag)| Reader { consumer_group, lag }).collect();
        let parts = vec![Part { group, settings, queues: queues.collect() }];
        Ok(pb::TopicDetail { name, parts, readers, missing: Vec::new() })
    }
}

impl Listed for pb::TopicSummary {
    fn name(&self) -> &str {
        &self.name
    }

    fn absorb(&mut self, other: Self) {
        self.queues += other.queues;
        self.retained += other.retained;
        self.produced += other.produced;
    }
}

fn end(audit: AuditRecord, answers: Result<Answers<pb::Empty>, Status>, needless: Code) -> Answer<pb::Empty> {
    audited(audit, answers.and_then(|answers| answers.changed(needless))).map(|_| Response::new(pb::Empty {}))
}

/// For the audit log: each setting that is given.
fn told(TopicChange { queues, readable, writable, message_type, dedup_window_millis }: TopicChange) -> String {
    let settings = [
        queues.map(|it| format!(" queues={it}")),
        readable.map(|it| format!(" readable={it}")),
        writable.map(|it| format!(" writable={it}")),
        message_type.map(|it| format!(" message_type={}", type_name(it))),
        dedup_window_millis.map(|it| format!(" dedup_window_millis={it}")),
    ];
    settings.into_iter().flatten().collect()
}

/// Those that take sends. A topic that has shrunk may have more, which are only read.
fn queues(config: &state::TopicConfig) -> u32 {
    if config.write_queues > 0 { config.write_queues } else { config.read_queues }
}

/// A topic without a type takes what a mixed one does.
fn type_name(message_type: state::MessageType) -> &'static str {
    TYPES.iter().find(|(_, kind)| *kind == message_type).map_or("mixed", |(name, _)| name)
}

fn read_settings(settings: pb::TopicSettings) -> Result<TopicChange, Status> {
    let pb::TopicSettings { queues, readable, writable, message_type, dedup_window_millis } = settings;
    let read_type = |given: String| {
        let known = TYPES.iter().find(|(name, _)| name.eq_ignore_ascii_case(&given)).map(|(_, kind)| *kind);
        let (given, names) = (Excerpt::from(&*given), TYPES.map(|(name, _)| name).join(", "));
        known.ok_or_else(|| Status::invalid_argument(format!("{given} is no type of message; there are: {names}")))
    };
    let message_type = message_type.map(read_type).transpose()?;
    Ok(TopicChange { queues, readable, writable, message_type, dedup_window_millis })
}
