//! Slows a poll, or turns it away for now: by its quotas, and by the limit on parked polls.
//!
//! A poll that is turned away has taken nothing, so its client can simply ask again.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_access::{Guard, PACE_MAX, RefusalReason, Traffic};
use ferrymq_model::budget::Share;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep};

use crate::apply::Polls;
use crate::{Delivery, Error, Result};

/// The length of a filter expression for which a poll takes one more permit.
const POLL_LEN: usize = 2 << 10;

/// The most that one pull or receive may take, though it always gets one message.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Allowance {
    pub messages: usize,
    pub len: usize,
}

/// Returns the refusal for a consumer whose earlier responses, or those of others, fill the budget.
pub(crate) fn no_room(share: &Share) -> Error {
    share.budget().note_refusal();
    let limit = share.budget().limit();
    Error::Busy(format!("too much waits for slow consumers: flow.response_memory is {limit} bytes; ask again"))
}

/// What holds back the pulls and receives of this node.
pub(crate) struct Pacer {
    pub guard: Arc<Guard>,
    pub polls: Arc<Polls>,
    pub permits: Arc<Semaphore>,
    pub polls_max: usize,
}

impl Pacer {
    /// Waits until the quotas are out of debt, if that is within the poll's own wait or a second, and returns what it
    /// may take.
    pub async fn pace(&self, traffic: Traffic<'_>, start: Instant, wait: Duration) -> Result<Allowance> {
        loop {
            let throttle = self.guard.quotas().throttle(traffic);
            let Some((debt, quota)) = throttle.debt else {
                let [messages, len] = throttle.rates.map(|rate| rate.map_or(usize::MAX, |rate| rate as usize));
                return Ok(Allowance { messages, len });
            };
            let left = self.polls.deadline(start, wait.max(PACE_MAX)).saturating_duration_since(Instant::now());
            if left.is_zero() {
                self.guard.count_refusal(RefusalReason::Quota);
                return Err(Error::Busy(format!("{quota}, is used up; ask again")));
            }
            sleep(debt.min(left).min(PACE_MAX)).await;
        }
    }

    pub fn charge<'a>(&self, traffic: Traffic<'_>, taken: impl ExactSizeIterator<Item = &'a Delivery>) {
        if self.guard.quotas().are_set() {
            self.guard.quotas().charge(traffic, taken.len(), taken.map(|it| it.message.body.bytes().len()).sum());
        }
    }

    /// Takes the permit that a poll holds for as long as it is on this node.
    pub fn permit(&self, expression: &str) -> Result<OwnedSemaphorePermit> {
        self.permits.clone().try_acquire_many_owned(1 + (expression.len() / POLL_LEN) as u32).map_err(|_| {
            self.guard.count_refusal(RefusalReason::ParkedPolls);
            let limit = self.polls_max;
            Error::Busy(format!("this node holds as many polls as it may: limits.parked_polls is {limit}"))
        })
    }

    pub fn parked_polls(&self) -> usize {
        self.polls_max - self.permits.available_permits()
    }
}
