//! Serves pulls, which wait at the end of a queue for its next message.
//!
//! Messages come from this node's applied state, without a barrier. "Offset moved" and "no new message" come only after
//! one, since a client acts on them for good.

mod admission;
mod scan;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_access::{Caller, Guard, PACE_MAX, Traffic};
use ferrymq_model::QueueOffset;
use ferrymq_model::budget::{Charge, look_interval};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::{GUARDED_LEVEL, Refusal, Topic, pb};
use tokio::time::{Instant, sleep, timeout_at};

use self::admission::{Admission, OffsetClaim, PullClient};
use self::scan::{Scan, Scanned};
use crate::filters::Filters;
use crate::offsets::check_queue;
use crate::pacing::{Pacer, no_room};
use crate::session::{OffsetSource, Provenance, PullStamp};
use crate::statistics::Counters;
use crate::{ConsumerGroups, Deferred, Delivery, Error, Lane, Log, Offsets, PullFilter, Result, Session};

#[derive(Clone, Debug)]
pub struct Pull {
    pub from: pb::GroupQueue,
    pub offset: QueueOffset,
    pub filter: PullFilter,
    /// The most messages and bytes to return. At least one message is returned, whatever these say.
    pub messages_max: usize,
    pub len_max: usize,
    pub wait: Duration,
    /// The offset that the consumer commits with this pull.
    pub commit: Option<QueueOffset>,
    /// Whether the offset may be a guess, because the consumer follows its group's offset but was not told one.
    pub is_guess: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PullStatus {
    Found,
    /// There were messages, but the filter let none through.
    Skipped,
    AtEnd,
    /// The offset is outside the queue, or has been reset.
    Moved,
}

#[derive(Debug)]
pub struct Pulled {
    pub status: PullStatus,
    pub messages: Vec<Delivery>,
    /// Where to pull next.
    pub next: QueueOffset,
    pub bounds: Range<QueueOffset>,
    /// The messages' share of the budget of responses. The edge keeps it until its connection counts them.
    pub charge: Charge,
}

/// The part that serves pulls.
pub struct Pulls {
    pub(crate) log: Arc<Log>,
    pub(crate) guard: Arc<Guard>,
    pub(crate) groups: Arc<ConsumerGroups>,
    pub(crate) offsets: Arc<Offsets>,
    pub(crate) filters: Arc<Filters>,
    pub(crate) pacer: Arc<Pacer>,
    pub(crate) counters: Arc<Counters>,
}

impl Pulls {
    pub fn pull(
        self: &Arc<Self>,
        caller: Caller,
        session: Arc<Session>,
        pull: Pull,
    ) -> Result<impl Deferred<Pulled> + use<>> {
        match pull.commit {
            Some(offset) => self.offsets.commit_soon(&caller, &session, pull.from.clone(), offset)?,
            None => check_queue(&pull.from)?,
        }
        let expression = if let PullFilter::Expression(_, expression) = &pull.filter { expression } else { "" };
        let (pulls, permit) = (self.clone(), self.pacer.permit(expression)?);
        Ok(async move {
            let (pull, _permit) = (Arc::new(pull), permit);
            let pulled = pulls.poll(&caller, &session, pull.clone()).await?;
            pulls.counters.count_poll(&pull.from.consumer_group, &pull.from.topic, pulled.messages.iter());
            Ok(pulled)
        })
    }

    async fn poll(&self, caller: &Caller, session: &Session, pull: Arc<Pull>) -> Result<Pulled> {
        let (start, client, mut has_resumed) = (Instant::now(), PullClient::of(&pull, session), false);
        let term = self.log.replica.status().borrow().term;
        let stamp = PullStamp { time: self.log.now(), term, may_jump: client.chooses_its_offsets() };
        let (mut offset, mut has_waited, mut is_current) = (pull.offset, false, false);
        let (group, name) = (&*pull.from.consumer_group, &*pull.from.topic);
        loop {
            // The caller is checked each time, since a grant may go while the pull waits.
            self.guard.check_consumer(caller, group, name)?;
            let allowance = self.pacer.pace(Traffic::consumed(caller, group, name), start, pull.wait).await?;
            self.log.await_jobs(Some(group)).await?;
            let topic = self.log.confirmed(|| async { self.readable(&pull.from) }).await?;
            let queue = topic.queue(pull.from.queue);
            // The filter is looked up each time, since it may change while the pull waits.
            let filter = self.filters.of_pull(&self.log, session, group, name, &pull.filter).await?;
            let watch = self.pacer.polls.watch(queue);
            let changed = watch.changed();
            let provenance @ Provenance { source, .. } =
                session.history.provenance(&pull.from, topic.id, offset, pull.is_guess);
            let may_resume = !has_resumed && self.log.replica.level() >= GUARDED_LEVEL;
            let claim =
                OffsetClaim { pull: pull.clone(), topic, client, offset, provenance, may_resume, now: self.log.now() };
            let share = session.responses.clone();
            let scan = Scan { name: name.into(), filter, claim, allowance, share };
            let (epoch, pulled) = match self.scan(session, scan).await {
                Ok(Scanned::Judged(epoch, Admission::Served, pulled)) => (epoch, pulled),
                Ok(Scanned::NoRoom) if Instant::now() >= self.pacer.polls.deadline(start, pull.wait.max(PACE_MAX)) => {
                    return Err(no_room(&session.responses));
                }
                Ok(Scanned::NoRoom) => {
                    sleep(look_interval(start.elapsed())).await;
                    continue;
                }
                Ok(Scanned::Judged(epoch, Admission::Moved { is_forced, .. }, pulled)) if is_current => {
                    session.history.note_moved(&pull.from, epoch, pulled.next, stamp, is_forced);
                    let keeps_its_offset = stamp.may_jump || (session.repeats_old_commits(group) && !pull.is_guess);
                    if is_forced && pulled.next < offset && keeps_its_offset {
                        session.history.note_stale_commits(&pull.from, offset);
                    }
                    return Ok(pulled);
                }
                Ok(Scanned::Judged(_, Admission::Moved { .. }, _)) => {
                    self.log.barrier().await?;
                    is_current = true;
                    continue;
                }
                Ok(Scanned::Judged(epoch, Admission::Resuming { is_reset }, _)) => {
                    if is_reset {
                        session.history.note_moved(&pull.from, epoch, offset, stamp, true);
                    }
                    let (queue, groups) = (Some(pull.from.clone()), self.log.group_creation);
                    let was_running =
                        source != OffsetSource::Answered && (pull.commit.is_some() || source != OffsetSource::Unknown);
                    let resume = pb::Resume { queue, offset: offset.0, topic: topic.id.0, groups, was_running };
                    has_resumed = true;
                    match self.log.propose_after_commits(Kind::Resume(resume)).await {
                        Ok(_) | Err(Error::Refused(_)) => continue,
                        Err(cause) => return Err(cause),
                    }
                }
                Err(Error::Overtaken) => continue,
                Err(_) if self.log.catalog().topic_by_id(queue.topic).is_none() => continue,
                Err(cause) => return Err(cause),
            };

            session.history.note_served(&pull.from, epoch, offset, pulled.next, stamp);
            let (has_skipped, deadline) = (pulled.next != pull.offset, self.pacer.polls.deadline(start, pull.wait));
            match pulled.status {
                PullStatus::Found => {
                    self.pacer.charge(Traffic::consumed(caller, group, name), pulled.messages.iter());
                    return Ok(pulled);
                }
                // A pull that is waiting need not hear of each message that it does not want.
                PullStatus::Skipped if !has_waited || pulled.next < pulled.bounds.end => return Ok(pulled),
                PullStatus::Skipped | PullStatus::AtEnd if Instant::now() < deadline => {
                    (offset, has_waited, is_current) = (pulled.next, true, false);
                    _ = timeout_at(deadline, changed).await;
                }
                PullStatus::Skipped | PullStatus::AtEnd if has_skipped => {
                    return Ok(Pulled { status: PullStatus::Skipped, ..pulled });
                }
                _ if is_current => return Ok(pulled),
                _ => {
                    self.log.barrier().await?;
                    is_current = true;
                }
            }
        }
    }

    fn readable(&self, from: &pb::GroupQueue) -> Result<Topic> {
        let (topic, _) = self.groups.consumable(&from.consumer_group, &from.topic)?;
        if from.queue >= topic.config.read_queues {
            let (queue, queues) = (from.queue, topic.config.read_queues);
            return Err(Refusal::NoSuchQueue { topic: from.topic.clone(), queue, queues }.into());
        }
        Ok(topic)
    }

    async fn scan(&self, session: &Session, scan: Scan) -> Result<Scanned> {
        let _turn = session.reads.acquire().await;
        let hot = self.log.read(Lane::Hot, |reader| Ok(scan.run(reader, Lane::Hot)?.ok_or(scan))).await?;
        match hot {
            Ok(scanned) => Ok(scanned),
            Err(scan) => {
                let cold = self.log.read(Lane::Cold, move |reader| scan.run(reader, Lane::Cold)).await?;
                Ok(cold.expect("the cold lane reads anything"))
            }
        }
    }
}
