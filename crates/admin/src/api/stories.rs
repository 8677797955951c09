//! The admin API's search for messages.

use std::net::SocketAddr;
use std::time::{Duration, UNIX_EPOCH};

use crate::operator::Outcome;
use crate::operator::STORIES_MAX;
use crate::operator::Sought;
use crate::operator::Stage;
use crate::operator::Story;
use crate::operator::cause_name;
use ferrymq_access::{Resource, Visibility};
use ferrymq_model::Position;
use ferrymq_model::access::Actions;
use ferrymq_proto::admin as pb;
use ferrymq_proto::admin::messages_client::MessagesClient;
use ferrymq_wire::record::OffsetMessageId;
use futures::future::join_all;
use tokio::net::lookup_host;
use tokio::time::timeout;
use tonic::Status;

use super::Parts;
use super::failure::failure;
use super::fan_out::{Effect, there};
use super::request::{Asked, limit};
use super::stored::{PREVIEW_LEN, seal, sight};

const RESOLVE_TIMEOUT: Duration = Duration::from_secs(1);

impl Parts {
    pub(super) async fn find_anywhere(&self, mut asked: Asked<pb::FindRequest>) -> Result<pb::Stories, Status> {
        let (guard, caller) = (&self.options.guard, asked.caller.clone());
        let pb::FindRequest { topic, id, key, .. } = &asked.request;
        // A match would give away a key, which is among a message's contents.
        let needed = match (id, key) {
            (Some(id), None) if !id.trim().is_empty() => Visibility::Envelope,
            (None, Some(key)) if !key.is_empty() => Visibility::Contents,
            _ => return Err(Status::invalid_argument("give either an id or a key to look for")),
        };
        match (Resource::Topic(topic), needed) {
            _ if topic.is_empty() => {}
            (topic, Visibility::Contents) => guard.check_named(&caller, Actions::SUBSCRIBE, topic).map_err(failure)?,
            (topic, _) => guard.check_envelopes(&caller, topic).map_err(failure)?,
        }
        let count = limit(asked.request.limit, STORIES_MAX);
        if !guard.allows_all(&caller) {
            asked.request.limit = 0;
        }
        let answers = self.ask(Effect::Read, &asked, |it| self.stories_here(it), there!(MessagesClient::find_messages));
        let ((parts, mut missing), mut stories) = (answers.await?.read()?, Vec::new());
        for (_, part) in parts {
            stories.extend(part.stories);
            missing.extend(part.missing);
        }
        stories.retain(|story| story.message.as_ref().is_some_and(|it| sight(guard, &caller, it) >= needed));
        stories.sort_by_key(|story| std::cmp::Reverse(story.message.as_ref().map(|it| it.stored_millis)));
        stories.truncate(count);
        for story in &mut stories {
            story.message.iter_mut().for_each(|message| seal(guard, &caller, message));
            story.fates.retain(|fate| guard.shows(&caller, Resource::ConsumerGroup(&fate.consumer_group)));
        }
        Ok(pb::Stories { stories, missing })
    }

    /// What ids of either kind may stand for in this group. Every group has the same positions, so an offset id counts
    /// only if its host is not another group's.
    pub(super) async fn read_ids(&self, ids: &[String]) -> Vec<Sought> {
        let mut sought = Vec::from_iter(ids.iter().map(|id| Sought::Id(id.trim().to_owned())));
        let offset_ids = Vec::from_iter(ids.iter().filter_map(|id| id.trim().parse::<OffsetMessageId>().ok()));
        if !offset_ids.is_empty() {
            let foreign = self.other_store_hosts().await;
            let own = offset_ids.into_iter().filter(|id| !foreign.contains(&id.store_host));
            sought.extend(own.filter_map(|id| Some(Sought::Position(Position(id.position.try_into().ok()?)))));
        }
        sought
    }

    async fn other_store_hosts(&self) -> Vec<SocketAddr> {
        let groups = self.groups().into_iter().filter(|(name, _)| self.group.as_ref() != Some(name));
        let listeners =
            groups.flat_map(|(_, group)| group.nodes.into_values()).flat_map(|it| it.listeners.into_values());
        let addresses = listeners.filter_map(|listener| Some(listener.group.or(listener.node)?.broker));
        let lookups = Vec::from_iter(addresses.map(|address| timeout(RESOLVE_TIMEOUT, lookup_host(address))));
        join_all(lookups).await.into_iter().flatten().flatten().flatten().collect()
    }

    async fn stories_here(&self, request: pb::FindRequest) -> Result<pb::Stories, Status> {
        let (broker, pb::FindRequest { group, topic, id, key, limit: given }) = (self.broker()?, request);
        let mut sought = self.read_ids(id.as_slice()).await;
        sought.extend(key.map(Sought::Key));
        let topic = Some(&*topic).filter(|topic| !topic.is_empty());
        let told = broker.stories(topic, sought, limit(given, STORIES_MAX), PREVIEW_LEN).await.map_err(failure)?;
        let missing = told.cut_at.map(|time| {
            let time = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_millis(time.0));
            let cause = format!("the search has reached its limit, and gone back only to {time}; name the topic");
            pb::Missing { group, cause }
        });
        let stories = told.stories.into_iter().map(|story| self.story(story)).collect();
        Ok(pb::Stories { stories, missing: Vec::from_iter(missing) })
    }

    fn story(&self, Story { message, body_len, stage, fates }: Story) -> pb::Story {
        let (state, due) = match stage {
            Stage::Stored => ("stored", None),
            Stage::Parked(due) => ("parked", Some(due.0)),
            Stage::Uncommitted => ("uncommitted", None),
            Stage::Withdrawn => ("withdrawn", None),
            Stage::Abandoned => ("abandoned", None),
        };
        let fates = fates.into_iter().map(|fate| {
            let state = match fate.outcome {
                Outcome::Waiting => "waiting",
                Outcome::InFlight => "in-flight",
                Outcome::Consumed => "consumed",
                Outcome::Skipped(_) => "skipped",
                Outcome::Filtered => "filtered",
                Outcome::Retrying => "retrying",
                Outcome::Dead => "dead",
            };
            let (consumer_group, until_millis) = (fate.consumer_group, fate.until.map(|time| time.0));
            let cause =
                if let Outcome::Skipped(cause) = fate.outcome { Some(cause_name(cause).to_owned()) } else { None };
            pb::story::Fate { consumer_group, state: state.to_owned(), failures: fate.failures, until_millis, cause }
        });
        let message = Some(pb::Stored { body_len: body_len as u64, ..self.stored(&message, PREVIEW_LEN) });
        pb::Story { message, state: state.to_owned(), due_millis: due, fates: fates.collect() }
    }
}
