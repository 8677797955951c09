//! Serves receives, which wait until they have leased something.
//!
//! Every lease that is granted either reaches the edge or is given back, unless its outcome is unknown. In that case it
//! is left to expire.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_access::{Caller, Traffic};
use ferrymq_model::budget::{Charge, look_interval};
use ferrymq_model::{Filter, QueueOffset, digest, limits};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::pb::extend::Reason;
use ferrymq_state::{Done, Grant, Refusal, pb};
use futures::future::{join_all, try_join_all};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until};

use super::receive_lock::ReceiveLock;
use super::scan::{Found, Scan};
use super::{Leases, Receive, check_invisible, is_one_at_a_time};
use crate::apply::WAIT_MAX;
use crate::pacing::Allowance;
use crate::{Delivery, Error, Lane, Result, Session, millis};

const ATTEMPT_ID_LEN_MAX: usize = 256;
const INVISIBLE_MIN: Duration = Duration::from_millis(10);
/// Even a receive that is not to wait for messages waits this long for those before it to choose theirs.
const TURN_WAIT_MIN: Duration = Duration::from_millis(100);
/// The pause before another scan, after another node or a trim has taken what this one chose.
const CONFLICT_PAUSE: Duration = Duration::from_millis(2);

#[derive(Clone, Debug)]
pub struct Leased {
    pub delivery: Delivery,
    /// The receipt. All messages of one receive have the same token in theirs.
    pub receipt: pb::Receipt,
    /// The number of this delivery, from 1.
    pub attempt: u32,
    pub invisible: Duration,
}

/// Leases that are on their way to a consumer. They are given back when this is dropped, unless the edge has called
/// [`sent`](Self::sent).
pub struct Unsent {
    leases: Arc<Leases>,
    of: pb::GroupTopic,
    receipts: Vec<pb::Receipt>,
    _charge: Charge,
}

impl Unsent {
    pub fn sent(mut self) {
        self.receipts.clear();
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.leases.give_back(&self.of, std::mem::take(&mut self.receipts));
    }
}

type Answer = oneshot::Sender<Result<(Vec<Leased>, Unsent)>>;

/// One receive in progress.
struct Receiver {
    leases: Arc<Leases>,
    caller: Caller,
    session: Arc<Session>,
    request: Arc<Receive>,
    of: pb::GroupTopic,
    filter: Arc<Filter>,
    invisible: Duration,
    holder: Option<pb::ConnectionId>,
    attempt: Option<u64>,
}

impl Leases {
    /// Leases messages, and returns none if none has come in time.
    pub async fn receive(
        self: &Arc<Self>,
        caller: Caller,
        session: Arc<Session>,
        mut request: Receive,
    ) -> Result<(Vec<Leased>, Unsent)> {
        request.invisible.map(|time| check_invisible(time, INVISIBLE_MIN)).transpose()?;
        let attempt_len = request.attempt_id.as_ref().map_or(0, String::len);
        limits::check("the attempt id's length in bytes", attempt_len, ATTEMPT_ID_LEN_MAX)?;
        let (filter, permit) =
            (self.filters.get(request.filter.0, &request.filter.1)?, self.pacer.permit(&request.filter.1)?);
        let (of, topic) = self.group_topic(&caller, (&request.consumer_group, &request.topic)).await?;
        // An ordered push consumer goes through a batch in turn, so one stuck key would hold up the others in it.
        if request.invisible.is_none() {
            let is_ordered = self.log.catalog().consumer_group(&request.consumer_group).is_some_and(|it| it.ordered);
            if is_one_at_a_time(is_ordered, topic.config.message_type()) {
                request.messages_max = 1;
            }
        }
        let receiver = Receiver {
            leases: self.clone(),
            invisible: request.invisible.unwrap_or(self.options.push_lease),
            holder: request.invisible.is_none().then(|| session.renew_in(&of)),
            attempt: request.attempt_id.as_deref().map(digest::long),
            request: Arc::new(request),
            caller,
            session,
            of,
            filter,
        };
        // It runs in a task, since other receives wait for it, and what is leased must be given back if the caller
        // goes.
        let (mut answer, answered) = oneshot::channel();
        tokio::spawn(async move {
            let leased = receiver.run(&mut answer).await;
            _ = answer.send(leased.map(|leased| receiver.hand_out(leased)));
            drop(permit);
        });
        answered.await.unwrap_or_else(|_| Err(Error::Busy("the node is stopping".to_owned())))
    }
}

impl Receiver {
    async fn run(&self, answer: &mut Answer) -> Result<Vec<Leased>> {
        let (leases, start) = (&self.leases, Instant::now());
        let last_try = || self.deadline(start).max(start + TURN_WAIT_MIN);
        loop {
            let scan = self.prepare().await?;
            if let Some(leased) = self.repeat().await? {
                return Ok(leased);
            }
            let takes_runs = scan.takes_runs();
            let lock = leases.receive_locks.open((self.of.clone(), scan.subscriber().map(str::to_owned)));
            let turn = tokio::select! {
                biased;
                turn = lock.turn.lock() => turn,
                () = sleep_until(last_try()) => return Ok(Vec::new()),
                () = answer.closed() => return Ok(Vec::new()),
            };
            let Some(Found { due, runs, taken, is_repeat, charge: _charge, .. }) =
                self.wait(&lock, start, answer).await?
            else {
                return Ok(Vec::new());
            };
            if is_repeat {
                continue;
            }
            let (command, proposed) = (self.command(due, runs, takes_runs), leases.log.now());
            let (claim, proposal) = (lock.claim(command.clone()), leases.log.propose(Kind::Lease(command)));
            drop(turn);
            let outcome = proposal.await.inspect_err(|_| self.session.disown(proposed..leases.log.now()));
            let Done::Leased(grants) = outcome? else { unreachable!("a lease ends in grants") };
            drop(claim);
            if !grants.is_empty() {
                return Ok(self.pair(&grants, taken));
            }
            if Instant::now() >= last_try() {
                return Ok(Vec::new());
            }
            if !taken.is_empty() {
                sleep(CONFLICT_PAUSE).await;
            }
        }
    }

    /// Returns once there is something to propose, or with `None` when it is time to answer.
    async fn wait(&self, lock: &ReceiveLock, start: Instant, answer: &mut Answer) -> Result<Option<Found>> {
        let leases = &self.leases;
        let watch = leases.pacer.polls.watch_leases(&self.of);
        while !answer.is_closed() && self.has_client() {
            let (changed, claim_ended) = (watch.changed(), lock.claim_ended.notified());
            let allowance = leases.pacer.pace(self.traffic(), start, self.request.wait).await?;
            let mut found = match self.look(Scan { claims: lock.claims(), allowance, ..self.prepare().await? }).await {
                Err(Error::Overtaken) | Ok(Found { failure: Some(Error::Overtaken), .. }) => {
                    sleep(CONFLICT_PAUSE).await;
                    continue;
                }
                found => found?,
            };
            let burials = found.spent.iter().map(|&receipt| leases.bury(&self.of, receipt, true));
            // A spent message that cannot be read stays, and must not hold up the rest.
            let buried = join_all(burials).await;
            if found.is_repeat || !found.due.is_empty() || !found.runs.is_empty() {
                // The quota is charged before the next receive gets its turn.
                leases.pacer.charge(self.traffic(), found.taken.iter());
                return Ok(Some(found));
            }
            if let Some(failure) = found.failure.take().or(buried.into_iter().find_map(Result::err)) {
                return Err(failure);
            }
            // The leader's clock decides what is due, and may be a little behind this one.
            let next_due = found.next_due.or((!found.spent.is_empty()).then(|| leases.log.now()));
            let due_in = next_due.map_or(WAIT_MAX, |time| time.since(leases.log.now()).clamp(CONFLICT_PAUSE, WAIT_MAX));
            let due_in = if found.lacks_room { due_in.min(look_interval(start.elapsed())) } else { due_in };
            tokio::select! {
                biased;
                () = sleep_until(self.deadline(start)) => break,
                () = answer.closed() => break,
                () = changed => {}
                () = claim_ended => {}
                () = sleep(due_in) => {}
            }
        }
        Ok(None)
    }

    fn traffic(&self) -> Traffic<'_> {
        Traffic::consumed(&self.caller, &self.request.consumer_group, &self.request.topic)
    }

    fn deadline(&self, start: Instant) -> Instant {
        self.leases.pacer.polls.deadline(start, self.request.wait)
    }

    fn has_client(&self) -> bool {
        self.leases.sessions.get(self.session.id).is_some()
    }

    /// Prepares the answer. A client that has terminated may have left a receive behind, whose leases are given back.
    fn hand_out(&self, mut leased: Vec<Leased>) -> (Vec<Leased>, Unsent) {
        let mut receipts = leased.iter().map(|leased| leased.receipt).collect();
        if !self.has_client() {
            self.leases.give_back(&self.of, std::mem::take(&mut receipts));
            leased.clear();
        }
        let Receive { consumer_group, topic, .. } = &*self.request;
        self.leases.counters.count_poll(consumer_group, topic, leased.iter().map(|it| &it.delivery));
        let _charge = self.session.responses.take(leased.iter().map(|it| it.delivery.message.stored_len()).sum());
        (leased, Unsent { leases: self.leases.clone(), of: self.of.clone(), receipts, _charge })
    }

    /// Checks the caller, the topic and the consumer group before each scan, since they may change while a receive
    /// waits.
    async fn prepare(&self) -> Result<Scan> {
        let (leases, request) = (&self.leases, &self.request);
        leases.guard.check_consumer(&self.caller, &request.consumer_group, &request.topic)?;
        leases.log.await_jobs(Some(&request.consumer_group)).await?;
        let consumable = || async { leases.groups.consumable(&request.consumer_group, &request.topic) };
        let (topic, config) = leases.log.confirmed(consumable).await?;
        if topic.id.0 != self.of.topic {
            return Err(Refusal::NoSuchTopic(request.topic.to_string()).into());
        }
        let (request, of, filter) = (request.clone(), self.of.clone(), self.filter.clone());
        let (allowance, share) = (Allowance { messages: usize::MAX, len: usize::MAX }, self.session.responses.clone());
        let (claims, now) = (Vec::new(), leases.log.now());
        Ok(Scan { request, of, topic, config, filter, claims, now, may_block: false, allowance, share })
    }

    async fn look(&self, scan: Scan) -> Result<Found> {
        let log = &self.leases.log;
        let (found, scan) = log.read(Lane::Hot, |reader| Ok((scan.run(reader)?, scan))).await?;
        if !found.would_block {
            return Ok(found);
        }
        drop(found);
        log.read(Lane::Cold, move |reader| Scan { may_block: true, ..scan }.run(reader)).await
    }

    fn command(&self, due: Vec<pb::Receipt>, runs: Vec<pb::lease::Run>, takes_runs: bool) -> pb::Lease {
        pb::Lease {
            of: Some(self.of.clone()),
            due,
            runs,
            invisible_millis: millis(self.invisible),
            pushed: self.request.pushed,
            holder: self.holder,
            attempt: self.attempt,
            groups: self.leases.options.group_creation(),
            takes_runs,
        }
    }

    /// Pairs each grant with its message. Apply has granted those of `taken` that were still free.
    fn pair(&self, grants: &[Grant], taken: Vec<Delivery>) -> Vec<Leased> {
        let mut taken: HashMap<_, _> =
            taken.into_iter().map(|it| ((it.placement.queue.id, it.placement.offset), it)).collect();
        let paired = grants.iter().filter_map(|&Grant { receipt, attempts }| {
            let delivery = taken.remove(&(receipt.queue, Some(QueueOffset(receipt.offset))))?;
            Some(Leased { delivery, receipt, attempt: attempts, invisible: self.invisible })
        });
        paired.collect()
    }

    /// Returns what an earlier try with this attempt id has leased, and still holds.
    async fn repeat(&self) -> Result<Option<Vec<Leased>>> {
        let (Some(attempt), of, leases) = (self.attempt, self.of.clone(), &self.leases) else { return Ok(None) };
        let Some(receipts) = leases.log.read(Lane::Hot, move |reader| Ok(reader.state.attempt(&of, attempt)?)).await?
        else {
            return Ok(None);
        };
        let kept =
            leases.propose_extend(&self.of, receipts.clone(), self.invisible, Reason::Repeat, self.holder).await?;
        let held = receipts.into_iter().zip(kept).filter(|(_, is_kept)| *is_kept).map(|(receipt, _)| async move {
            let Some((delivery, record)) = leases.read_held(&self.of, receipt).await? else { return Ok(None) };
            Ok::<_, Error>(Some(Leased { delivery, receipt, attempt: record.attempts, invisible: self.invisible }))
        });
        Ok(Some(try_join_all(held).await?.into_iter().flatten().collect()))
    }
}
