//! Sends whose messages each have one of RocketMQ 5's types, which must be one that their topic takes.
//!
//! Only the gRPC SDKs send these. Remoting's messages have no type, and go to a topic of any. A typed send is checked
//! as a whole before any of it is stored, and creates no topic if it is refused.

use ferrymq_access::{Caller, Resource};
use ferrymq_model::access::Actions;
use ferrymq_model::{Message, names};
use ferrymq_state::pb;
use ferrymq_state::pb::MessageType;
use smallvec::SmallVec;

use super::Producers;
use crate::topics::type_name;
use crate::{Error, Result};

/// The types of message that a topic of this type takes.
pub fn accepted_types(topic: MessageType) -> &'static [MessageType] {
    use MessageType::*;
    match topic {
        Unspecified | Mixed => &[Normal, Fifo, Delay, Transaction],
        Normal => &[Normal],
        Fifo => &[Fifo],
        Delay => &[Delay],
        Transaction => &[Transaction],
        Priority => &[Priority],
        Lite => &[Lite],
    }
}

/// A send that is being checked, by a caller who may publish to its topic.
pub struct TypedSend<'a> {
    producers: &'a Producers,
    caller: &'a Caller,
    topic: &'a str,
    is_new_topic: bool,
    is_batch: bool,
    /// Each type among the messages, in the order of its first use.
    types: SmallVec<[MessageType; 8]>,
}

impl Producers {
    /// Begins to check a send of `count` messages.
    pub fn begin_typed<'a>(&'a self, caller: &'a Caller, topic: &'a str, count: usize) -> Result<TypedSend<'a>> {
        self.guard.check(caller, Actions::PUBLISH, Resource::Topic(topic))?;
        let is_new_topic = self.log.catalog().find_topic(topic).is_none();
        Ok(TypedSend { producers: self, caller, topic, is_new_topic, is_batch: count > 1, types: SmallVec::new() })
    }
}

impl TypedSend<'_> {
    pub fn check(&mut self, kind: MessageType, message: &Message) -> Result<()> {
        if !self.types.contains(&kind) {
            self.types.push(kind);
        }
        // A lone message to a known topic is checked as it is stored. The topic's name serves as its producer group.
        if self.is_batch || self.is_new_topic {
            self.producers.admit(&mut message.clone(), self.topic, &mut pb::Append::default())?;
        }
        Ok(())
    }

    /// Creates the topic if it has to, and then awaits `on_creation`. After this the messages may be sent as admitted.
    pub async fn admit(self, on_creation: impl Future<Output = ()>) -> Result<()> {
        let (Producers { log, guard, topics, .. }, mut is_new_topic) = (self.producers, self.is_new_topic);
        if names::is_reserved(self.topic) {
            return Err(Error::Reserved(self.topic.to_owned()));
        }
        if is_new_topic {
            log.catch_up().await?;
            let known = log.catalog().find_topic(self.topic);
            self.check_types(known.map(|topic| topic.config.message_type()).unwrap_or_default())?;
            is_new_topic = known.is_none();
        }
        self.check_types(topics.ensure(self.caller, self.topic).await?.config.message_type())?;
        if is_new_topic {
            on_creation.await;
        }
        Ok(guard.check_quota(self.caller, self.topic)?)
    }

    fn check_types(&self, topic_type: MessageType) -> Result<()> {
        let accepted = accepted_types(topic_type);
        let Some(&kind) = self.types.iter().find(|kind| !accepted.contains(kind)) else { return Ok(()) };
        let (kind, accepted) = (type_name(kind), Vec::from_iter(accepted.iter().copied().map(type_name)).join(", "));
        Err(Error::WrongMessageType(format!("the message is {kind}, and topic {} takes {accepted}", self.topic)))
    }
}
