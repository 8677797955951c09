//! Puts an operator's questions to a consumer, through whichever node holds its connection.
//!
//! A consumer is given a message only if both the operator and the consumer's own user may subscribe to its topic.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_access::{Caller, Guard, Resource};
use ferrymq_model::access::Actions;
use ferrymq_model::{Excerpt, Position};
use ferrymq_proto::siblings::RelayRequest;
use ferrymq_proto::siblings::relay_request::Question as Asked;
use ferrymq_proto::siblings::relayed::{Answer, Outcome};

use crate::session::SessionTable;
use crate::{ANSWER_TIMEOUT, Addressee, Clients, Error, Lookup, Question, Result, Siblings};

/// The part that puts an operator's questions to consumers.
pub struct Relay {
    pub(crate) guard: Arc<Guard>,
    pub(crate) clients: Arc<Clients>,
    pub(crate) lookup: Arc<Lookup>,
    pub(crate) sessions: Arc<SessionTable>,
    pub(crate) siblings: Arc<dyn Siblings>,
}

impl Relay {
    /// Asks a consumer to describe itself. It may be connected to any node of the group.
    pub async fn describe_consumer(&self, caller: &Caller, to: Addressee<'_>, with_stacks: bool) -> Result<Answer> {
        self.ask_consumer(caller, to, Asked::Describe(with_stacks)).await
    }

    /// Has one client consume a message once more, outside its queue.
    pub async fn consume_directly(&self, caller: &Caller, to: Addressee<'_>, position: Position) -> Result<Answer> {
        let action = format!("have {} consume the message at position {position}", Excerpt::from(to.client_id));
        let audit = self.guard.begin(caller, Actions::UPDATE, Resource::ConsumerGroup(to.consumer_group), action)?;
        let consumed = async {
            self.lookup.delivery_at(caller, Actions::SUBSCRIBE, position).await?;
            self.ask_consumer(&Caller::NODE, to, Asked::Consume(position.0)).await
        };
        audit.end(consumed.await)
    }

    async fn ask_consumer(&self, caller: &Caller, to: Addressee<'_>, question: Asked) -> Result<Answer> {
        let connection = self.clients.consumer(caller, to.consumer_group, to.client_id).await?.connection;
        let (consumer_group, client_id) = (to.consumer_group.to_owned(), to.client_id.to_owned());
        let request = &RelayRequest { connection, consumer_group, client_id, question: Some(question) };
        let outcome = match self.ask_here(request).await {
            // The wait is longer, so that the other node can still say that the client is silent.
            None => self.siblings.relay(request, ANSWER_TIMEOUT + Duration::from_secs(2)).await,
            outcome => outcome,
        };
        let cause = match outcome {
            Some(Outcome::Answer(answer)) => return Ok(answer),
            Some(Outcome::Failure(cause)) => cause,
            None => "its node cannot be reached; ask again once it has reconnected".to_owned(),
        };
        Err(Error::InvalidArgument(format!("client {} has not answered: {cause}", Excerpt::from(to.client_id))))
    }

    /// Puts the question to the consumer, or returns `None` if its connection is not on this node.
    pub(crate) async fn ask_here(&self, request: &RelayRequest) -> Option<Outcome> {
        let (session, asked) = (self.sessions.get(request.connection?)?, request.question?);
        let answer = async {
            let delivery;
            let question = match asked {
                Asked::Describe(with_stacks) => Question::Describe { with_stacks },
                Asked::Consume(position) => {
                    let found = self.lookup.delivery_at(&Caller::NODE, Actions::SUBSCRIBE, Position(position)).await;
                    delivery = found.map_err(|cause| cause.to_string())?;
                    if !session.may_get(&self.guard, Actions::SUBSCRIBE, &delivery) {
                        return Err("its user may not subscribe to the message's topic".to_owned());
                    }
                    Question::Consume(&delivery)
                }
            };
            let to = Addressee { consumer_group: &request.consumer_group, client_id: &request.client_id };
            session.link.ask(to, question).await
        };
        Some(answer.await.map_or_else(Outcome::Failure, Outcome::Answer))
    }
}
