//! Takes a producer's decision on a half message, and asks for a decision that does not come.
//!
//! The first decision stands. A check counts only once it has been written to a live connection.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ferrymq_access::{Caller, Guard};
use ferrymq_model::access::Actions;
use ferrymq_model::{Position, Timestamp, names, property};
use ferrymq_raft::ProposeError;
use ferrymq_state::pb::command::Kind;
use ferrymq_state::{Refusal, TopicId, pb};
use futures::{FutureExt, TryFutureExt};

use crate::apply::Signals;
use crate::schedule::{Alarm, Round};
use crate::statistics::Counters;
use crate::{Deferred, Delivery, Error, Lane, Log, Lookup, Push, Reader, Result, Search, millis};

const CHECKS_AT_ONCE: usize = 1024;
/// How soon a check that was given to a node, but never written, is made again.
const UNSENT_RETRY: Duration = Duration::from_secs(5);

/// The part that takes the decisions of producers, and asks for those that do not come.
pub struct Transactions {
    pub(crate) log: Arc<Log>,
    pub(crate) guard: Arc<Guard>,
    pub(crate) lookup: Arc<Lookup>,
    pub(crate) counters: Arc<Counters>,
}

impl Transactions {
    /// Commits the half or rolls it back. Only the first decision counts.
    pub fn resolve(
        self: &Arc<Self>,
        caller: &Caller,
        producer_group: &str,
        half: Position,
        commit: bool,
    ) -> Result<impl Deferred<()> + use<>> {
        names::check_producer_group(producer_group)?;
        let command = pb::Resolve { position: half.0, producer_group: producer_group.to_owned(), commit };
        let counters = self.counters.clone();
        let count = move |_| counters.transactions.count_decision(commit);
        if self.guard.allows_all(caller) {
            return Ok(self.log.propose(Kind::Resolve(command)).map_ok(count).left_future());
        }
        // It runs in a task, since the decision must count even if its connection closes next.
        let (transactions, caller) = (self.clone(), caller.clone());
        let resolved = tokio::spawn(async move {
            let topic = transactions.log.confirmed(|| transactions.topic_of_half(half)).await?;
            transactions.lookup.check_position(&caller, Actions::PUBLISH, &topic, half)?;
            transactions.log.propose(Kind::Resolve(command)).await.map(count)
        });
        Ok(resolved.map(|ended| ended.unwrap_or(Err(ProposeError::Unknown.into()))).right_future())
    }

    async fn topic_of_half(&self, half: Position) -> Result<Arc<str>> {
        let record = self.log.read(Lane::Hot, move |reader| Ok(reader.state.half(half)?)).await?;
        let topic =
            record.and_then(|record| Some(self.log.catalog().topic_by_id(TopicId(record.message?.topic))?.0.clone()));
        Ok(topic.ok_or(Refusal::NoSuchHalf(half))?)
    }

    /// Whether a half that has been decided was committed. No decision is kept, but a commit leaves a message behind.
    pub async fn was_committed(&self, caller: &Caller, half: Position) -> Result<bool> {
        let Delivery { topic, placement, message } = self.lookup.delivery_at(caller, Actions::PUBLISH, half).await?;
        if placement.offset.is_some() || message.properties.get(property::HALF).is_none() {
            return Err(Error::NoSuchMessage(half));
        }
        let is_pending = self.log.read(Lane::Cold, move |reader| Ok(reader.state.is_committing(half)?));
        // The timers are read before the index, since a release moves the message from the one to the other.
        if is_pending.await? {
            return Ok(true);
        }
        let key = message.properties.get(property::ID).unwrap_or_default().to_owned();
        let stored = placement.stored..=Timestamp::MAX;
        let search = Search { topic: topic.to_string(), key, stored, messages_max: usize::MAX };
        Ok(self.lookup.search(search, None).await?.iter().any(|found| found.message.half == Some(half)))
    }

    /// Returns the terms of a Check command. Nothing is abandoned for its age in the grace after a gap, and nothing at
    /// all while the policy is unknown.
    fn check_settings(&self) -> pb::Check {
        let policy = self.log.policy();
        let (policy, retry_millis) = (policy.as_ref().ok(), millis(UNSENT_RETRY));
        let calm = policy.filter(|policy| self.log.grace(policy).is_none());
        pb::Check {
            positions: Vec::new(),
            interval_millis: policy.map_or(retry_millis, |policy| policy.check_interval_millis),
            retry_millis,
            checks_max: policy.map_or(u32::MAX, |policy| policy.checks_max),
            age_max_millis: calm.map_or(u64::MAX, |policy| policy.half_age_max_millis),
        }
    }

    pub(crate) async fn check_halves(self: &Arc<Self>, alarm: &Alarm) -> Infallible {
        let transactions = self.clone();
        let gather = move |reader: &Reader, start, now| {
            let (mut head, mut positions) = (None, Vec::new());
            for due in reader.state.checks(start).take(CHECKS_AT_ONCE) {
                let due = due?;
                head.get_or_insert(due);
                if due.time > now {
                    break;
                }
                positions.push(due.position.0);
            }
            let command =
                (!positions.is_empty()).then(|| Kind::Check(pb::Check { positions, ..transactions.check_settings() }));
            Ok(Round { command, head, ..Round::default() })
        };
        alarm.follow(&self.log, gather).await
    }

    /// Asks the producers on this node that apply has picked.
    pub(crate) async fn keep_pushing_checks(self: Arc<Self>, signals: Arc<Signals>) -> Infallible {
        loop {
            let checks = signals.check_pushes.take().await;
            // A node that lags would ask about transactions that were decided long ago.
            if self.log.barrier().await.is_err() {
                continue;
            }
            let guard = self.guard.clone();
            let asked = self.log.read(Lane::Duty, move |reader| {
                let written = checks.into_iter().filter(|(session, position)| {
                    let Ok(Some(half)) = reader.state.half(*position) else { return false };
                    let Ok(message) = reader.delivery_at(*position) else { return false };
                    session.may_get(&guard, Actions::PUBLISH, &message)
                        && session.link.push(Push::Check { half: &message, number: half.checks + 1 })
                });
                Ok(written.map(|(_, position)| position.0).collect::<Vec<_>>())
            });
            if let Some(positions) = asked.await.ok().filter(|positions| !positions.is_empty()) {
                self.counters.transactions.checks.fetch_add(positions.len() as u64, Ordering::Relaxed);
                let interval_millis = self.check_settings().interval_millis;
                _ = self.log.propose(Kind::Checked(pb::Checked { positions, interval_millis })).await;
            }
        }
    }
}
