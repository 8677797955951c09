//! The check of the caller that every handler begins with, and the audit log's record of a change.
//!
//! Only [`Authorizer::check`] makes a [`Call`] from a request, and the fan-out takes nothing else. So no request
//! reaches a broker group without its handler having said what the caller needs.

use std::sync::Arc;

use ferrymq_access::{AuditRecord, Caller, Guard, Resource};
use ferrymq_model::Excerpt;
use ferrymq_model::access::Actions;
use ferrymq_proto::document::Heading;
use tonic::{Request, Response, Status};

use crate::error::status_of;
use crate::forwarding::{self, Forwarded};
use crate::local_node::LocalNode;

pub type Reply<A> = Result<Response<A>, Status>;

/// What a caller needs in order to make a call.
#[derive(Clone, Copy)]
pub enum Needs<'a> {
    /// The right to observe the cluster. A node checks this one while it is still starting.
    Observer,
    /// A grant of any of these actions. [`Actions::ALL`] thus accepts any grant on the resource.
    Grant(Actions, Resource<'a>),
    /// The right to see that messages exist in a topic, or among a consumer group's dead letters.
    Envelopes(Resource<'a>),
    /// Nothing but to be authenticated. The handler must leave out whatever the caller is not [shown](Call::shows).
    Filtering,
}

#[derive(Clone)]
pub struct Authorizer {
    node: Arc<LocalNode>,
}

/// A request whose caller has been authorized.
pub struct Call<Q> {
    pub request: Q,
    pub caller: Caller,
    pub is_forwarded: bool,
    /// The users by which the node that has forwarded the call has checked its caller.
    pub checked_by: Option<Heading>,
    guard: Arc<Guard>,
}

impl Authorizer {
    pub fn new(node: Arc<LocalNode>) -> Self {
        Self { node }
    }

    pub async fn check<Q>(&self, request: Request<Q>, needs: impl FnOnce(&Q) -> Needs<'_>) -> Result<Call<Q>, Status> {
        let call = Call {
            caller: request.extensions().get::<Caller>().expect("both ports say who is calling").clone(),
            is_forwarded: request.extensions().get::<Forwarded>().is_some(),
            checked_by: forwarding::checked_by(&request),
            request: request.into_inner(),
            guard: self.node.options.guard.clone(),
        };
        let needs = needs(&call.request);
        let is_anonymous = call.caller.user().is_none() && !call.is_forwarded;
        // A node that is starting does not know yet whether it serves a caller without credentials.
        if is_anonymous && !call.guard.is_caught_up() && !matches!(needs, Needs::Observer) {
            self.node.catch_up().await?;
        }
        call.require(needs)?;
        Ok(call)
    }
}

impl<Q> Call<Q> {
    /// Refuses a caller that lacks something, for a call that needs more than one thing.
    pub fn require(&self, needs: Needs<'_>) -> Result<(), Status> {
        let checked = match needs {
            Needs::Observer => self.guard.check_named(&self.caller, Actions::OBSERVE, Resource::Cluster),
            Needs::Grant(actions, resource) => self.guard.check_named(&self.caller, actions, resource),
            Needs::Envelopes(resource) => self.guard.check_envelopes(&self.caller, resource),
            Needs::Filtering => Ok(()),
        };
        checked.map_err(status_of)
    }

    /// Another request on the same caller's behalf, which this call's check must cover.
    pub fn with<R>(&self, request: R) -> Call<R> {
        let (caller, checked_by, guard) = (self.caller.clone(), self.checked_by.clone(), self.guard.clone());
        Call { request, caller, is_forwarded: self.is_forwarded, checked_by, guard }
    }

    pub fn guard(&self) -> &Guard {
        &self.guard
    }

    /// Whether the answer may name the topic or the consumer group.
    pub fn shows(&self, resource: Resource<'_>) -> bool {
        self.guard.shows(&self.caller, resource)
    }

    /// Whether nothing has to be left out of the answer.
    pub fn shows_all(&self) -> bool {
        self.guard.allows_all(&self.caller)
    }

    /// Makes a change, and writes it to the audit log as `action`, with its outcome.
    pub async fn audited<A>(&self, action: String, change: impl Future<Output = Result<A, Status>>) -> Reply<A> {
        let record = AuditRecord::new(&self.caller, action);
        let outcome = change.await;
        _ = record.end(outcome.as_ref().map_err(Status::message));
        outcome.map(Response::new)
    }
}

/// The words by which an audited action says which broker group it is for, if it names one.
pub fn in_group(group: &str) -> String {
    if group.is_empty() { String::new() } else { format!(" in group {}", Excerpt::from(group)) }
}
