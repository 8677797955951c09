//! The admin API's dead letters.

use std::collections::BTreeMap;

use crate::operator::Redrive;
use ferrymq_access::Resource;
use ferrymq_broker::PAGE_MESSAGES_MAX;
use ferrymq_model::access::Actions;
use ferrymq_model::limits;
use ferrymq_proto::admin as pb;
use ferrymq_proto::admin::messages_client::MessagesClient;
use tonic::{Code, Status};

use super::Parts;
use super::answers::Answers;
use super::audit::{audited, in_group};
use super::failure::failure;
use super::fan_out::{Effect, there};
use super::request::{Asked, limit};
use super::stored::{PREVIEW_LEN, merge_pages, read_cursors, seal, write_cursors};

impl Parts {
    pub(super) async fn list_letters(&self, asked: Asked<pb::DeadLettersRequest>) -> Result<pb::DeadLetters, Status> {
        let (guard, request) = (&self.options.guard, &asked.request);
        guard.check_envelopes(&asked.caller, Resource::ConsumerGroup(&request.consumer_group)).map_err(failure)?;
        let (parts, missing) = self.letters_everywhere(&asked).await?.read()?;
        let total = parts.iter().map(|(_, part)| part.total).sum();
        let pages = parts.into_iter().map(|(group, part)| (group, part.messages, part.cursors));
        let (mut messages, cursors) = merge_pages(pages, &request.cursors, limit(request.limit, PAGE_MESSAGES_MAX));
        messages.iter_mut().for_each(|message| seal(guard, &asked.caller, message));
        Ok(pb::DeadLetters { messages, cursors, total, missing })
    }

    pub(super) async fn redrive_letters(&self, asked: Asked<pb::RedriveRequest>) -> Result<pb::Redriven, Status> {
        let pb::RedriveRequest { group, consumer_group, ids, limit: given } = &asked.request;
        let (resource, count) = (Resource::ConsumerGroup(consumer_group), limit(*given, PAGE_MESSAGES_MAX));
        let which = if ids.is_empty() { format!("the oldest {count}") } else { format!("{} by id", ids.len()) };
        let action = format!("redrive dead letters of {resource}{}: {which}", in_group(group));
        let audit =
            self.options.guard.begin_named(&asked.caller, Actions::UPDATE, resource, action).map_err(failure)?;
        let redriven = async {
            limits::check("the number of ids", ids.len(), PAGE_MESSAGES_MAX)
                .map_err(|cause| Status::invalid_argument(cause.to_string()))?;
            if !group.is_empty() {
                return self.redrive_in(&asked).await;
            }
            self.redrive_in_turn(&asked, count).await
        };
        audited(audit, redriven.await)
    }

    /// The groups share one limit, so their oldest letters are looked at first.
    async fn redrive_in_turn(&self, asked: &Asked<pb::RedriveRequest>, count: usize) -> Result<pb::Redriven, Status> {
        let (consumer_group, is_by_id) = (asked.request.consumer_group.clone(), !asked.request.ids.is_empty());
        let limit = if is_by_id { 1 } else { count as u32 };
        let looked = asked.with(pb::DeadLettersRequest { consumer_group, limit, ..Default::default() });
        let parts = self.letters_everywhere(&looked).await?.changed(Code::NotFound)?;
        let times =
            parts.iter().flat_map(|(group, part)| part.messages.iter().map(move |it| (it.stored_millis, group)));
        let (mut times, mut shares) = (Vec::from_iter(times), BTreeMap::<_, u32>::new());
        times.sort_unstable();
        times.into_iter().take(count).for_each(|(_, group)| *shares.entry(group).or_default() += 1);

        let mut all = pb::Redriven::default();
        for (group, part) in &parts {
            let left = (count as u64).saturating_sub(all.count) as u32;
            let limit = if is_by_id || parts.len() == 1 { left } else { shares.get(group).copied().unwrap_or(0) };
            if limit == 0 || part.total == 0 {
                all.remaining += part.total;
                continue;
            }
            let share = asked.with(pb::RedriveRequest { group: group.clone(), limit, ..asked.request.clone() });
            let redriven = self.redrive_in(&share).await.map_err(|status| match all.count {
                0 => status,
                done => Status::new(status.code(), format!("after {done}, in group {group}: {}", status.message())),
            })?;
            all = pb::Redriven { count: all.count + redriven.count, remaining: all.remaining + redriven.remaining };
        }
        Ok(all)
    }

    /// In the one group that the request names.
    async fn redrive_in(&self, asked: &Asked<pb::RedriveRequest>) -> Result<pb::Redriven, Status> {
        let here = |pb::RedriveRequest { consumer_group, ids, limit: given, .. }| async move {
            let (sought, count_max) = (self.read_ids(&ids).await, limit(given, PAGE_MESSAGES_MAX));
            let redriven = self.broker()?.redrive(Redrive { consumer_group, sought, count_max }).await;
            redriven.map(|(count, remaining)| pb::Redriven { count, remaining }).map_err(failure)
        };
        let answers = self.ask(Effect::Change, asked, here, there!(MessagesClient::redrive)).await?;
        Ok(answers.changed(Code::NotFound)?.pop().map(|(_, redriven)| redriven).unwrap_or_default())
    }

    async fn letters_everywhere(
        &self,
        asked: &Asked<pb::DeadLettersRequest>,
    ) -> Result<Answers<pb::DeadLetters>, Status> {
        let here = |pb::DeadLettersRequest { group, consumer_group, cursors, limit: given }| async move {
            let (cursors, count) = (read_cursors(&group, &cursors), limit(given, PAGE_MESSAGES_MAX));
            let (page, total) = self.broker()?.dead_letters(&consumer_group, cursors, count).await.map_err(failure)?;
            let messages = page.messages.iter().map(|letter| {
                let mut stored = self.stored(letter, PREVIEW_LEN);
                stored.topic = stored.first_topic.take().unwrap_or(stored.topic);
                stored
            });
            let (messages, cursors) = (messages.collect(), write_cursors(&group, page.cursors));
            Ok(pb::DeadLetters { messages, cursors, total, missing: Vec::new() })
        };
        self.ask(Effect::Read, asked, here, there!(MessagesClient::list_dead_letters)).await
    }
}
