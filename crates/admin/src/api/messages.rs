//! The admin API's messages.

use crate::operator::Browse;
use crate::operator::PARKED_MAX;
use ferrymq_access::{Caller, Resource};
use ferrymq_broker::PAGE_MESSAGES_MAX;
use ferrymq_model::access::Actions;
use ferrymq_proto::admin as pb;
use ferrymq_proto::admin::messages_client::MessagesClient;
use ferrymq_proto::admin::messages_server::Messages;
use tonic::{Request, Response, Status};

use super::Parts;
use super::failure::failure;
use super::fan_out::{Effect, there};
use super::request::{Answer, Asked, limit, read_place};
use super::stored::{merge_pages, read_cursors, seal, write_cursors};

#[tonic::async_trait]
impl Messages for Parts {
    async fn produce(&self, request: Request<pb::ProduceRequest>) -> Answer<pb::Produced> {
        self.produce_anywhere(self.asked(request).await?).await.map(Response::new)
    }

    async fn browse(&self, request: Request<pb::BrowseRequest>) -> Answer<pb::Page> {
        let (asked, guard) = (self.asked(request).await?, &self.options.guard);
        let (caller, request) = (&asked.caller, &asked.request);
        guard.check_named(caller, Actions::SUBSCRIBE, Resource::Topic(&request.topic)).map_err(failure)?;
        let answers = self.ask(Effect::Read, &asked, |it| self.browse_here(it), there!(MessagesClient::browse));
        let (parts, missing) = answers.await?.read()?;
        let pages = parts.into_iter().map(|(group, page)| (group, page.messages, page.cursors));
        let (mut messages, cursors) = merge_pages(pages, &request.cursors, limit(request.limit, PAGE_MESSAGES_MAX));
        messages.iter_mut().for_each(|message| seal(guard, caller, message));
        Ok(Response::new(pb::Page { messages, cursors, missing }))
    }

    async fn find_messages(&self, request: Request<pb::FindRequest>) -> Answer<pb::Stories> {
        self.find_anywhere(self.asked(request).await?).await.map(Response::new)
    }

    async fn list_dead_letters(&self, request: Request<pb::DeadLettersRequest>) -> Answer<pb::DeadLetters> {
        self.list_letters(self.asked(request).await?).await.map(Response::new)
    }

    async fn redrive(&self, request: Request<pb::RedriveRequest>) -> Answer<pb::Redriven> {
        self.redrive_letters(self.asked(request).await?).await.map(Response::new)
    }

    async fn list_timers(&self, request: Request<pb::PendingRequest>) -> Answer<pb::Timers> {
        let (asked, count) = self.asked_for_parked(request).await?;
        let answers = self.ask(Effect::Read, &asked, |it| self.timers_here(it), there!(MessagesClient::list_timers));
        let (parts, missing) = answers.await?.read()?;
        let total = parts.iter().map(|(_, part)| part.total).sum();
        let mut timers = Vec::from_iter(parts.into_iter().flat_map(|(_, part)| part.timers));
        timers.retain(|timer| self.options.guard.shows(&asked.caller, Resource::Topic(&timer.topic)));
        let total = self.total_for(&asked.caller, total, timers.len());
        timers.sort_by_key(|timer| timer.due_millis);
        timers.truncate(count);
        Ok(Response::new(pb::Timers { timers, total, missing }))
    }

    async fn list_transactions(&self, request: Request<pb::PendingRequest>) -> Answer<pb::Transactions> {
        let (asked, count) = self.asked_for_parked(request).await?;
        let here = |request| self.transactions_here(request);
        let answers = self.ask(Effect::Read, &asked, here, there!(MessagesClient::list_transactions));
        let (parts, missing) = answers.await?.read()?;
        let total = parts.iter().map(|(_, part)| part.total).sum();
        let mut transactions = Vec::from_iter(parts.into_iter().flat_map(|(_, part)| part.transactions));
        transactions.retain(|open| self.options.guard.shows(&asked.caller, Resource::Topic(&open.topic)));
        let total = self.total_for(&asked.caller, total, transactions.len());
        transactions.sort_by_key(|open| open.stored_millis);
        transactions.truncate(count);
        Ok(Response::new(pb::Transactions { transactions, total, missing }))
    }
}

impl Parts {
    async fn browse_here(&self, request: pb::BrowseRequest) -> Result<pb::Page, Status> {
        let pb::BrowseRequest { group, topic, queue, from, cursors, limit: given } = request;
        let (cursors, messages_max) = (read_cursors(&group, &cursors), limit(given, PAGE_MESSAGES_MAX));
        let browse = Browse { topic, queue, from: read_place(from)?, cursors, messages_max };
        let page = self.broker()?.browse(browse).await.map_err(failure)?;
        let messages = page.messages.iter().map(|message| self.stored(message, usize::MAX)).collect();
        Ok(pb::Page { messages, cursors: write_cursors(&group, page.cursors), missing: Vec::new() })
    }

    /// Also returns how many the caller wants. The groups are asked for all, if some may be kept from it.
    async fn asked_for_parked(
        &self,
        request: Request<pb::PendingRequest>,
    ) -> Result<(Asked<pb::PendingRequest>, usize), Status> {
        let (mut asked, guard) = (self.asked(request).await?, &self.options.guard);
        let count = limit(asked.request.limit, PARKED_MAX);
        if !asked.request.topic.is_empty() {
            guard.check_named(&asked.caller, Actions::ALL, Resource::Topic(&asked.request.topic)).map_err(failure)?;
        }
        if !guard.allows_all(&asked.caller) {
            asked.request.limit = 0;
        }
        Ok((asked, count))
    }

    /// The total is a figure of the cluster.
    fn total_for(&self, caller: &Caller, total: u64, shown: usize) -> u64 {
        if self.options.guard.allows(caller, Actions::OBSERVE, Resource::Cluster) { total } else { shown as u64 }
    }

    async fn timers_here(&self, request: pb::PendingRequest) -> Result<pb::Timers, Status> {
        let (broker, topic) = (self.broker()?, Some(&*request.topic).filter(|topic| !topic.is_empty()));
        let timers = broker.pending_timers(topic, limit(request.limit, PARKED_MAX)).await.map_err(failure)?;
        let timers = timers.into_iter().map(|timer| pb::timers::Timer {
            id: timer.id,
            topic: timer.topic.to_string(),
            group: request.group.clone(),
            due_millis: timer.due.0,
        });
        Ok(pb::Timers { timers: timers.collect(), total: broker.state().pending().timers, missing: Vec::new() })
    }

    async fn transactions_here(&self, request: pb::PendingRequest) -> Result<pb::Transactions, Status> {
        let (broker, topic) = (self.broker()?, Some(&*request.topic).filter(|topic| !topic.is_empty()));
        let open = broker.open_transactions(topic, limit(request.limit, PARKED_MAX)).await.map_err(failure)?;
        let open = open.into_iter().map(|open| pb::transactions::Transaction {
            id: open.id,
            topic: open.topic.to_string(),
            group: request.group.clone(),
            producer_group: open.half.producer_group,
            stored_millis: open.half.stored_millis,
            checks: open.half.checks,
            next_check_millis: open.half.check_millis,
            producers: open.producers as u32,
        });
        Ok(pb::Transactions {
            transactions: open.collect(),
            total: broker.state().pending().halves,
            missing: Vec::new(),
        })
    }
}
