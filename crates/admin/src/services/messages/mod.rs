//! The `Messages` service. Its handlers check the caller here, and each child module does the work of one or two calls.
//!
//! No answer holds the contents of a message unless the caller may subscribe to its topic.

mod browse;
mod dead_letters;
mod draft;
mod pending;
mod produce;
mod search;
mod stored;
mod story;

use std::sync::Arc;

use ferrymq_access::{Resource, Visibility};
use ferrymq_model::access::Actions;
use ferrymq_proto::admin as pb;
use ferrymq_proto::admin::messages_server::Messages;
use tonic::Request;

pub use self::dead_letters::count_dead_letters;
pub use self::pending::PENDING_MAX;
pub use self::story::STORIES_MAX;
use crate::call::{Authorizer, Needs, Reply};
use crate::fan_out::FanOut;
use crate::local_node::LocalNode;

pub struct MessagesService {
    pub auth: Authorizer,
    pub fan_out: FanOut,
    pub node: Arc<LocalNode>,
}

#[tonic::async_trait]
impl Messages for MessagesService {
    async fn produce(&self, request: Request<pb::ProduceRequest>) -> Reply<pb::Produced> {
        let call = self.auth.check(request, |it| Needs::Grant(Actions::PUBLISH, Resource::Topic(&it.topic))).await?;
        produce::produce(&self.fan_out, &self.node, call).await
    }

    async fn browse(&self, request: Request<pb::BrowseRequest>) -> Reply<pb::Page> {
        let call = self.auth.check(request, |it| Needs::Grant(Actions::SUBSCRIBE, Resource::Topic(&it.topic))).await?;
        browse::browse(&self.fan_out, call).await
    }

    async fn find_messages(&self, request: Request<pb::FindRequest>) -> Reply<pb::Stories> {
        let call = self.auth.check(request, needs_to_find).await?;
        story::find(&self.fan_out, call).await
    }

    async fn list_dead_letters(&self, request: Request<pb::DeadLettersRequest>) -> Reply<pb::DeadLetters> {
        let call = self.auth.check(request, |it| Needs::Envelopes(Resource::ConsumerGroup(&it.consumer_group))).await?;
        dead_letters::list(&self.fan_out, call).await
    }

    async fn redrive(&self, request: Request<pb::RedriveRequest>) -> Reply<pb::Redriven> {
        let call = self
            .auth
            .check(request, |it| Needs::Grant(Actions::UPDATE, Resource::ConsumerGroup(&it.consumer_group)))
            .await?;
        dead_letters::redrive(&self.fan_out, call).await
    }

    async fn list_timers(&self, request: Request<pb::PendingRequest>) -> Reply<pb::Timers> {
        let call = self.auth.check(request, needs_to_list_pending).await?;
        pending::list_timers(&self.fan_out, call).await
    }

    async fn list_transactions(&self, request: Request<pb::PendingRequest>) -> Reply<pb::Transactions> {
        let call = self.auth.check(request, needs_to_list_pending).await?;
        pending::list_transactions(&self.fan_out, call).await
    }
}

fn needs_to_find(request: &pb::FindRequest) -> Needs<'_> {
    match story::visibility_needed(request) {
        _ if request.topic.is_empty() => Needs::Filtering,
        Visibility::Contents => Needs::Grant(Actions::SUBSCRIBE, Resource::Topic(&request.topic)),
        _ => Needs::Envelopes(Resource::Topic(&request.topic)),
    }
}

fn needs_to_list_pending(request: &pb::PendingRequest) -> Needs<'_> {
    match &*request.topic {
        "" => Needs::Filtering,
        topic => Needs::Grant(Actions::ALL, Resource::Topic(topic)),
    }
}
