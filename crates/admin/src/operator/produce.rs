//! Messages that an operator writes.

use std::collections::BTreeMap;

use bytes::Bytes;
use ferrymq_access::Caller;
use ferrymq_model::properties::{NAME_END, VALUE_END};
use ferrymq_model::{Body, Excerpt, Message, Properties, QueueId, property};
use futures::future::join_all;

use ferrymq_broker::labels::{LabelFlaw, TAG_SEPARATOR, check_label};
use ferrymq_broker::{Error, Receipt, SendRequest};

#[derive(Default)]
pub struct Draft {
    pub body: Bytes,
    pub tag: Option<String>,
    pub keys: Vec<String>,
    pub properties: BTreeMap<String, String>,
    pub delay_millis: u64,
    pub message_group: Option<String>,
    /// The producer's own number.
    pub flag: i32,
    /// Only those of [`property::DESCRIPTIVE`].
    pub system_properties: BTreeMap<String, String>,
    /// The bits of [`Message::COMPRESSION`], if the body is compressed.
    pub compression: i32,
    /// It repeats a stored message, and so may hold whatever a remoting producer can send.
    pub is_copy: bool,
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
    /// A new message must be one that clients of both protocols could send. A copy only has to be stored unchanged.
    fn check(&self) -> Result<(), String> {
        let check = |what: &str, text: &str, separators: &[char]| {
            let flaw = match self.is_copy {
                false => check_label(text, separators).err(),
                true if text.is_empty() => Some(LabelFlaw::Blank),
                true => text.chars().find(|it| *it == VALUE_END || separators.contains(it)).map(LabelFlaw::Contains),
            };
            flaw.map_or(Ok(()), |flaw| {
                Err(match flaw {
                    LabelFlaw::Blank => format!("a {what} is blank; leave it out"),
                    LabelFlaw::Contains(it) => {
                        format!("the {what} {} contains {it:?}, which it may not", Excerpt::from(text))
                    }
                })
            })
        };
        if self.compression != 0 && self.compression != self.compression & Message::COMPRESSION | Message::COMPRESSED {
            return Err(format!(
                "the compression is {}; use 1 for zlib, 257 for LZ4 or 513 for zstd",
                self.compression
            ));
        }
        if self.body.is_empty() && !self.is_copy {
            return Err("the body is empty, and needs at least one byte".to_owned());
        }
        self.tag.iter().try_for_each(|tag| check("tag", tag, if self.is_copy { &[] } else { &[TAG_SEPARATOR] }))?;
        self.keys.iter().try_for_each(|key| check("key", key, &[' ']))?;
        self.message_group.iter().try_for_each(|group| check("message group", group, &[]))?;
        self.system_properties.iter().try_for_each(|(name, value)| {
            if !property::DESCRIPTIVE.contains(&&**name) {
                let (name, known) = (Excerpt::from(&**name), property::DESCRIPTIVE.join(", "));
                return Err(format!("the system property {name} cannot be set; there are {known}"));
            }
            check("property value", value, &[])
        })?;
        self.properties.iter().try_for_each(|(name, value)| {
            if property::is_reserved(name) {
                return Err(format!("the property {name} belongs to RocketMQ; use another name"));
            }
            check("property name", name, &[NAME_END]).and(check("property value", value, &[]))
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
        let given = self.properties.iter().chain(&self.system_properties).map(|(name, it)| (&**name, &**it));
        let (properties, flag, sys_flag) = (Properties::from_iter(given.chain(own)), self.flag, self.compression);
        let (born_host, body) = (caller.address(), Body::new(self.body));
        Ok(Message { flag, sys_flag, born_millis, born_host, retries: 0, half: None, properties, body })
    }
}

impl super::Operator {
    /// Stores the drafts in order, until one fails. They count against the caller's quotas.
    pub async fn produce(&self, caller: &Caller, topic: &str, queue: Option<QueueId>, drafts: Vec<Draft>) -> Produced {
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
                messages: [draft.into_message(caller, self.broker.now().0 as i64)?].into(),
            };
            self.send(caller, request)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_may_hold_all_but_what_would_become_other_properties() {
        let one = |name: &str, value: &str| BTreeMap::from([(name.to_owned(), value.to_owned())]);
        let plain = || Draft { body: "b".into(), ..Draft::default() };
        for (draft, is_copied) in [
            (Draft { body: Bytes::new(), ..plain() }, true),
            (Draft { tag: Some("paid|gift".into()), ..plain() }, true),
            (Draft { keys: vec!["\t".into()], message_group: Some(" ".into()), ..plain() }, true),
            (Draft { properties: one("\n", "a\u{1}b"), ..plain() }, true),
            (Draft { tag: Some("a\u{2}DELAY\u{1}3".into()), ..plain() }, false),
            (Draft { keys: vec!["a b".into()], ..plain() }, false),
            (Draft { properties: one("DELAY\u{1}3", "b"), ..plain() }, false),
            (Draft { properties: one("DELAY", "3"), ..plain() }, false),
            (Draft { properties: one("a", ""), ..plain() }, false),
            (Draft { system_properties: one("DELAY", "3"), ..plain() }, false),
            (Draft { compression: 0x5, ..plain() }, false),
            (Draft { compression: 0x100, ..plain() }, false),
        ] {
            let refusal = draft.check().unwrap_err();
            assert_eq!(Draft { is_copy: true, ..draft }.check().is_ok(), is_copied, "{refusal}");
        }
    }
}
