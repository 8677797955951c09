//! Transactions: the half, the producer's decision, and asking for one that does not come.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ferrymq_access::Caller;
use ferrymq_model::access::Actions;
use ferrymq_model::{Message, Position, Timestamp, names, property};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::pb::timer_record::Cause;
use ferrymq_state::{Catalog, Refusal, Timer, TopicId, pb};
use futures::{FutureExt, TryFutureExt};

use crate::duty::Round;
use crate::options::millis;
use crate::reader::Lane;
use crate::{Broker, Delivery, Error, Push, Search, delay};

/// The part of `sys_flag` that tells a transaction's stage.
const STAGE_MASK: i32 = 0xC;
const STAGE_COMMITTED: i32 = 0x8;
const CHECKS_AT_ONCE: usize = 1024;
/// A question that was given to a node but never written is asked again this soon.
const UNSENT_RETRY: Duration = Duration::from_secs(5);

impl Broker {
    /// Only the first decision counts.
    pub fn resolve(
        self: &Arc<Self>,
        caller: &Caller,
        producer_group: &str,
        half: Position,
        commit: bool,
    ) -> Result<impl Future<Output = Result<(), Error>> + Send + use<>, Error> {
        names::check_producer_group(producer_group)?;
        let command = pb::Resolve { position: half.0, producer_group: producer_group.to_owned(), commit };
        let counters = self.figures.transactions.clone();
        let count = move |_| counters.count_decision(commit);
        if self.guard().allows_all(caller) {
            return Ok(self.propose(Kind::Resolve(command)).map_ok(count).left_future());
        }
        // In a task, since the decision must count even if its connection closes next.
        let (broker, caller) = (self.clone(), caller.clone());
        let resolved = tokio::spawn(async move {
            let topic = broker.confirmed(|| broker.topic_of_half(half)).await?;
            broker.check_position(&caller, Actions::PUBLISH, &topic, half)?;
            broker.propose(Kind::Resolve(command)).await.map(count)
        });
        Ok(resolved.map(|ended| ended.unwrap_or(Err(crate::ProposeError::Unknown.into()))).right_future())
    }

    async fn topic_of_half(&self, half: Position) -> Result<Arc<str>, Error> {
        let record = self.reader.run(Lane::Hot, move |reader| Ok(reader.state.half(half)?)).await?;
        let topic =
            record.and_then(|record| Some(self.catalog().topic_by_id(TopicId(record.message?.topic))?.0.clone()));
        Ok(topic.ok_or(Refusal::NoSuchHalf(half))?)
    }

    /// For a half that is no longer open. No decision is kept, but a commit leaves a message behind.
    pub async fn was_committed(&self, caller: &Caller, half: Position) -> Result<bool, Error> {
        let Delivery { topic, placement, message } = self.delivery_at(caller, Actions::PUBLISH, half).await?;
        if placement.offset.is_some() || message.properties.get(property::HALF).is_none() {
            return Err(Error::NoSuchMessage(half));
        }
        let is_pending = self.reader.run(Lane::Cold, move |reader| Ok(reader.state.is_committing(half)?));
        // In this order, since a release moves it from the timers to the index.
        if is_pending.await? {
            return Ok(true);
        }
        let key = message.properties.get(property::ID).unwrap_or_default().to_owned();
        let search = Search {
            topic: topic.to_string(),
            key,
            stored: placement.stored..=Timestamp::MAX,
            messages_max: usize::MAX,
        };
        Ok(self.search(search, None).await?.iter().any(|found| found.message.half == Some(half)))
    }

    pub(crate) fn half(&self, message: &mut Message, producer_group: &str) -> Result<pb::append::Half, Error> {
        // The client picks the producer that answers a check by this property.
        if message.properties.get(property::PRODUCER_GROUP).is_none() {
            names::check_producer_group(producer_group)?;
            message.properties.set(property::PRODUCER_GROUP, producer_group);
        }
        let [group, immunity] = message.properties.get_each([property::PRODUCER_GROUP, property::IMMUNITY_SECONDS]);
        let producer_group = group.unwrap_or_default().to_owned();
        names::check_producer_group(&producer_group)?;
        let immunity = immunity.map(|seconds| delay::number(property::IMMUNITY_SECONDS, seconds)).transpose()?;
        let first_check = immunity.filter(|&seconds| seconds > 0).map_or(self.options.first_check, Duration::from_secs);
        if first_check > self.options.delay_max.max(self.options.first_check) {
            let (name, limit) = (property::IMMUNITY_SECONDS, self.options.delay_max.as_secs());
            let cause = format!("{name} is {}, and the limit, timer.max_delay, is {limit} s", first_check.as_secs());
            return Err(Error::IllegalMessage(cause));
        }
        Ok(pb::append::Half { producer_group, first_check_millis: millis(first_check) })
    }

    /// Nothing is abandoned for its age in the grace after a gap, and nothing at all while the policy is unknown.
    fn check_settings(&self) -> pb::Check {
        let (policy, retry_millis) = (self.policy().ok(), millis(UNSENT_RETRY));
        pb::Check {
            positions: Vec::new(),
            interval_millis: policy.map_or(retry_millis, |policy| millis(policy.check_interval)),
            retry_millis,
            checks_max: policy.map_or(u32::MAX, |policy| policy.checks_max),
            age_max_millis: policy.filter(|it| self.grace(it).is_none()).map_or(u64::MAX, |it| millis(it.half_age_max)),
        }
    }

    pub(crate) async fn check_halves(self: &Arc<Self>) -> Infallible {
        let broker = self.clone();
        self.follow_schedule(&self.signals.checks, move |reader, start, now| {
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
                (!positions.is_empty()).then(|| Kind::Check(pb::Check { positions, ..broker.check_settings() }));
            Ok(Round { command, head, ..Round::default() })
        })
        .await
    }

    /// Asks the producers on this node that apply has picked.
    pub(crate) async fn push_questions(self: Arc<Self>) -> Infallible {
        loop {
            let questions = self.signals.questions.take().await;
            // A node that lags would ask about transactions that were decided long ago.
            if self.barrier().await.is_err() {
                continue;
            }
            let guard = self.guard().clone();
            let asked = self.reader.run(Lane::Duty, move |reader| {
                let written = questions.into_iter().filter(|(session, position)| {
                    let Ok(Some(half)) = reader.state.half(*position) else { return false };
                    let Ok(message) = reader.delivery_at(*position) else { return false };
                    session.may_get(&guard, Actions::PUBLISH, &message)
                        && session.link.push(Push::Check { half: &message, number: half.checks + 1 })
                });
                Ok(written.map(|(_, position)| position.0).collect::<Vec<_>>())
            });
            if let Some(positions) = asked.await.ok().filter(|positions| !positions.is_empty()) {
                self.figures.transactions.checks.fetch_add(positions.len() as u64, Ordering::Relaxed);
                let interval_millis = self.check_settings().interval_millis;
                _ = self.propose(Kind::Checked(pb::Checked { positions, interval_millis })).await;
            }
        }
    }
}

/// Turns the copy of a half into what consumers get, or into what an operator finds.
pub(crate) fn mark_decided(message: &mut Message, timer: &Timer, catalog: &Catalog) {
    let stage = match timer.cause {
        Cause::Delayed | Cause::Recalled => return,
        Cause::Committed => STAGE_COMMITTED,
        Cause::Abandoned => 0,
    };
    message.sys_flag = message.sys_flag & !STAGE_MASK | stage;
    message.half = Some(timer.due.position);
    message.properties.remove(property::HALF);
    if timer.cause == Cause::Abandoned {
        let mut labelled = message.clone();
        if let Some((topic, _)) = catalog.topic_by_id(TopicId(timer.message.topic)) {
            labelled.properties.set(property::REAL_TOPIC, topic);
        }
        labelled.properties.set(property::REAL_QUEUE, timer.message.queue);
        labelled.properties.set(property::CHECKS, timer.checks);
        if labelled.check_limits().is_ok() {
            *message = labelled;
        }
    }
}
