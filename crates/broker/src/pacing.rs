//! What slows a request or turns it away for now: quotas, and the limit on parked polls.

use std::time::Duration;

use ferrymq_access::{PACE_MAX, RefusalReason, Traffic};
use ferrymq_model::budget::Share;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep};

use crate::{Broker, Delivery, Error};

/// A poll with a longer expression counts as several.
const POLL_LEN: usize = 2 << 10;

/// The most that one pull or receive may take, though it always gets one message.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Allowance {
    pub messages: usize,
    pub len: usize,
}

/// For a consumer whose earlier responses, or those of others, fill the budget.
pub(crate) fn no_room(share: &Share) -> Error {
    share.budget().note_refusal();
    let limit = share.budget().limit();
    Error::Busy(format!("too much waits for slow consumers: flow.response_memory is {limit} bytes; ask again"))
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
            let throttle = self.guard().quotas.throttle(traffic);
            let Some((debt, quota)) = throttle.debt else {
                let [messages, len] = throttle.rates.map(|rate| rate.map_or(usize::MAX, |rate| rate as usize));
                return Ok(Allowance { messages, len });
            };
            let left = self.signals.polls.deadline(start, wait.max(PACE_MAX)).saturating_duration_since(Instant::now());
            if left.is_zero() {
                self.guard().count_refusal(RefusalReason::Quota);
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
            self.guard().count_refusal(RefusalReason::ParkedPolls);
            let limit = self.options.polls_max;
            Error::Busy(format!("this node holds as many polls as it may: limits.parked_polls is {limit}"))
        })
    }

    pub fn parked_polls(&self) -> usize {
        self.options.polls_max - self.poll_places.available_permits()
    }
}
