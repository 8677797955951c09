//! Pulls, which wait at the end of a queue for its next message.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_access::{Caller, PACE_MAX, Traffic};
use ferrymq_model::budget::{Charge, Share, look_interval};
use ferrymq_model::{Filter, Permissions, QueueOffset};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::{GUARDED_LEVEL, Refusal, Topic, pb};
use tokio::time::{Instant, sleep, timeout_at};

use crate::admission::{Admission, Claim, Client};
use crate::offsets::check_queue;
use crate::pacing::{Allowance, no_room};
use crate::reader::{Lane, Reader};
use crate::tracks::{Arrival, Asked, History, Life};
use crate::{Broker, Delivery, Error, Session, Wanted};

const MESSAGES_MAX: usize = 1024;
const LEN_MAX: usize = 1 << 20;
/// How much one pull passes over, in slots and in bytes read, before it tells the consumer how far it got.
const SKIPPED_MAX: u64 = 65_536;
const SKIPPED_LEN_MAX: usize = 4 << 20;

#[derive(Clone, Debug)]
pub struct Pull {
    pub from: pb::GroupQueue,
    pub offset: QueueOffset,
    pub wanted: Wanted,
    /// At least one message is returned, whatever these say.
    pub messages_max: usize,
    pub len_max: usize,
    pub wait: Duration,
    /// How far the consumer has got.
    pub commit: Option<QueueOffset>,
    /// The consumer follows its group's offset, but was not told one. So its own may be a guess.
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
    /// For the messages. The edge keeps it until its connection counts them.
    pub charge: Charge,
}

impl Broker {
    pub fn pull(
        self: &Arc<Self>,
        caller: Caller,
        session: Arc<Session>,
        pull: Pull,
    ) -> Result<impl Future<Output = Result<Pulled, Error>> + Send + use<>, Error> {
        match pull.commit {
            Some(offset) => self.commit_soon(&caller, &session, pull.from.clone(), offset)?,
            None => check_queue(&pull.from)?,
        }
        let broker = self.clone();
        let place = self.park(if let Wanted::Expression(_, expression) = &pull.wanted { expression } else { "" })?;
        Ok(async move {
            let (pull, _place) = (Arc::new(pull), place);
            let pulled = broker.poll(&caller, &session, pull.clone()).await?;
            broker.figures.count_poll(&pull.from.consumer_group, &pull.from.topic, pulled.messages.iter());
            Ok(pulled)
        })
    }

    async fn poll(&self, caller: &Caller, session: &Session, pull: Arc<Pull>) -> Result<Pulled, Error> {
        let (start, client, mut has_resumed) = (Instant::now(), Client::of(&pull, session), false);
        let term = self.replica.status().borrow().term;
        let asked = Asked { time: self.now(), term, may_jump: client.chooses_its_offsets() };
        let (mut offset, mut has_waited, mut is_current) = (pull.offset, false, false);
        let (group, name) = (&*pull.from.consumer_group, &*pull.from.topic);
        loop {
            // Checked each time, since a grant may go while the pull waits.
            self.guard().check_consumer(caller, group, name)?;
            let allowance = self.pace_poll(Traffic::consumed(caller, group, name), start, pull.wait).await?;
            self.await_jobs(Some(group)).await?;
            let topic = self.confirmed(|| async { self.readable(&pull.from) }).await?;
            let queue = topic.queue(pull.from.queue);
            // Looked up each time, since it may change while the pull waits.
            let filter = self.filter(session, group, name, &pull.wanted).await?;
            let watch = self.signals.polls.watch(queue);
            let changed = watch.changed();
            let history @ History { arrival, .. } = session.tracks.history(&pull.from, topic.id, offset, pull.is_guess);
            let may_resume = !has_resumed && self.replica.level() >= GUARDED_LEVEL;
            let claim = Claim { client, offset, history, may_resume, now: self.now() };
            let share = session.responses.clone();
            let scan = Scan { pull: pull.clone(), name: name.into(), topic, filter, claim, allowance, share };
            let (life, pulled) = match self.scan(session, scan).await {
                Ok(Scanned::Pulled(life, pulled)) => (life, pulled),
                Ok(Scanned::NoRoom)
                    if Instant::now() >= self.signals.polls.deadline(start, pull.wait.max(PACE_MAX)) =>
                {
                    return Err(no_room(&session.responses));
                }
                Ok(Scanned::NoRoom) => {
                    sleep(look_interval(start.elapsed())).await;
                    continue;
                }
                Ok(Scanned::Moved { life, pulled, is_forced }) if is_current => {
                    session.tracks.note_moved(&pull.from, life, pulled.next, asked, is_forced);
                    let keeps_its_offset = asked.may_jump || (session.repeats_old_commits(group) && !pull.is_guess);
                    if is_forced && pulled.next < offset && keeps_its_offset {
                        session.tracks.note_leftovers(&pull.from, offset);
                    }
                    return Ok(pulled);
                }
                Ok(Scanned::Moved { .. }) => {
                    self.barrier().await?;
                    is_current = true;
                    continue;
                }
                Ok(Scanned::Resuming { life, is_reset }) => {
                    if is_reset {
                        session.tracks.note_moved(&pull.from, life, offset, asked, true);
                    }
                    let (queue, groups) = (Some(pull.from.clone()), self.options.group_creation());
                    let was_running =
                        arrival != Arrival::Answered && (pull.commit.is_some() || arrival != Arrival::Unknown);
                    let resume = pb::Resume { queue, offset: offset.0, topic: topic.id.0, groups, was_running };
                    has_resumed = true;
                    match self.propose_after_commits(Kind::Resume(resume)).await {
                        Ok(_) | Err(Error::Refused(_)) => continue,
                        Err(cause) => return Err(cause),
                    }
                }
                Err(Error::Overtaken) => continue,
                Err(_) if self.catalog().topic_by_id(queue.topic).is_none() => continue,
                Err(cause) => return Err(cause),
            };

            session.tracks.note_served(&pull.from, life, offset, pulled.next, asked);
            let (has_skipped, deadline) = (pulled.next != pull.offset, self.signals.polls.deadline(start, pull.wait));
            match pulled.status {
                PullStatus::Found => {
                    self.charge_poll(Traffic::consumed(caller, group, name), pulled.messages.iter());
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
                    self.barrier().await?;
                    is_current = true;
                }
            }
        }
    }

    /// The topic, and the group's settings, if those allow the one to be consumed by the other.
    pub(crate) fn consumable(&self, group: &str, name: &str) -> Result<(Topic, pb::ConsumerGroupConfig), Error> {
        let config = self.config_of(group)?;
        let refuse = |what| Err(Error::NotAllowed { consumer_group: group.to_owned(), what });
        if config.paused {
            return refuse("consuming");
        }
        if config.broadcasting_refused && self.state.roster().members(group).any(|member| member.consumer.broadcasting)
        {
            return refuse("broadcasting");
        }
        let topic = self.catalog().topic(name)?;
        if !topic.allows(Permissions::READ) {
            return Err(Error::NotReadable(name.to_owned()));
        }
        Ok((topic, config))
    }

    fn readable(&self, from: &pb::GroupQueue) -> Result<Topic, Error> {
        let (topic, _) = self.consumable(&from.consumer_group, &from.topic)?;
        if from.queue >= topic.config.read_queues {
            let (queue, queues) = (from.queue, topic.config.read_queues);
            return Err(Refusal::NoSuchQueue { topic: from.topic.clone(), queue, queues }.into());
        }
        Ok(topic)
    }

    async fn scan(&self, session: &Session, scan: Scan) -> Result<Scanned, Error> {
        let _turn = session.reads.acquire().await;
        let hot = self.reader.run(Lane::Hot, |reader| Ok(scan.run(reader, Lane::Hot)?.ok_or(scan))).await?;
        match hot {
            Ok(scanned) => Ok(scanned),
            Err(scan) => {
                let cold = self.reader.run(Lane::Cold, move |reader| scan.run(reader, Lane::Cold)).await?;
                Ok(cold.expect("the cold lane reads anything"))
            }
        }
    }
}

/// One look at a queue.
struct Scan {
    pull: Arc<Pull>,
    name: Arc<str>,
    topic: Topic,
    filter: Arc<Filter>,
    claim: Claim,
    allowance: Allowance,
    share: Share,
}

enum Scanned {
    /// The next message does not fit into the consumer's share of memory.
    NoRoom,
    Pulled(Life, Pulled),
    Moved {
        life: Life,
        pulled: Pulled,
        is_forced: bool,
    },
    Resuming {
        life: Life,
        is_reset: bool,
    },
}

impl Scan {
    /// `None` if the hot lane would have to read the disk.
    fn run(&self, reader: &Reader, lane: Lane) -> Result<Option<Scanned>, Error> {
        let (queue, offset) = (self.topic.queue(self.pull.from.queue), self.claim.offset);
        let (bounds, mut charge) = (reader.state.bounds(queue)?, self.share.take(0));
        let (life, admission) = self.claim.judge(&reader.state, &self.pull, &self.topic, &bounds)?;
        let answer = |status, next, messages, charge| Pulled { status, messages, next, bounds: bounds.clone(), charge };
        let pulled =
            |status, next, messages, charge| Some(Scanned::Pulled(life, answer(status, next, messages, charge)));
        match admission {
            Admission::Served => {}
            Admission::Moved { next, is_forced } => {
                let pulled = answer(PullStatus::Moved, next, Vec::new(), charge);
                return Ok(Some(Scanned::Moved { life, pulled, is_forced }));
            }
            Admission::Resuming { is_reset } => return Ok(Some(Scanned::Resuming { life, is_reset })),
        }

        let end = bounds.end.min(QueueOffset(offset.0 + SKIPPED_MAX));
        let messages_max = self.pull.messages_max.min(self.allowance.messages).clamp(1, MESSAGES_MAX);
        let room = self.share.room();
        let len_max = self.pull.len_max.min(self.allowance.len).min(LEN_MAX).min(room);
        let (mut next, mut messages, mut len, mut read_len) = (offset, Vec::new(), 0, 0);
        'pages: while next < end {
            for slot in reader.state.slots(queue, next..end)? {
                let (placement, slot_len) = (slot.placement, slot.placement.location.len as usize);
                if self.filter.may_match(slot.tag) {
                    if read_len == 0 && lane == Lane::Hot && !reader.is_cached(placement.location) {
                        return Ok(None);
                    }
                    if read_len >= SKIPPED_LEN_MAX || (!messages.is_empty() && len + slot_len > len_max) {
                        break 'pages;
                    }
                    if slot_len > room {
                        return Ok(if next == offset {
                            Some(Scanned::NoRoom)
                        } else {
                            pulled(PullStatus::Skipped, next, messages, charge)
                        });
                    }
                    read_len += slot_len;
                    let message = match reader.message(placement.location) {
                        Ok(message) => message,
                        Err(cause) if next == offset => return Err(cause),
                        Err(_) => break 'pages,
                    };
                    if self.filter.matches(&message.properties)
                        && message.properties.admit(&self.pull.from.consumer_group)
                    {
                        len += slot_len;
                        messages.push(Delivery { topic: self.name.clone(), placement, message });
                    }
                }
                next = next.next();
                if messages.len() == messages_max {
                    break 'pages;
                }
            }
        }
        charge.resize(len);
        let status = match (messages.is_empty(), next == offset) {
            (false, _) => PullStatus::Found,
            (true, false) => PullStatus::Skipped,
            (true, true) => PullStatus::AtEnd,
        };
        Ok(pulled(status, next, messages, charge))
    }
}
