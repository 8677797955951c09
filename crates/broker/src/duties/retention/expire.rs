//! Raises the log's floor: copies forward the messages that must stay, and trims the log behind them.
//!
//! The floor never passes a body that must stay and has not been copied, unless `recover` has declared it lost.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::Range;
use std::time::Duration;

use ferrymq_model::{Message, Timestamp, names};
use ferrymq_proto::raft::report::HeldFloor;
use ferrymq_raft::Room;
use ferrymq_state::pb::command::Kind;
use ferrymq_state::{Demand, Done, KEEPING_LEVEL, Missed, PendingBody, Wanted, pb};
use tokio::time::sleep;

use super::Retention;
use crate::attached::describe;
use crate::{Error, Lane, Reader, Result};

/// The most index records that one Trim command or one scan goes through. Only one runs at a time, so this bounds how
/// long a send waits behind it.
pub(super) const STEPS_MAX: u32 = 8192;
const COPIES_MAX: usize = 512;
const COPIES_LEN: u64 = 1 << 20;
/// On a full disk, copies wait this long after each quarter of a segment, for the files behind them to go.
const FREEING_PAUSE: Duration = Duration::from_millis(500);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// The messages that outlive a trim.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Spared {
    Pending,
    /// The pending messages, and those that a consumer has yet to consume.
    Wanted,
}

/// Returns how many commands it takes to carry all pending messages forward.
pub(super) fn carries_of(pending: pb::Tally) -> u64 {
    (pending.timers + pending.halves) / COPIES_MAX as u64 + pending.len / COPIES_LEN
}

/// What must be copied before the entries up to `end` can go.
#[derive(Default)]
struct Stretch {
    end: u64,
    pending: Vec<PendingBody>,
    wanted: Vec<Wanted>,
    live_len: u64,
}

impl Retention {
    /// Raises the floor to `target`, and returns what has held it if it has not got there. It goes in steps, so that
    /// the old bodies can go while later ones are still being copied.
    pub(super) async fn expire(&self, target: u64, spared: Spared, losses: &mut Losses) -> Result<Option<HeldFloor>> {
        let mut next = self.log.state.floor();
        // A new leader may have yet to apply a seek that has gone back.
        if next < target && spared == Spared::Wanted {
            self.log.barrier().await?;
        }
        while next < target {
            let Stretch { end, pending, wanted, live_len } = self.stretch(next..target, spared).await?;
            // Below that level it stays where it is.
            let (wanted, stuck) = match self.log.replica.level() >= KEEPING_LEVEL {
                true => (wanted, None),
                false => (Vec::new(), wanted.first().and_then(|it| it.record.location)),
            };
            let unreadable = self.copy(pending).await?.into_iter().chain(self.copy(wanted).await?).min();
            let end = unreadable.into_iter().chain(stuck.map(|it| it.index)).fold(end, u64::min);
            while self.log.state.floor() < end && self.trim(end, Timestamp(0), losses).await? {}
            if self.log.state.floor() < end || stuck.is_some() || unreadable.is_some() {
                return Ok(unreadable.map(held_by_damage));
            }
            if live_len > 0 && self.log.replica.space().room > Room::Ample {
                sleep(FREEING_PAUSE.mul_f64((live_len as f64 / self.stretch_len() as f64).min(4.0))).await;
            }
            next = end;
        }
        Ok(None)
    }

    /// Expires the messages that were copied forward, and were first stored before `since`.
    pub(super) async fn expire_kept(&self, since: Timestamp, losses: &mut Losses) -> Result<()> {
        let first = || self.log.read(Lane::Duty, |reader| Ok(reader.state.first_kept()?));
        while first().await?.is_some_and(|stored| stored < since) && self.trim(0, since, losses).await? {}
        Ok(())
    }

    /// Gives up the pending messages whose entries a recovery has blanked. The leader does this once in each term.
    pub(crate) async fn abandon_lost_bodies(&self) -> Infallible {
        let (mut next, end) = (0, self.log.replica.local().disk().forced_index(0).unwrap_or(0));
        while next.max(self.log.state.floor()) < end {
            let step = async {
                self.log.catch_up().await?;
                let Stretch { end, mut pending, .. } =
                    self.stretch(next.max(self.log.state.floor())..end, Spared::Pending).await?;
                let lost = self.log.read(Lane::Duty, move |reader| {
                    pending.dedup_by_key(|body| body.location.index);
                    Ok(Vec::from_iter(pending.iter().map(|body| body.location.index).filter(|&it| reader.is_blank(it))))
                });
                for index in lost.await? {
                    self.copy(self.stretch(index..index + 1, Spared::Pending).await?.pending).await?;
                }
                Ok::<_, Error>(end)
            };
            match step.await {
                Ok(end) => next = end,
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        }
        std::future::pending().await
    }

    fn stretch_len(&self) -> u64 {
        (self.log.replica.local().usage().segment_len / 4).max(1)
    }

    async fn stretch(&self, entries: Range<u64>, spared: Spared) -> Result<Stretch> {
        let mut stretch = Stretch { end: entries.end, ..Stretch::default() };
        if spared == Spared::Pending && self.log.state.pending() == pb::Tally::default() {
            return Ok(stretch);
        }
        let (reply_topic, len_max) = (names::reply_topic(self.log.cluster()), self.stretch_len());
        let look = move |reader: &Reader| {
            let (demand, mut steps) = ((spared == Spared::Wanted).then(|| Demand::new(&reader.state, &reply_topic)), 0);
            for contents in reader.state.entry_contents(entries, demand) {
                let contents = contents?;
                (stretch.live_len, steps) = (stretch.live_len + contents.live_len(), steps + contents.steps);
                stretch.pending.extend(contents.pending);
                stretch.wanted.extend(contents.wanted);
                if steps >= STEPS_MAX as usize || stretch.live_len >= len_max {
                    stretch.end = contents.index + 1;
                    break;
                }
            }
            Ok(stretch)
        };
        self.log.read(Lane::Duty, look).await
    }

    /// Copies the bodies forward. Returns the first entry with a body that could not be read, and may yet be repaired.
    async fn copy<B: Body>(&self, bodies: Vec<B>) -> Result<Option<u64>> {
        let (mut rest, mut unreadable) = (bodies.into_iter(), None);
        while rest.len() > 0 {
            let copies;
            (copies, rest) = self.log.read(Lane::Duty, |reader| Ok((Copies::read(reader, &mut rest), rest))).await?;
            let Copies { read, messages, lost, unreadable: first } = copies;
            unreadable = unreadable.or(first);
            if !read.is_empty() {
                self.log.propose_with(B::copied(read.into_iter().zip(&messages)), &messages).await?;
            }
            if let Some(first) = lost.first().map(Body::location) {
                let count = lost.len();
                self.log.propose(B::lost(lost)).await?;
                tracing::error!(
                    entry = first.index,
                    count,
                    what = B::WHAT,
                    "the bodies of messages were lost for good"
                );
            }
        }
        Ok(unreadable)
    }

    /// Proposes one Trim command, and returns whether another is worth proposing.
    async fn trim(&self, floor: u64, kept_before: Timestamp, losses: &mut Losses) -> Result<bool> {
        let command = pb::Trim { floor, steps_max: STEPS_MAX, kept_before_millis: kept_before.0 };
        let before = (self.log.state.floor(), self.log.state.expired());
        let done = self.log.propose(Kind::Trim(command)).await?;
        let Done::Trimmed(missed) = done else { unreachable!("a trim ended in {done:?}") };
        for Missed { consumer_group, topic, count } in missed {
            *losses.0.entry((consumer_group, topic)).or_default() += count;
        }
        if before != (self.log.state.floor(), self.log.state.expired()) {
            return Ok(true);
        }
        // A trim does nothing while a seek goes through a topic, and would then be proposed without a pause.
        let is_trim_partial = self.log.read(Lane::Duty, |reader| Ok(reader.state.is_trim_partial()?)).await?;
        Ok(is_trim_partial && self.log.state.oldest_job(None).is_none())
    }
}

fn held_by_damage(index: u64) -> HeldFloor {
    HeldFloor {
        cause: format!("entry {index} holds a message that must stay, and no node has been able to supply its body"),
        fix: "Start every member, so that one can supply it. If it is damaged on all, `ferrymq recover` gives it up."
            .to_owned(),
    }
}

/// A message that has to be copied forward.
trait Body: Sized + Send + 'static {
    const WHAT: &str;
    fn location(&self) -> pb::Location;
    fn copied<'a>(copies: impl Iterator<Item = (Self, &'a Message)>) -> Kind;
    /// Returns the command for bodies whose entries `recover` has blanked.
    fn lost(bodies: Vec<Self>) -> Kind;
}

impl Body for PendingBody {
    const WHAT: &str = "timers or open transactions, which are dropped";

    fn location(&self) -> pb::Location {
        self.location
    }

    fn copied<'a>(copies: impl Iterator<Item = (Self, &'a Message)>) -> Kind {
        Kind::Carry(pb::Carry { bodies: copies.map(|(body, copy)| body.carry(copy.stored_len() as u32)).collect() })
    }

    fn lost(bodies: Vec<Self>) -> Kind {
        Kind::AbandonBodies(pb::AbandonBodies { bodies: bodies.iter().map(|body| body.carry(0)).collect() })
    }
}

impl Body for Wanted {
    const WHAT: &str = "unconsumed messages, which consumers must be moved past";

    fn location(&self) -> pb::Location {
        self.record.location.unwrap_or_default()
    }

    fn copied<'a>(copies: impl Iterator<Item = (Self, &'a Message)>) -> Kind {
        Kind::Keep(pb::Keep { bodies: copies.map(|(body, copy)| body.keep(describe(copy))).collect() })
    }

    /// Each message keeps its offset with an empty copy, since a queue cannot lose one without all those before it.
    fn lost(bodies: Vec<Self>) -> Kind {
        Kind::Keep(pb::Keep { bodies: bodies.into_iter().map(|body| body.keep(pb::Attached::default())).collect() })
    }
}

struct Copies<B> {
    read: Vec<B>,
    messages: Vec<Message>,
    lost: Vec<B>,
    unreadable: Option<u64>,
}

impl<B: Body> Copies<B> {
    /// Reads as many of the bodies as fit in one command.
    fn read(reader: &Reader, bodies: impl Iterator<Item = B>) -> Self {
        let (mut copies, mut len) =
            (Self { read: Vec::new(), messages: Vec::new(), lost: Vec::new(), unreadable: None }, 0);
        for body in bodies.take(COPIES_MAX) {
            let location = body.location();
            match reader.message(location) {
                Ok(message) => {
                    len += message.stored_len() as u64;
                    copies.read.push(body);
                    copies.messages.push(message);
                }
                Err(_) if location.len == 0 || reader.is_blank(location.index) => copies.lost.push(body),
                Err(_) => copies.unreadable = copies.unreadable.or(Some(location.index)),
            }
            if len >= COPIES_LEN {
                break;
            }
        }
        copies
    }
}

/// The numbers of unconsumed messages that have expired. When it is dropped it warns once for each consumer group and
/// topic, however many trims the round has taken and however it has ended.
#[derive(Default)]
pub(super) struct Losses(BTreeMap<(String, String), u64>);

impl Drop for Losses {
    fn drop(&mut self) {
        for ((consumer_group, topic), count) in &self.0 {
            tracing::warn!(consumer_group, topic, count, "messages have expired before they were consumed");
        }
    }
}
