//! Half messages, from their send to the first decision about them, which stands.
//!
//! An open half has exactly one scheduled check. A commit or an abandonment turns the half into a timer, and a release
//! does the rest.

use std::collections::BTreeMap;

use ferrymq_model::{Position, Timestamp};
use prost::Message;

use crate::apply::Apply;
use crate::keys::{Key, Table};
use crate::messages::pending::PendingKind;
use crate::outcome::Applied;
use crate::pb::timer_record::{Cause, Schedule};
use crate::{Done, Due, Effect, Error, Refusal, State, TopicId, pb};

pub(crate) fn half_key(position: Position) -> Key {
    Table::Halves.key().u64(position.0)
}

fn decided_key(position: Position) -> Key {
    Table::Decided.key().u64(position.0)
}

fn check_key(position: Position, half: &pb::HalfRecord) -> Key {
    Due { time: Timestamp(half.check_millis), position }.key(Table::Checks)
}

impl Apply<'_> {
    pub fn open_half(
        &mut self,
        position: Position,
        message: pb::Pending,
        command: &pb::append::Half,
        delay: Option<pb::Delay>,
    ) {
        let half = pb::HalfRecord {
            message: Some(message),
            producer_group: command.producer_group.clone(),
            stored_millis: self.now.0,
            delay,
            check_millis: self.now.plus_millis(command.first_check_millis).0,
            ..Default::default()
        };
        self.store.insert(half_key(position), &half);
        self.count_in(PendingKind::Half, &message);
        self.schedule_check(position, &half);
    }

    pub fn resolve(&mut self, command: &pb::Resolve) -> Applied {
        let position = Position(command.position);
        let half = self.state.half(position)?.ok_or(Refusal::NoSuchHalf(position))?;
        if half.producer_group != command.producer_group {
            return Err(Refusal::OtherProducerGroup(position).into());
        }
        self.close_half(position, &half, command.commit.then_some(Cause::Committed))?;
        Ok(Done::Nothing)
    }

    /// Has a producer asked about each half that is due. A half that was asked about too often, or is too old and has
    /// no producer, is abandoned.
    pub fn check(&mut self, command: &pb::Check) -> Applied {
        let mut producers = BTreeMap::new();
        for position in command.positions.iter().copied().map(Position) {
            let Some(mut half) = self.state.half(position)?.filter(|half| half.check_millis <= self.now.0) else {
                continue;
            };
            let is_too_old = Timestamp(half.stored_millis).plus_millis(command.age_max_millis) <= self.now;
            let turn = position.index() + u64::from(position.ordinal()) + u64::from(half.attempts);
            let open = producers.entry(half.producer_group.clone());
            let open: &Vec<_> = open.or_insert_with_key(|group| self.state.roster().open_producers(group));
            // Each attempt goes to the next producer of the group.
            let producer = turn.checked_rem(open.len() as u64).map(|at| open[at as usize]);
            let topic = TopicId(half.message.unwrap_or_default().topic);
            if self.state.catalog().topic_by_id(topic).is_none() {
                self.close_half(position, &half, None)?;
            } else if half.checks >= command.checks_max || (is_too_old && producer.is_none()) {
                self.close_half(position, &half, Some(Cause::Abandoned))?;
            } else if let Some(connection) = producer {
                half.attempts = half.attempts.wrapping_add(1);
                self.postpone_check(position, half, command.retry_millis);
                self.effects.push(Effect::Check { connection, half: position });
            } else {
                self.postpone_check(position, half, command.interval_millis);
            }
        }
        Ok(Done::Nothing)
    }

    pub fn checked(&mut self, command: &pb::Checked) -> Applied {
        for position in command.positions.iter().copied().map(Position) {
            if let Some(mut half) = self.state.half(position)? {
                half.checks = half.checks.saturating_add(1);
                self.postpone_check(position, half, command.interval_millis);
            }
        }
        Ok(Done::Nothing)
    }

    pub fn postpone_check(&mut self, position: Position, mut half: pb::HalfRecord, millis: u64) {
        self.store.delete(check_key(position, &half));
        half.check_millis = self.now.plus_millis(millis).0;
        self.store.put(half_key(position), &half);
        self.schedule_check(position, &half);
    }

    fn schedule_check(&mut self, position: Position, half: &pb::HalfRecord) {
        self.store.insert_bytes(check_key(position, half), Vec::new());
        self.effects.push(Effect::CheckSet(Timestamp(half.check_millis)));
    }

    /// Ends an open half. With a cause its message gets a timer, and without one it is dropped.
    pub fn close_half(&mut self, position: Position, half: &pb::HalfRecord, cause: Option<Cause>) -> Result<(), Error> {
        if let Some(cause) = cause {
            let timer = pb::TimerRecord {
                message: half.message,
                cause: cause.into(),
                checks: half.checks,
                is_absolute: cause == Cause::Committed && self.is_absolute(half.delay),
                schedule: 0,
            };
            let due = self.due_time(half.delay.filter(|_| cause == Cause::Committed));
            let is_awaited = cause == Cause::Committed && due <= self.now;
            self.set_timer(due, position, timer, if is_awaited { Schedule::Commits } else { Schedule::Timers });
            self.store.insert(decided_key(position), &due.0);
        }
        // The half is deleted after its timer is set, so that a reader finds one or the other.
        self.store.delete(half_key(position));
        self.store.delete(check_key(position, half));
        self.count_out(PendingKind::Half, &half.message.unwrap_or_default());
        if cause != Some(Cause::Committed) {
            self.forget_send(position, &half.message.unwrap_or_default())?;
        }
        Ok(())
    }

    /// Records the timer's due time under its position, by which it is found after it has moved.
    pub fn note_due(&self, due: Due) {
        self.store.put(decided_key(due.position), &due.time.0);
    }

    /// Removes the due time that is recorded under the position, once the timer has fired or is given up.
    pub fn forget_decision(&self, position: Position) {
        self.store.delete(decided_key(position));
    }
}

impl State {
    /// Finds an open half. It returns `None` once the transaction is decided.
    pub fn half(&self, position: Position) -> Result<Option<pb::HalfRecord>, Error> {
        self.store.get(&half_key(position))
    }

    /// The open transactions, the oldest first.
    pub fn halves(&self) -> impl Iterator<Item = Result<(Position, pb::HalfRecord), Error>> {
        self.store.records(Table::Halves.key()).map(|item| item.and_then(|(key, half)| Ok((key.position()?, half))))
    }

    /// The oldest open half from `start` on, and when it was stored. RocksDB has to step over decided ones until it
    /// compacts, so `start` should be past them.
    pub fn first_half(&self, start: Position) -> Result<Option<(Position, Timestamp)>, Error> {
        let first = self.store.scan(half_key(start), Table::Halves.key().prefix_end()).next().transpose()?;
        let Some((key, value)) = first else { return Ok(None) };
        Ok(Some((key.position()?, Timestamp(pb::HalfRecord::decode(&value[..])?.stored_millis))))
    }

    /// Whether the half is committed, and its message not yet released.
    pub fn is_committing(&self, half: Position) -> Result<bool, Error> {
        let timer = self.decided(half)?.map(|due| self.timer(due)).transpose()?.flatten();
        Ok(timer.is_some_and(|timer| timer.cause() == Cause::Committed))
    }

    /// The timer of a half that was committed or abandoned, until it fires.
    pub(crate) fn decided(&self, position: Position) -> Result<Option<Due>, Error> {
        Ok(self.store.get(&decided_key(position))?.map(|millis| Due { time: Timestamp(millis), position }))
    }

    /// The next check of each open half, in order. As with [`timers`](Self::timers), `start` should be recent.
    pub fn checks(&self, start: Due) -> impl Iterator<Item = Result<Due, Error>> {
        self.schedule(Table::Checks, start).map(|item| Ok(item?.0))
    }
}
