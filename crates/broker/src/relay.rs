//! An operator's questions to a consumer, passed on by the node that holds its connection.

use std::time::Duration;

use ferrymq_access::{Caller, Resource};
use ferrymq_model::access::Actions;
use ferrymq_model::{Excerpt, Position};
use ferrymq_proto::siblings::RelayRequest;
use ferrymq_proto::siblings::relay_request::Question as Asked;
pub use ferrymq_proto::siblings::relayed::Answer;
use ferrymq_proto::siblings::relayed::Outcome;
use ferrymq_proto::siblings::siblings_client::SiblingsClient;
use tokio::time::timeout;
use tonic::transport::Channel;

use crate::{Addressee, Broker, Delivery, Error};

/// As in RocketMQ.
const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);
/// Longer, so that the other node can still say that the client is silent.
const RELAY_TIMEOUT: Duration = ANSWER_TIMEOUT.saturating_add(Duration::from_secs(2));

/// What an operator asks a consumer.
#[derive(Clone, Copy, Debug)]
pub enum Question<'a> {
    Describe {
        with_stacks: bool,
    },
    /// Outside its queue, so no offset moves.
    Consume(&'a Delivery),
}

impl Broker {
    /// The client may be connected to any node of the group.
    pub async fn describe_consumer(
        &self,
        caller: &Caller,
        consumer_group: &str,
        client_id: &str,
        with_stacks: bool,
    ) -> Result<Answer, Error> {
        self.ask_consumer(caller, consumer_group, client_id, Asked::Describe(with_stacks)).await
    }

    /// Has one client consume a message once more, outside its queue.
    pub async fn consume_directly(
        &self,
        caller: &Caller,
        consumer_group: &str,
        client_id: &str,
        position: Position,
    ) -> Result<Answer, Error> {
        let action = format!("have {} consume the message at position {position}", Excerpt::from(client_id));
        let audit = self.guard().begin(caller, Actions::UPDATE, Resource::ConsumerGroup(consumer_group), action)?;
        let consumed = async {
            self.delivery_at(caller, Actions::SUBSCRIBE, position).await?;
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
    ) -> Result<Answer, Error> {
        let record = self.consumer(caller, consumer_group, client_id).await?;
        let (connection, consumer_group) = (record.connection, consumer_group.to_owned());
        let request =
            &RelayRequest { connection, consumer_group, client_id: client_id.to_owned(), question: Some(question) };
        let ask = async |mut sibling: SiblingsClient<Channel>| {
            let relayed = timeout(RELAY_TIMEOUT, sibling.relay(request.clone())).await;
            relayed.ok().and_then(|relayed| relayed.ok()?.into_inner().outcome).ok_or(())
        };
        let mut outcome = self.relay(request).await;
        let siblings = if outcome.is_none() { self.siblings() } else { Vec::new() };
        if !siblings.is_empty() {
            // Only the one with the connection acts on it.
            let asked = futures::future::select_ok(siblings.into_iter().map(|it| Box::pin(ask(it)))).await;
            outcome = asked.ok().map(|(outcome, _)| outcome);
        }
        let cause = match outcome {
            Some(Outcome::Answer(answer)) => return Ok(answer),
            Some(Outcome::Failure(cause)) => cause,
            None => "its node cannot be reached; ask again once it has reconnected".to_owned(),
        };
        Err(Error::InvalidArgument(format!("client {} has not answered: {cause}", Excerpt::from(client_id))))
    }

    /// `None` if the connection is not on this node.
    pub async fn relay(&self, request: &RelayRequest) -> Option<Outcome> {
        let (session, asked) = (self.signals.sessions.get(request.connection?)?, request.question?);
        let answer = async {
            let delivery;
            let question = match asked {
                Asked::Describe(with_stacks) => Question::Describe { with_stacks },
                Asked::Consume(position) => {
                    let found = self.delivery_at(&Caller::NODE, Actions::SUBSCRIBE, Position(position)).await;
                    delivery = found.map_err(|cause| cause.to_string())?;
                    if !session.may_get(self.guard(), Actions::SUBSCRIBE, &delivery) {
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
