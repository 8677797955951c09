//! RocketMQ's older way to take back a timer: a send that names the timer's id, and is due when the timer is.
//!
//! Such a send is not stored. Its node finds the timers that it means, and recalls each.

use std::ops::RangeInclusive;
use std::sync::Arc;

use ferrymq_access::{Caller, Resource};
use ferrymq_model::access::Actions;
use ferrymq_model::{Permissions, Position, Timestamp, digest, limits, property};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::pb::timer_record::Cause;
use ferrymq_state::{Due, Refusal, Sent, TopicId, pb};
use futures::future::join_all;

use super::{Producers, SendRequest};
use crate::{Deferred, Error, Lane, Reader, Result, again, delay};

/// RocketMQ matches a cancel with the timers of the same second, and two times in one second differ by at most this.
const TOLERANCE_MILLIS: u64 = 999;
/// The most timers that one cancel recalls. They share an id, so they are a producer's resends.
const MATCHES_MAX: usize = 1024;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Cancel {
    /// The timer's id, or its topic, a plus sign and its id.
    key: String,
    due: Timestamp,
}

impl Cancel {
    /// Returns `None` for an ordinary send. As in RocketMQ, that includes one which has the property but is no timer.
    pub fn of(request: &SendRequest, append: &pb::Append, now: impl Fn() -> Timestamp) -> Result<Option<Self>> {
        let (Some(delay), [message]) = (append.delay, &request.messages[..]) else { return Ok(None) };
        let key = message.properties.get(property::TIMER_CANCEL);
        let Some(key) = key.filter(|_| delay::is_timer(&message.properties)) else { return Ok(None) };
        if append.half.is_some() {
            return Err(Error::IllegalMessage(format!("a transaction cannot have {}", property::TIMER_CANCEL)));
        }
        let now = now();
        let due = now.plus_millis(delay.after_millis).max(Timestamp(delay.until_millis));
        if due <= now {
            return Err(too_late());
        }
        Ok(Some(Self { key: key.to_owned(), due }))
    }

    /// The id that it names in this topic.
    fn id_in(&self, topic: &str) -> &str {
        self.key.strip_prefix(topic).and_then(|rest| rest.strip_prefix('+')).unwrap_or(&self.key)
    }

    /// Finds the timers to recall. Most cancels repeat their timer's time exactly, which spares them the walk over two
    /// seconds of timers.
    fn find(&self, reader: &Reader, is_allowed: impl Fn(&str) -> bool) -> Result<Vec<pb::Recall>> {
        let exact = self.find_within(reader, self.due..=self.due, &is_allowed)?;
        if !exact.is_empty() {
            return Ok(exact);
        }
        let (first, last) = (self.due.0.saturating_sub(TOLERANCE_MILLIS), self.due.plus_millis(TOLERANCE_MILLIS));
        self.find_within(reader, Timestamp(first)..=last, &is_allowed)
    }

    fn find_within(
        &self,
        reader: &Reader,
        times: RangeInclusive<Timestamp>,
        is_allowed: impl Fn(&str) -> bool,
    ) -> Result<Vec<pb::Recall>> {
        // No topic's name has a plus sign, so an id can only be the whole key or what follows the first.
        let ids = [&*self.key, self.key.split_once('+').map_or(&*self.key, |(_, id)| id)].map(digest::short);
        let mut recalls = Vec::new();
        for timer in reader.state.timers(Due { time: *times.start(), ..Due::default() }) {
            let (Due { time, position }, cause, pending) = timer.map(|it| (it.due, it.cause, it.message))?;
            if time > *times.end() {
                break;
            }
            if cause != Cause::Delayed || !ids.contains(&pending.id) {
                continue;
            }
            let topic = reader.state.catalog().topic_by_id(TopicId(pending.topic)).map(|(name, _)| name.to_string());
            let Some(topic) = topic.filter(|topic| is_allowed(topic)) else { continue };
            // The digest is short, so the message decides. A retry has its message's id too, but is no timer.
            let properties = reader.message(pending.location.unwrap_or_default())?.properties;
            if properties.get(property::ID) == Some(self.id_in(&topic)) && delay::is_timer(&properties) {
                recalls.push(pb::Recall { topic, due_millis: time.0, position: position.0, id: pending.id });
                limits::check("the number of timers with that id", recalls.len(), MATCHES_MAX)
                    .map_err(Error::illegal_message)?;
            }
        }
        Ok(recalls)
    }
}

impl Producers {
    /// Recalls the timers that match, and answers with the position of the first. As in RocketMQ, it succeeds if none
    /// does.
    pub(super) fn cancel(
        self: &Arc<Self>,
        caller: &Caller,
        request: SendRequest,
        cancel: Cancel,
    ) -> impl Deferred<Sent> + use<> {
        // This command changes nothing. Unlike a barrier, it also waits for the sends that this node has yet to answer.
        let earlier_sends = self.log.propose(Kind::Release(pb::Release::default()));
        let (producers, caller) = (self.clone(), caller.clone());
        let SendRequest { topic, queue, template, .. } = request;
        async move {
            earlier_sends.await?;
            let found = producers.log.catalog().find_topic(&topic);
            match found {
                None if template.is_none() || !producers.options.create_topics => {
                    return Err(Refusal::NoSuchTopic(topic.into()).into());
                }
                Some(found) if !found.allows(Permissions::WRITE) => {
                    return Err(Refusal::NotWritable(topic.into()).into());
                }
                _ => {}
            }
            let guard = producers.guard.clone();
            let is_allowed = move |topic: &str| guard.allows(&caller, Actions::PUBLISH, Resource::Topic(topic));
            let recalls =
                producers.log.read(Lane::Cold, move |reader| again(|| cancel.find(reader, &is_allowed))).await?;
            let position = Position(recalls.first().map_or(0, |recall| recall.position));
            for outcome in join_all(recalls.into_iter().map(|recall| producers.log.propose(Kind::Recall(recall)))).await
            {
                match outcome {
                    Err(Error::Refused(Refusal::AlreadyDue { .. })) => return Err(too_late()),
                    // A timer or its topic may have been deleted meanwhile.
                    Ok(_) | Err(Error::Refused(Refusal::NoSuchTopic(_) | Refusal::NoSuchTimer)) => {}
                    Err(cause) => return Err(cause),
                }
            }
            Ok(Sent { queue: queue.unwrap_or(0), offset: None, positions: [position][..].into(), due: None })
        }
    }
}

fn too_late() -> Error {
    let name = property::TIMER_CANCEL;
    Error::IllegalMessage(format!("a message with {name} must be due when its timer is, and that time has passed"))
}

#[cfg(test)]
mod tests {
    use ferrymq_model::{Body, Message, Properties};

    use super::*;

    const NOW: Timestamp = Timestamp(1000);
    const CANCEL: (&str, &str) = (property::TIMER_CANCEL, "orders+7");

    fn cancel_of(properties: &[(&str, &str)], until_millis: u64, is_half: bool) -> Result<Option<Cancel>, String> {
        let message = Message {
            flag: 0,
            sys_flag: 0,
            born_millis: 0,
            born_host: ([127, 0, 0, 1], 1).into(),
            retries: 0,
            half: None,
            properties: Properties::from_iter(properties.iter().copied()),
            body: Body::new("b".into()),
        };
        let request = SendRequest {
            topic: "orders".into(),
            queue: None,
            template: None,
            producer_group: "shop".into(),
            retries_max: None,
            is_reply: false,
            is_admitted: false,
            messages: [message].into(),
        };
        let (delay, half) = (Some(pb::Delay { after_millis: 0, until_millis }), is_half.then(Default::default));
        Cancel::of(&request, &pb::Append { delay, half, ..Default::default() }, || NOW).map_err(|it| it.to_string())
    }

    #[test]
    fn only_a_timer_that_names_another_is_a_cancel() {
        let timer = (property::TIMER_DUE_MILLIS, "5000");
        let cancel = Cancel { key: "orders+7".into(), due: Timestamp(5000) };
        assert_eq!(cancel_of(&[timer, CANCEL], 5000, false), Ok(Some(cancel)));
        assert_eq!(cancel_of(&[timer], 5000, false), Ok(None));
        assert_eq!(cancel_of(&[(property::DELAY_LEVEL, "2"), CANCEL], 5000, false), Ok(None));
        assert!(cancel_of(&[timer, CANCEL], NOW.0, false).unwrap_err().contains("that time has passed"));
        assert!(cancel_of(&[timer, CANCEL], 5000, true).unwrap_err().contains("a transaction cannot have"));
    }

    #[test]
    fn a_key_is_an_id_with_or_without_its_topic() {
        let id_in_orders = |key: &str| Cancel { key: key.into(), due: NOW }.id_in("orders").to_owned();
        let keys = ["7", "orders+7", "orders+a+b", "orders7", "refunds+7"];
        assert_eq!(keys.map(id_in_orders), ["7", "7", "a+b", "orders7", "refunds+7"]);
    }
}
