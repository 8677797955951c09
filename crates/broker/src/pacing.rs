//! What slows a request or turns it away for now: quotas, and the limit on parked polls.

use std::time::Duration;

use ferrymq_model::budget::Share;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep};

use crate::access::{Direction, PACE_MAX, Traffic};
use crate::{Broker, Caller, Delivery, Error, Guard, Reason};

/// A poll with a longer expression counts as several.
const POLL_LEN: usize = 2 << 10;

/// The most that one pull or receive may take, though it always gets one message.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Allowance {
    pub messages: usize,
    pub len: usize,
}

fn production<'a>(caller: &'a Caller, topic: &'a str) -> Traffic<'a> {
    Traffic { direction: Direction::Produce, topic, consumer_group: None, user: caller.user() }
}

pub(crate) fn consumption<'a>(caller: &'a Caller, consumer_group: &'a str, topic: &'a str) -> Traffic<'a> {
    Traffic { direction: Direction::Consume, topic, consumer_group: Some(consumer_group), user: caller.user() }
}

/// For a consumer whose earlier responses, or those of others, fill the budget.
pub(crate) fn no_room(share: &Share) -> Error {
    share.budget().note_refusal();
    let limit = share.budget().limit();
    Error::Busy(format!("too much waits for slow consumers: flow.response_memory is {limit} bytes; ask again"))
}

impl Guard {
    /// Refuses a producer that is too far ahead of its quota.
    pub fn check_quota(&self, caller: &Caller, topic: &str) -> Result<(), Error> {
        let debt = self.quotas.standing(production(caller, topic)).debt;
        let Some((_, quota)) = debt.filter(|(debt, _)| *debt > PACE_MAX) else { return Ok(()) };
        self.count_refusal(Reason::Quota);
        Err(Error::Busy(format!("{quota}, is used up; nothing was stored")))
    }

    /// Returns when to answer. A sender that waits for its answers is slowed by that, and so is never refused.
    pub fn charge_production(&self, caller: &Caller, topic: &str, messages: usize, len: usize) -> Option<Instant> {
        let standing = self.quotas.charge(production(caller, topic), messages, len);
        standing.debt.map(|(debt, _)| Instant::now() + debt.min(PACE_MAX))
    }
}

impl Broker {
    /// Waits out the debt, if that ends within the poll's own wait or a moment.
    pub(crate) async fn pace_poll(
        &self,
        traffic: Traffic<'_>,
        start: Instant,
        wait: Duration,
    ) -> Result<Allowance, Error> {
        loop {
            let standing = self.guard().quotas.standing(traffic);
            let Some((debt, quota)) = standing.debt else {
                let [messages, len] = standing.rates.map(|rate| rate.map_or(usize::MAX, |rate| rate as usize));
                return Ok(Allowance { messages, len });
            };
            let left = self.signals.polls.deadline(start, wait.max(PACE_MAX)).saturating_duration_since(Instant::now());
            if left.is_zero() {
                self.guard().count_refusal(Reason::Quota);
                return Err(Error::Busy(format!("{quota}, is used up; ask again")));
            }
            sleep(debt.min(left).min(PACE_MAX)).await;
        }
    }

    pub(crate) fn charge_poll<'a>(&self, traffic: Traffic<'_>, taken: impl ExactSizeIterator<Item = &'a Delivery>) {
        if self.guard().quotas.are_set() {
            self.guard().quotas.charge(traffic, taken.len(), taken.map(|it| it.message.body.bytes().len()).sum());
        }
    }

    /// A place among the polls of this node.
    pub(crate) fn park(&self, expression: &str) -> Result<OwnedSemaphorePermit, Error> {
        self.poll_places.clone().try_acquire_many_owned(1 + (expression.len() / POLL_LEN) as u32).map_err(|_| {
            self.guard().count_refusal(Reason::ParkedPolls);
            let limit = self.options.polls_max;
            Error::Busy(format!("this node holds as many polls as it may: limits.parked_polls is {limit}"))
        })
    }

    pub fn parked_polls(&self) -> usize {
        self.options.polls_max - self.poll_places.available_permits()
    }
}
