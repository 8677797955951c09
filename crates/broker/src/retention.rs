//! The leader's duty of retention: carry parked bodies forward, trim the log behind them, and sweep the index.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ops::Range;

use ferrymq_model::Message;
use ferrymq_state::pb::command::Kind;
use ferrymq_state::{Done, Missed, ParkedBody, Sweeper, pb};
use tokio::time::sleep;

use crate::leases::SUBSCRIBER_IDLE_MAX;
use crate::options::millis;
use crate::reader::{Lane, Reader};
use crate::{Broker, Error};

/// Of one command. Only one is in flight, so an ordinary send waits for at most this much work.
const STEPS_MAX: u32 = 16_384;
const CARRY_BODIES_MAX: usize = 1024;
const CARRY_LEN: u64 = 1 << 20;
/// More than what the log adds to a parked body.
const BODY_OVERHEAD: u64 = 64;
/// Entries without a new message are worth a trim once there are this many, beyond those that carrying takes.
const QUIET_ENTRIES_MIN: u64 = 1024;
const NEWS_ENTRIES_MAX: usize = 1024;
const SWEEPS_MAX: usize = 64;

impl Broker {
    pub(crate) async fn keep_retention(&self) -> Infallible {
        let (mut quiet_end, mut sweeper) = (0, Sweeper::default());
        loop {
            sleep(self.options.retention_interval).await;
            let expired = async { self.expire(self.next_floor(&mut quiet_end).await?).await };
            if let Err(cause) = expired.await.and(self.sweep_index(&mut sweeper).await) {
                tracing::warn!(%cause, "retention has failed, and will be tried again");
            }
        }
    }

    /// The present floor, unless raising it does some good. Trims and carried copies grow old too, and must not keep
    /// an idle group writing. The entries before `quiet_end` are known to hold no other messages.
    async fn next_floor(&self, quiet_end: &mut u64) -> Result<u64, Error> {
        let (floor, parked) = (self.state.floor(), self.state.parked());
        let bodies = parked.timers + parked.halves;
        // Retries can exceed their quota. If parked bodies filled the log, it would be rewritten over and over.
        let len_max = self.options.retention_len.map(|len| len.max(2 * (parked.len + bodies * BODY_OVERHEAD)));
        let since = self.now().0.saturating_sub(millis(self.options.retention_age));
        let target = self.retention_floor(since, len_max).await?;
        if target <= floor {
            return Ok(floor);
        }
        let carries = bodies / CARRY_BODIES_MAX as u64 + parked.len / CARRY_LEN;
        if target - floor >= QUIET_ENTRIES_MIN + 4 * carries || self.retention_floor(0, len_max).await? > floor {
            return Ok(target);
        }
        let mut entries = floor.max(*quiet_end)..target;
        let has_news;
        (has_news, *quiet_end) = self
            .reader
            .run(Lane::Duty, move |reader| Ok((reader.state.has_news(&mut entries, NEWS_ENTRIES_MAX)?, entries.start)))
            .await?;
        Ok(if has_news { target } else { floor })
    }

    async fn retention_floor(&self, since_millis: u64, len_max: Option<u64>) -> Result<u64, Error> {
        let by_size = self.replica.first_within(len_max.unwrap_or(u64::MAX)).await;
        let by_age = self.replica.first_young(move |_, stamp| stamp < since_millis).await;
        Ok(by_age.max(by_size.map_err(|cause| Error::Storage(cause.to_string()))?))
    }

    /// In steps, so that the old bodies can go while later ones are still being copied.
    async fn expire(&self, target: u64) -> Result<(), Error> {
        let (mut next, mut reachable, mut losses) = (self.state.floor(), target, Losses::default());
        while next < target {
            let (bodies, end) = self.parked_bodies(next..target).await?;
            // A body that cannot be read holds the floor until it is repaired, but no other body.
            reachable = self.carry(bodies).await?.map_or(reachable, |unreadable| reachable.min(unreadable));
            self.trim(end.min(reachable), &mut losses).await?;
            next = end;
        }
        Ok(())
    }

    async fn parked_bodies(&self, entries: Range<u64>) -> Result<(Vec<ParkedBody>, u64), Error> {
        if self.state.parked() == pb::Tally::default() {
            return Ok((Vec::new(), entries.end));
        }
        self.reader.run(Lane::Duty, |reader| Ok(reader.state.parked_bodies(entries, STEPS_MAX)?)).await
    }

    /// Returns the first entry with a body that could not be read.
    async fn carry(&self, bodies: Vec<ParkedBody>) -> Result<Option<u64>, Error> {
        let (mut rest, mut unreadable) = (bodies.into_iter(), None);
        while rest.len() > 0 {
            let copies;
            (copies, rest) = self.reader.run(Lane::Duty, |reader| Ok((Copies::read(reader, &mut rest), rest))).await?;
            unreadable = unreadable.or(copies.unreadable);
            if !copies.messages.is_empty() {
                self.propose_with(Kind::Carry(copies.command), &copies.messages).await?;
            }
        }
        Ok(unreadable)
    }

    async fn trim(&self, target: u64, losses: &mut Losses) -> Result<(), Error> {
        let mut floor = self.state.floor();
        while floor < target {
            let done = self.propose(Kind::Trim(pb::Trim { floor: target, steps_max: STEPS_MAX })).await?;
            let Done::Trimmed(missed) = done else { unreachable!("a trim ended in {done:?}") };
            for Missed { consumer_group, topic, count } in missed {
                *losses.0.entry((consumer_group, topic)).or_default() += count;
            }
            if std::mem::replace(&mut floor, self.state.floor()) == floor {
                break;
            }
        }
        Ok(())
    }

    async fn sweep_index(&self, sweeper: &mut Sweeper) -> Result<(), Error> {
        for _ in 0..SWEEPS_MAX {
            let (mut moved, now, idle_max) = (sweeper.clone(), self.now(), millis(SUBSCRIBER_IDLE_MAX));
            let look = move |reader: &Reader| Ok((moved.look(&reader.state, now, idle_max)?, moved));
            let command;
            (command, *sweeper) = self.reader.run(Lane::Duty, look).await?;
            let Some(command) = command else { break };
            self.propose(Kind::Sweep(command)).await?;
        }
        Ok(())
    }
}

#[derive(Default)]
struct Copies {
    command: pb::Carry,
    messages: Vec<Message>,
    unreadable: Option<u64>,
}

impl Copies {
    /// Takes as many as fit in one command.
    fn read(reader: &Reader, bodies: impl Iterator<Item = ParkedBody>) -> Self {
        let (mut copies, mut len) = (Self::default(), 0);
        for body in bodies.take(CARRY_BODIES_MAX) {
            match reader.message(body.location) {
                Ok(message) => {
                    len += message.stored_len() as u64;
                    copies.command.bodies.push(body.carry(message.stored_len() as u32));
                    copies.messages.push(message);
                }
                Err(_) => copies.unreadable = copies.unreadable.or(Some(body.location.index)),
            }
            if len >= CARRY_LEN {
                break;
            }
        }
        copies
    }
}

/// Warns once of each consumer group and topic, however many trims a round takes and however it ends.
#[derive(Default)]
struct Losses(BTreeMap<(String, String), u64>);

impl Drop for Losses {
    fn drop(&mut self) {
        for ((consumer_group, topic), count) in &self.0 {
            tracing::warn!(consumer_group, topic, count, "messages have expired before they were consumed");
        }
    }
}
