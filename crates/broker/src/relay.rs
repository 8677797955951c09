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
use crate::{Addressee, Clients, Error, Lookup, Question, Result, Siblings};

/// How long a consumer has for its answer, as in RocketMQ.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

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
    pub async fn describe_consumer(
        &self,
        caller: &Caller,
        consumer_group: &str,
        client_id: &str,
        with_stacks: bool,
    ) -> Result<Answer> {
        self.ask_consumer(caller, consumer_group, client_id, Asked::Describe(with_stacks)).await
    }

    /// Has one client consume a message once more, outside its queue.
    pub async fn consume_directly(
        &self,
        caller: &Caller,
        consumer_group: &str,
        client_id: &str,
        position: Position,
    ) -> Result<Answer> {
        let action = format!("have {} consume the message at position {position}", Excerpt::from(client_id));
        let audit = self.guard.begin(caller, Actions::UPDATE, Resource::ConsumerGroup(consumer_group), action)?;
        let consumed = async {
            self.lookup.delivery_at(caller, Actions::SUBSCRIBE, position).await?;
            self.ask_consumer(&Caller::NODE, consumer_group, client_id, Asked::Consume(position.0)).await
        };
        audit.end(consumed.await)
    }

    async fn ask_consumer(
        &self,
        caller: &Caller,
        consumer_group: &str,
        client_id: &str,
        question: Asked,
    ) -> Result<Answer> {
        let record = self.clients.consumer(caller, consumer_group, client_id).await?;
        let (connection, consumer_group) = (record.connection, consumer_group.to_owned());
        let request =
            &RelayRequest { connection, consumer_group, client_id: client_id.to_owned(), question: Some(question) };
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
        Err(Error::InvalidArgument(format!("client {} has not answered: {cause}", Excerpt::from(client_id))))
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
            session.link.ask(to, question, ANSWER_TIMEOUT).await
        };
        Some(answer.await.map_or_else(Outcome::Failure, Outcome::Answer))
    }
}
