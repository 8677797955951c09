//! Messages that an operator writes.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use ferrymq_model::{Body, Excerpt, Message, Properties, QueueId, property};
use futures::future::join_all;

use crate::{Broker, Caller, Error, Receipt, SendRequest};

pub struct Draft {
    pub body: Bytes,
    pub tag: Option<String>,
    pub keys: Vec<String>,
    pub properties: BTreeMap<String, String>,
    pub delay_millis: u64,
    pub message_group: Option<String>,
}

#[derive(Default)]
pub struct Produced {
    /// Of the drafts before the first that has failed.
    pub receipts: Vec<Receipt>,
    pub failure: Option<Error>,
    /// Those that were already on their way when it failed.
    pub stored_later: usize,
}

impl Draft {
    /// Clients of both protocols must be able to read it.
    fn check(&self) -> Result<(), String> {
        let check = |what: &str, text: &str, is_illegal: fn(char) -> bool| match text.chars().find(|&it| is_illegal(it))
        {
            Some(found) => Err(format!("the {what} {} contains {found:?}, which it may not", Excerpt::from(text))),
            None if text.trim().is_empty() => Err(format!("a {what} is blank; leave it out")),
            None => Ok(()),
        };
        if self.body.is_empty() {
            return Err("the body is empty, and needs at least one byte".to_owned());
        }
        self.tag.iter().try_for_each(|tag| check("tag", tag, |it| it == '|' || it.is_control()))?;
        self.keys.iter().try_for_each(|key| check("key", key, |it| it == ' ' || it.is_control()))?;
        self.message_group.iter().try_for_each(|group| check("message group", group, char::is_control))?;
        self.properties.iter().try_for_each(|(name, value)| {
            if property::is_reserved(name) {
                return Err(format!("the property {name} belongs to RocketMQ; use another name"));
            }
            check("property name", name, char::is_control).and(check("property value", value, char::is_control))
        })
    }

    fn into_message(self, caller: &Caller, born_millis: i64) -> Result<Message, Error> {
        self.check().map_err(Error::IllegalMessage)?;
        let keys = Some(self.keys.join(" ")).filter(|keys| !keys.is_empty());
        let delay = (self.delay_millis > 0).then(|| self.delay_millis.to_string());
        let own = [
            (property::TAG, self.tag),
            (property::KEYS, keys),
            (property::MESSAGE_GROUP, self.message_group),
            (property::TIMER_DELAY_MILLIS, delay),
        ];
        let own = own.iter().filter_map(|(name, value)| Some((*name, value.as_deref()?)));
        let properties = Properties::from_iter(self.properties.iter().map(|(name, it)| (&**name, &**it)).chain(own));
        let (born_host, body) = (caller.address(), Body::new(self.body));
        Ok(Message { flag: 0, sys_flag: 0, born_millis, born_host, retries: 0, half: None, properties, body })
    }
}

impl Broker {
    /// Stores the drafts in order, until one fails. They count against the caller's quotas.
    pub async fn produce(
        self: &Arc<Self>,
        caller: &Caller,
        topic: &str,
        queue: Option<QueueId>,
        drafts: Vec<Draft>,
    ) -> Produced {
        let mut is_admitted = false;
        let mut sends = drafts.into_iter().map(|draft| {
            let request = SendRequest {
                topic: topic.into(),
                queue,
                template: None,
                producer_group: Default::default(),
                retries_max: None,
                is_reply: false,
                is_admitted: std::mem::replace(&mut is_admitted, true),
                messages: [draft.into_message(caller, self.now().0 as i64)?].into(),
            };
            self.send_from(caller, None, request)
        });
        let mut produced = Produced::default();
        // What the topic refuses, the first draft finds out alone. The others then share their round trips.
        for count in [1, usize::MAX] {
            let (mut proposed, mut refusal) = (Vec::new(), None);
            for send in sends.by_ref().take(count) {
                match send {
                    Ok(send) => proposed.push(send),
                    Err(cause) => refusal = Some(Err(cause)),
                }
                if refusal.is_some() {
                    break;
                }
            }
            for outcome in join_all(proposed).await.into_iter().chain(refusal) {
                match (outcome, &produced.failure) {
                    (Ok(receipt), None) => produced.receipts.push(receipt),
                    (Ok(_), Some(_)) => produced.stored_later += 1,
                    (Err(cause), _) => _ = produced.failure.get_or_insert(cause),
                }
            }
            if produced.failure.is_some() {
                break;
            }
        }
        produced
    }
}
