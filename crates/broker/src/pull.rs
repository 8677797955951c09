//! Pulls, which wait at the end of a queue for its next message.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_model::budget::{Charge, Share, look_interval};
use ferrymq_model::{Filter, Permissions, QueueOffset, Timestamp};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::pb::consumer::Mode;
use ferrymq_state::{GUARDED_LEVEL, Held, Queue, Refusal, State, Topic, pb};
use tokio::time::{Instant, sleep, timeout_at};

use crate::access::PACE_MAX;
use crate::offsets::check_queue;
use crate::pacing::{Allowance, consumption, no_room};
use crate::reader::{Lane, Reader};
use crate::tracks::{Arrival, Asked};
use crate::{Broker, Caller, Delivery, Error, Session, Wanted};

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
}

impl Pull {
    /// A consumer that has fetched up to `offset`, but commits less, still holds earlier messages.
    fn starts_afresh_at(&self, offset: QueueOffset) -> bool {
        // Push consumers, which leave out the expression, commit with every pull unless they are still at 0.
        let is_pushed = matches!(self.wanted, Wanted::Subscription { .. });
        let consumed = self.commit.or(is_pushed.then_some(QueueOffset(0)));
        self.offset == offset && consumed.is_none_or(|consumed| consumed == offset)
    }

    /// What kind of client makes it, and whether that is known to keep its offsets here.
    fn client(&self, session: &Session) -> (Held, Option<bool>) {
        let member = session.member(&self.from.consumer_group, |client, consumer| {
            (consumer.mode() == Mode::Push, consumer.broadcasting, client.language == "CPP")
        });
        let is_pushed = self.commit.is_some() || matches!(self.wanted, Wanted::Subscription { .. });
        let kind = match member {
            // If its query for the group's offset fails, this client takes the end of the queue.
            Some((true, false, true)) if self.commit.is_none() => Held::Outdated,
            Some((true, ..)) => Held::Pushed,
            _ if is_pushed => Held::Pushed,
            None if self.wait.is_zero() => Held::Browsed,
            _ => Held::Pulled,
        };
        let keeps_offsets = match member {
            Some((_, true, _)) => Some(false),
            Some((true, ..)) => Some(true),
            _ => self.commit.map(|_| true),
        };
        (kind, keeps_offsets)
    }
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
        let (start, asked) = (Instant::now(), Asked { time: self.now(), term: self.replica.status().borrow().term });
        let ((kind, keeps_offsets), mut has_resumed) = (pull.client(session), false);
        let (mut offset, mut has_waited, mut is_current) = (pull.offset, false, false);
        let (group, name) = (&*pull.from.consumer_group, &*pull.from.topic);
        loop {
            // Checked each time, since a grant may go while the pull waits.
            self.guard().check_consumer(caller, group, name)?;
            let allowance = self.pace_poll(consumption(caller, group, name), start, pull.wait).await?;
            let topic = self.confirmed(|| async { self.readable(&pull.from) }).await?;
            let queue = topic.queue(pull.from.queue);
            // Looked up each time, since it may change while the pull waits.
            let filter = self.filter(session, group, name, &pull.wanted).await?;
            let watch = self.signals.polls.watch(queue);
            let changed = watch.changed();
            let arrival = session.tracks.arrival(&pull.from, topic.id, offset);
            let may_start = !has_resumed && arrival != Arrival::Continued && self.replica.level() >= GUARDED_LEVEL;
            let claim = Claim {
                arrival,
                held: arrival.held(kind),
                may_start: may_start && keeps_offsets.unwrap_or(arrival == Arrival::Answered),
                may_confirm: may_start && kind != Held::Browsed,
                now: self.now(),
            };
            let (name_shared, share) = (name.into(), session.responses.clone());
            let scan = Scan { pull: pull.clone(), name: name_shared, topic, filter, offset, claim, allowance, share };
            let pulled = match self.scan(session, scan).await {
                Ok(Scanned::Pulled(pulled)) => pulled,
                Ok(Scanned::NoRoom)
                    if Instant::now() >= self.signals.polls.deadline(start, pull.wait.max(PACE_MAX)) =>
                {
                    return Err(no_room(&session.responses));
                }
                Ok(Scanned::NoRoom) => {
                    sleep(look_interval(start.elapsed())).await;
                    continue;
                }
                Ok(Scanned::Moved { pulled, is_forced }) if is_current => {
                    session.tracks.note_moved(&pull.from, topic.id, pulled.next, asked, is_forced);
                    return Ok(pulled);
                }
                Ok(Scanned::Moved { .. }) => {
                    self.barrier().await?;
                    is_current = true;
                    continue;
                }
                Ok(Scanned::Resuming { is_reset }) => {
                    if is_reset {
                        session.tracks.note_moved(&pull.from, topic.id, offset, asked, true);
                    }
                    let (queue, groups) = (Some(pull.from.clone()), self.options.group_creation());
                    let resume = pb::Resume { queue, offset: offset.0, topic: topic.id.0, groups };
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

            session.tracks.note_served(&pull.from, topic.id, (offset, pulled.next), asked, kind != Held::Pushed);
            let (has_skipped, deadline) = (pulled.next != pull.offset, self.signals.polls.deadline(start, pull.wait));
            match pulled.status {
                PullStatus::Found => {
                    self.charge_poll(consumption(caller, group, name), pulled.messages.iter());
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
    offset: QueueOffset,
    claim: Claim,
    allowance: Allowance,
    share: Share,
}

/// What the pull's offset is worth.
struct Claim {
    arrival: Arrival,
    held: Held,
    /// The group starts there, if it has no offset in the queue.
    may_start: bool,
    /// It shows that the group has got over a break in the queue's history.
    may_confirm: bool,
    now: Timestamp,
}

enum Scanned {
    /// The next message does not fit into the consumer's share of memory.
    NoRoom,
    Pulled(Pulled),
    /// It is forced unless the offset is merely outside the queue.
    Moved {
        pulled: Pulled,
        is_forced: bool,
    },
    /// The log has yet to show that the group goes on from there. If a reset has put it there, the fence can go.
    Resuming {
        is_reset: bool,
    },
}

impl Scan {
    fn queue(&self) -> Queue {
        self.topic.queue(self.pull.from.queue)
    }

    /// `None` if the pull is to be served from its offset.
    fn admit(&self, state: &State, bounds: &Range<QueueOffset>) -> Result<Option<Scanned>, Error> {
        let (group, queue, claim) = (&self.pull.from.consumer_group, self.queue(), &self.claim);
        let moved = |next, is_forced| {
            let (status, messages, charge) = (PullStatus::Moved, Vec::new(), self.share.take(0));
            Some(Scanned::Moved {
                pulled: Pulled { status, messages, next, bounds: bounds.clone(), charge },
                is_forced,
            })
        };
        let committed = state.committed(group, queue)?;
        if let Some(reset) = committed.filter(|it| it.fenced) {
            // A client that was told, and obeys, may still commit where it was.
            let has_obeyed = claim.arrival == Arrival::Sent || self.pull.starts_afresh_at(reset.offset);
            return Ok(match has_obeyed && self.offset == reset.offset {
                true => Some(Scanned::Resuming { is_reset: true }),
                false => moved(reset.offset, true),
            });
        }
        if claim.arrival == Arrival::Continued && (bounds.start..=bounds.end).contains(&self.offset) {
            return Ok(None);
        }
        if let Some(next) = state.redirection(group, &self.topic, queue, (self.offset, claim.held), claim.now)? {
            let is_forced = self.offset > bounds.start
                && (next < bounds.end || !matches!(claim.held, Held::Led | Held::Browsed | Held::Pulled));
            return Ok(moved(next, is_forced));
        }
        let is_news = (claim.may_start && committed.is_none())
            || (claim.may_confirm && state.awaits_resumption(group, &self.topic, queue)?);
        Ok(is_news.then_some(Scanned::Resuming { is_reset: false }))
    }

    /// `None` if the hot lane would have to read the disk.
    fn run(&self, reader: &Reader, lane: Lane) -> Result<Option<Scanned>, Error> {
        let bounds = reader.state.bounds(self.queue())?;
        let pulled = |status, next, messages, charge| {
            Some(Scanned::Pulled(Pulled { status, messages, next, bounds: bounds.clone(), charge }))
        };
        let mut charge = self.share.take(0);
        if let Some(instead) = self.admit(&reader.state, &bounds)? {
            return Ok(Some(instead));
        }

        let end = bounds.end.min(QueueOffset(self.offset.0 + SKIPPED_MAX));
        let messages_max = self.pull.messages_max.min(self.allowance.messages).clamp(1, MESSAGES_MAX);
        let room = self.share.room();
        let len_max = self.pull.len_max.min(self.allowance.len).min(LEN_MAX).min(room);
        let (mut next, mut messages, mut len, mut read_len) = (self.offset, Vec::new(), 0, 0);
        'pages: while next < end {
            for slot in reader.state.slots(self.queue(), next..end)? {
                let (placement, slot_len) = (slot.placement, slot.placement.location.len as usize);
                if self.filter.may_match(slot.tag) {
                    if read_len == 0 && lane == Lane::Hot && !reader.is_cached(placement.location) {
                        return Ok(None);
                    }
                    if read_len >= SKIPPED_LEN_MAX || (!messages.is_empty() && len + slot_len > len_max) {
                        break 'pages;
                    }
                    if slot_len > room {
                        return Ok(if next == self.offset {
                            Some(Scanned::NoRoom)
                        } else {
                            pulled(PullStatus::Skipped, next, messages, charge)
                        });
                    }
                    read_len += slot_len;
                    let message = match reader.message(placement.location) {
                        Ok(message) => message,
                        Err(cause) if next == self.offset => return Err(cause),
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
        let status = match (messages.is_empty(), next == self.offset) {
            (false, _) => PullStatus::Found,
            (true, false) => PullStatus::Skipped,
            (true, true) => PullStatus::AtEnd,
        };
        Ok(pulled(status, next, messages, charge))
    }
}
