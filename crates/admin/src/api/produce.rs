//! The admin API's sends: which group gets each draft.

use crate::operator::Draft;
use ferrymq_access::{Caller, Resource};
use ferrymq_broker::Error;
use ferrymq_broker::PAGE_MESSAGES_MAX;
use ferrymq_model::access::Actions;
use ferrymq_model::{Permissions, digest, limits, property};
use ferrymq_proto::admin as pb;
use ferrymq_proto::admin::messages_client::MessagesClient;
use ferrymq_proto::admin::produced::Receipt;
use futures::future::OptionFuture;
use tokio::time::sleep_until;
use tonic::{Code, Status};

use super::Parts;
use super::audit::in_group;
use super::failure::failure;
use super::fan_out::{Effect, there};
use super::request::Asked;

const BODIES_LEN_MAX: usize = 8 << 20;

impl Parts {
    pub(super) async fn produce_anywhere(&self, mut asked: Asked<pb::ProduceRequest>) -> Result<pb::Produced, Status> {
        let drafts = std::mem::take(&mut asked.request.drafts);
        let pb::ProduceRequest { group, topic, .. } = &asked.request;
        let (count, resource) = (drafts.len(), Resource::Topic(topic));
        let action = format!("produce {count} to {resource}{}", in_group(group));
        let audit =
            self.options.guard.begin_named(&asked.caller, Actions::PUBLISH, resource, action).map_err(failure)?;
        let mut produced = pb::Produced::default();
        let ended = self.store_drafts(&asked, drafts, &mut produced).await;
        // The cause may quote a draft.
        _ = audit.end(ended.as_ref().map_err(|it| format!("{}; {} were stored", it.code(), produced.receipts.len())));
        match ended {
            Err(status) if produced.receipts.is_empty() && !produced.busy => Err(status),
            ended => Ok(pb::Produced { failure: ended.err().map(|status| status.message().to_owned()), ..produced }),
        }
    }

    async fn store_drafts(
        &self,
        asked: &Asked<pb::ProduceRequest>,
        drafts: Vec<pb::Draft>,
        all: &mut pb::Produced,
    ) -> Result<(), Status> {
        limits::check("the number of drafts", drafts.len(), PAGE_MESSAGES_MAX)
            .and(limits::check("the length of all bodies in bytes", len_of(&drafts), BODIES_LEN_MAX))
            .map_err(|cause| Status::invalid_argument(format!("{cause}; send them in several requests")))?;
        let (guard, topic, homes) = (&self.options.guard, &asked.request.topic, self.homes(asked).await?);
        let open = Vec::from_iter(homes.iter().filter(|(_, is_ready)| *is_ready));
        // A queue's number is meant to name one place.
        let turn = if asked.request.queue.is_some() { 0 } else { rand::random_range(0..open.len().max(1)) };
        let usual = &open.get(turn).copied().unwrap_or(&homes[0]).0;
        let home = |draft: &pb::Draft| match draft
            .message_group
            .as_ref()
            .or(draft.system_properties.get(property::LITE_TOPIC))
        {
            Some(name) => &homes[digest::bucket(digest::long(name), homes.len() as u32) as usize].0,
            None => usual,
        };
        for run in drafts.chunk_by(|one, other| home(one) == home(other)) {
            let group = home(&run[0]).clone();
            // Another node does not learn whose quota it is.
            let mut answer_at = None;
            if self.group.as_ref() != Some(&group) || self.why_unready().is_some() {
                guard.check_quota(&asked.caller, topic).inspect_err(|_| all.busy = true).map_err(failure)?;
                answer_at = guard.charge_production(&asked.caller, topic, run.len(), len_of(run));
            }
            let part = asked.with(pb::ProduceRequest { group, drafts: run.to_vec(), ..asked.request.clone() });
            let here = |request| self.produce_here(&asked.caller, request);
            let answers = self.ask(Effect::Change, &part, here, there!(MessagesClient::produce)).await?;
            for (_, produced) in answers.changed(Code::Ok)? {
                all.receipts.extend(produced.receipts);
                all.busy = produced.busy;
                let code = if produced.busy { Code::ResourceExhausted } else { Code::Aborted };
                produced.failure.map_or(Ok(()), |cause| Err(Status::new(code, cause)))?;
            }
            OptionFuture::from(answer_at.map(sleep_until)).await;
        }
        Ok(())
    }

    /// The groups that take sends to the topic, by name, and whether each is ready. There is at least one.
    async fn homes(&self, asked: &Asked<pb::ProduceRequest>) -> Result<Vec<(String, bool)>, Status> {
        let pb::ProduceRequest { group, topic, .. } = &asked.request;
        if !group.is_empty() {
            return Ok(vec![(group.clone(), true)]);
        }
        let takes_it = |it: &ferrymq_control::Topic| Permissions(it.permissions).allow(Permissions::WRITE);
        let groups = self.groups().into_iter();
        let groups = groups.filter(|(_, group)| !group.read_only && group.topics.get(&**topic).is_some_and(takes_it));
        let homes = Vec::from_iter(groups.map(|(name, group)| (name, group.ready().next().is_some())));
        if !homes.is_empty() {
            return Ok(homes);
        }
        // The topic may be newer than the routes. Otherwise its groups say why they refuse.
        let named = asked.with(pb::NameRequest { group: String::new(), name: topic.clone() });
        Ok(self.topic_everywhere(&named).await?.read()?.0.into_iter().map(|(group, _)| (group, true)).collect())
    }

    async fn produce_here(&self, caller: &Caller, request: pb::ProduceRequest) -> Result<pb::Produced, Status> {
        let (count, pb::ProduceRequest { group, topic, queue, drafts }) = (request.drafts.len(), request);
        let drafts = drafts.into_iter().map(read_draft);
        let produced = self.broker()?.produce(caller, &topic, queue, drafts.collect()).await;
        let receipts = Vec::from_iter(produced.receipts.into_iter().map(|receipt| Receipt {
            id: receipt.id.to_string(),
            group: group.clone(),
            queue: receipt.sent.queue,
            offset: receipt.sent.offset.map(|offset| offset.0),
            due_millis: receipt.sent.due.map(|due| due.0),
        }));
        // The first draft goes alone, so no other has been tried.
        let busy = receipts.is_empty() && matches!(produced.failure, Some(Error::Busy(_)));
        let failure = match (produced.failure.map(failure), produced.stored_later) {
            (Some(status), _) if receipts.is_empty() && !busy => return Err(status),
            (Some(status), _) if status.code() == Code::Unavailable && count > receipts.len() + 1 => {
                Some(format!("{}. The next {} may have been stored too", status.message(), count - receipts.len() - 1))
            }
            (Some(status), later @ 1..) => Some(format!("{}. {later} of those after it were stored", status.message())),
            (status, _) => status.map(|status| status.message().to_owned()),
        };
        Ok(pb::Produced { receipts, failure, busy })
    }
}

fn read_draft(draft: pb::Draft) -> Draft {
    let pb::Draft { body, tag, keys, properties, delay_millis, message_group, .. } = draft;
    let pb::Draft { flag, system_properties, compression, is_copy, .. } = draft;
    Draft { body, tag, keys, properties, delay_millis, message_group, flag, system_properties, compression, is_copy }
}

fn len_of(drafts: &[pb::Draft]) -> usize {
    drafts.iter().map(|draft| draft.body.len()).sum()
}
