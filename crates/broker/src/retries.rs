//! Decides what becomes of a message that a consumer has failed on: a later retry, or a dead letter.
//!
//! Pulls and leases count attempts by the same rules, and a message gets as many retries whichever way it comes back.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_access::{Caller, Guard, Resource};
use ferrymq_model::access::Actions;
use ferrymq_model::{Message, Position, names, property};
use ferrymq_state::pb::consumer_group_config::RetryPolicy;
use ferrymq_state::{Sent, pb};

use crate::attached::describe;
use crate::{ConsumerGroups, Delivery, Error, Lane, Log, Lookup, Options, Result, Session, delay};

pub const RETRIES_MAX_DEFAULT: u32 = 16;
/// As in RocketMQ, retries pass over the first two delay levels, and the first two of a group's own list.
const FIRST_RETRY_LEVEL: u64 = 3;
const GROWTH_STEPS: u32 = 32;

pub struct SendBack {
    pub consumer_group: String,
    pub position: Position,
    /// The id by which the consumer can look up the message at `position`.
    pub origin_id: String,
    /// The delay level. Zero leaves the delay to the group's policy, and less asks for a dead letter.
    pub level: i64,
    /// The consumer's own limit, which overrides the group's.
    pub retries_max: Option<u32>,
}

/// A consumer group's retry policy, for a client that waits out the delays itself, or asks for them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RetrySchedule {
    pub attempts_max: u32,
    /// The delay after each failure, from the first on. There is at least one, and the last repeats.
    pub delays: Vec<Duration>,
    /// Whether the group is to consume in order.
    pub ordered: bool,
}

/// The part that takes the failures of consumers that pull.
pub struct Retries {
    pub(crate) log: Arc<Log>,
    pub(crate) guard: Arc<Guard>,
    pub(crate) options: Arc<Options>,
    pub(crate) groups: Arc<ConsumerGroups>,
    pub(crate) lookup: Arc<Lookup>,
}

impl Retries {
    /// Returns the consumer group's schedule. As in RocketMQ, a client that follows it starts at the first delay level.
    pub async fn schedule(&self, caller: &Caller, group: &str) -> Result<RetrySchedule> {
        let config = self.groups.get(caller, group).await?;
        let delays = match &config.retry_policy {
            Some(RetryPolicy::RetryList(list)) if !list.delays_millis.is_empty() => {
                list.delays_millis.iter().copied().map(Duration::from_millis).collect()
            }
            policy @ Some(RetryPolicy::RetryGrowth(_)) => {
                (0..GROWTH_STEPS).map(|retries| retry_delay(policy.as_ref(), &[], retries)).collect()
            }
            _ => self.options.delay_levels.clone(),
        };
        let attempts_max = config.retries_max.unwrap_or(RETRIES_MAX_DEFAULT).saturating_add(1);
        Ok(RetrySchedule { attempts_max, delays, ordered: config.ordered })
    }

    pub async fn send_back(&self, caller: &Caller, session: &Session, request: SendBack) -> Result<()> {
        let SendBack { consumer_group: group, position, origin_id, level, retries_max } = request;
        self.guard.check(caller, Actions::SUBSCRIBE, Resource::ConsumerGroup(&group))?;
        let config = self.retry_config(&group).await?;
        let turn = session.reads.acquire().await;
        let Delivery { topic, placement, mut message } =
            self.lookup.delivery_at(caller, Actions::SUBSCRIBE, position).await?;
        drop(turn);
        if placement.offset.is_none() {
            return Err(Error::NoSuchMessage(position));
        }
        if config.retry_queues == Some(0) {
            return Ok(());
        }
        let is_dead = level < 0 || is_spent(&config, retries_max, message.retries);
        let delay = match level {
            1.. => delay::of_level(&self.options.delay_levels, level as u64),
            _ => retry_delay(config.retry_policy.as_ref(), &self.options.delay_levels, message.retries),
        };
        let failures = message.retries.saturating_add(1);
        mark_failed(&mut message, &topic, &origin_id, failures);
        self.store_failure(&group, message, is_dead, Some(delay::after(delay))).await.map(drop)
    }

    /// Takes a send to a retry topic. A consumer sends there itself when a send-back has failed, and an orderly one,
    /// which holds locks, when it has given up.
    pub(crate) async fn send_retry(
        &self,
        group: &str,
        message: Message,
        retries_max: Option<u32>,
        delay: Option<pb::Delay>,
    ) -> Result<Sent> {
        let config = self.retry_config(group).await?;

        let (name, now) = (group.to_owned(), self.log.now());
        let is_orderly = self.log.read(Lane::Hot, move |reader| Ok(reader.state.holds_a_lock(&name, now)?)).await?;
        // An operator who puts a message into the retry topic wants it delivered.
        let is_failure = message.retries > 0 || retries_max.is_some();
        // Unlike in a send-back, the client has already counted the attempt that has just failed.
        let is_dead = is_failure && (is_orderly || was_last(&config, retries_max, message.retries));
        self.store_failure(group, message, is_dead, delay).await
    }

    async fn retry_config(&self, group: &str) -> Result<pb::ConsumerGroupConfig> {
        names::check_consumer_group(group)?;
        self.log.confirmed(|| async { self.groups.config(group) }).await
    }

    /// Appends the retry or the dead letter. The message is dropped once it is proposed, since many may wait for their
    /// outcome.
    async fn store_failure(
        &self,
        group: &str,
        mut message: Message,
        is_dead: bool,
        delay: Option<pb::Delay>,
    ) -> Result<Sent> {
        message.properties.remove(property::DELAY_LEVEL);
        message.check_limits().map_err(Error::illegal_message)?;
        let (topic, queues, delay) = match is_dead {
            true => (names::dead_letter_topic(group), 1, None),
            false => (names::retry_topic(group), self.log.catalog().retry_queues(group).max(1), delay),
        };
        // The topics of a group that exists are bounded with the groups.
        let topics_max = self.log.catalog().consumer_group(group).is_none().then_some(self.options.self_created_max);
        let create = Some(pb::append::Create { template: None, queues, topics_max });
        let messages = vec![describe(&message)];
        let append = pb::Append { topic, messages, create, delay, is_failure: true, ..Default::default() };
        let sent = self.log.append(append, &[message]);
        sent.await
    }
}

/// Turns a message into its retry or its dead letter. A property that finds no room is left out, since the message
/// could otherwise never be retried.
pub(crate) fn mark_failed(message: &mut Message, topic: &str, origin_id: &str, failures: u32) {
    message.retries = failures;
    message.properties.remove(property::ADDRESSEE);
    for (name, value) in [(property::RETRY_TOPIC, topic), (property::ORIGIN_ID, origin_id)] {
        let before = message.properties.clone();
        message.properties.set_if_absent(name, value);
        if message.check_limits().is_err() {
            message.properties = before;
        }
    }
}

pub(crate) fn is_last_attempt(config: &pb::ConsumerGroupConfig, attempt: u32) -> bool {
    was_last(config, None, attempt)
}

/// Whether the attempt, counted from 1, was the last that the message gets.
fn was_last(config: &pb::ConsumerGroupConfig, consumers_max: Option<u32>, attempt: u32) -> bool {
    attempt.checked_sub(1).is_some_and(|retries| is_spent(config, consumers_max, retries))
}

fn is_spent(config: &pb::ConsumerGroupConfig, consumers_max: Option<u32>, retries: u32) -> bool {
    retries >= consumers_max.or(config.retries_max).unwrap_or(RETRIES_MAX_DEFAULT)
}

/// Returns the delay before the next retry of a message that has had `retries`.
fn retry_delay(policy: Option<&RetryPolicy>, levels: &[Duration], retries: u32) -> Duration {
    let level = FIRST_RETRY_LEVEL + u64::from(retries);
    let millis = match policy {
        Some(RetryPolicy::RetryList(list)) => {
            list.delays_millis.get(level as usize - 1).or(list.delays_millis.last()).copied()
        }
        Some(RetryPolicy::RetryGrowth(growth)) => {
            Some(growth.first_millis.saturating_mul(growth.factor.saturating_pow(retries)).min(growth.max_millis))
        }
        None => None,
    };
    millis.map_or_else(|| delay::of_level(levels, level), Duration::from_millis)
}

#[cfg(test)]
mod tests {
    use ferrymq_model::{Body, Properties, limits};

    use super::*;

    #[test]
    fn delays_grow_as_the_policy_says() {
        let levels = [1, 2, 3, 4, 5].map(Duration::from_millis);
        let delays = |policy: Option<RetryPolicy>| {
            [0, 1, 2, 3, u32::MAX].map(|retries| retry_delay(policy.as_ref(), &levels, retries).as_millis())
        };
        assert_eq!(delays(None), [3, 4, 5, 5, 5]);
        assert_eq!(
            delays(Some(RetryPolicy::RetryList(pb::RetryList { delays_millis: vec![5, 6, 7, 9] }))),
            [7, 9, 9, 9, 9]
        );
        let growth = pb::RetryGrowth { first_millis: 10, max_millis: 100, factor: 3 };
        assert_eq!(delays(Some(RetryPolicy::RetryGrowth(growth))), [10, 30, 90, 100, 100]);
    }

    #[test]
    fn a_consumers_own_send_to_its_retry_topic_leaves_it_as_many_retries_as_a_send_back() {
        let config = pb::ConsumerGroupConfig::default();
        // The own send counts the attempt that has just failed, and the send-back does not.
        assert_eq!([0, 1].map(|retries| is_spent(&config, Some(1), retries)), [false, true]);
        assert_eq!([0, 1, 2].map(|attempt| was_last(&config, Some(1), attempt)), [false, false, true]);
        assert_eq!([16, 17].map(|attempt| was_last(&config, None, attempt)), [false, true]);
    }

    #[test]
    fn a_message_with_full_properties_can_still_be_retried() {
        let filler = "v".repeat(limits::PROPERTIES_LEN_MAX - 30);
        let mut message = Message {
            flag: 0,
            sys_flag: 0,
            born_millis: 0,
            born_host: ([127, 0, 0, 1], 1).into(),
            retries: 0,
            half: None,
            properties: Properties::from_iter([("k", &*filler)]),
            body: Body::new("b".into()),
        };
        mark_failed(&mut message, "orders", &"0".repeat(32), 1);
        assert_eq!((message.check_limits(), message.retries), (Ok(()), 1));
        assert_eq!(message.properties.get_each([property::RETRY_TOPIC, property::ORIGIN_ID]), [Some("orders"), None]);
    }
}
