//! Messages that become visible later: delayed ones, and halves that have been committed or abandoned.
//!
//! All are in one table, in order of time. Commits and retries are listed by schedule as well, so that the leader finds
//! them however many other timers are due.

use std::collections::{BTreeMap, BTreeSet};

use ferrymq_model::{Position, Timestamp, names};
use prost::Message;

use crate::apply::{Apply, Located};
use crate::keys::{Key, Table};
use crate::messages::pending::PendingKind;
use crate::outcome::Applied;
use crate::pb::timer_record::{Cause, Schedule};
use crate::{Done, Effect, Error, Queue, Refusal, State, TopicId, pb};

/// A timer's or a check's key, by which a schedule is ordered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Due {
    pub time: Timestamp,
    pub position: Position,
}

impl Due {
    pub(crate) fn key(self, schedule: Table) -> Key {
        schedule.key().u64(self.time.0).u64(self.position.0)
    }

    /// The timer's key in its schedule's list. The first schedule has no list of its own.
    fn listed_key(self, schedule: Schedule) -> Option<Key> {
        let list = (schedule != Schedule::Timers).then(|| Table::Schedules.key().u64(schedule as u64));
        list.map(|list| list.u64(self.time.0).u64(self.position.0))
    }

    /// Reads a key whose parts from `part` on are the time and the position.
    pub(crate) fn of_key(key: &Key, part: usize) -> Result<Self, Error> {
        let parts = key.u64_at(part).zip(key.u64_at(part + 1));
        let (time, position) = parts.ok_or(Error::Damaged("a due time is cut short"))?;
        Ok(Self { time: Timestamp(time), position: Position(position) })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timer {
    pub due: Due,
    pub cause: Cause,
    pub message: pb::Pending,
    /// The number of checks that an abandoned half has had.
    pub checks: u32,
    pub schedule: Schedule,
}

impl Timer {
    fn new(due: Due, record: pb::TimerRecord) -> Self {
        let (cause, schedule, message) = (record.cause(), record.schedule(), record.message.unwrap_or_default());
        Self { due, cause, message, checks: record.checks, schedule }
    }
}

impl Apply<'_> {
    pub fn due_time(&self, delay: Option<pb::Delay>) -> Timestamp {
        delay.map_or(self.now, |delay| self.now.plus_millis(delay.after_millis).max(Timestamp(delay.until_millis)))
    }

    /// Sets a timer. `time` must not be in the past, and the message must have no other timer.
    pub fn set_timer(&mut self, time: Timestamp, position: Position, timer: pb::TimerRecord, schedule: Schedule) {
        let (due, schedule) = (Due { time, position }, if self.goes_in_steps() { schedule } else { Schedule::Timers });
        self.store.insert(due.key(Table::Timers), &pb::TimerRecord { schedule: schedule.into(), ..timer });
        if let Some(key) = due.listed_key(schedule) {
            self.store.insert_bytes(key, Vec::new());
        }
        self.count_in(PendingKind::Timer, &timer.message.unwrap_or_default());
        self.effects.push(Effect::TimerSet(schedule, time));
    }

    /// Appends the attached copy of each timer that is due and still set. A release that is repeated appends nothing.
    pub fn release(&mut self, command: &pb::Release) -> Applied {
        let due_of =
            |timer: &pb::release::Timer| Due { time: Timestamp(timer.due_millis), position: Position(timer.position) };
        let mut pending = self.stored_timers(command.timers.iter().map(due_of).collect())?;
        for timer in &command.timers {
            let (due, copy) = (due_of(timer), timer.message.as_ref().map(|it| self.locate(it)).transpose()?);
            let key = due.key(Table::Timers);
            if let Some(record) = pending.get(&key).filter(|_| due.time <= self.now)
                && self.fire(record, copy.as_ref())?
            {
                if matches!(record.cause(), Cause::Committed | Cause::Abandoned) || self.state.last_rewind().is_some() {
                    self.forget_decision(due.position);
                }
                due.listed_key(record.schedule()).into_iter().for_each(|listed| self.store.delete(listed));
                pending.remove(&key);
                self.store.delete(key);
            }
        }
        Ok(Done::Nothing)
    }

    /// Reads those of the timers that are still set. They are mostly neighbours, so one walk costs far less than a
    /// lookup for each.
    fn stored_timers(&self, dues: BTreeSet<Due>) -> Result<BTreeMap<Key, pb::TimerRecord>, Error> {
        let (mut pending, mut wanted) = (BTreeMap::new(), dues.iter().map(|due| due.key(Table::Timers)).peekable());
        let Some(last) = dues.last() else { return Ok(pending) };
        let mut stored = self.store.scan(Table::Timers.key(), last.key(Table::Timers).successor());
        while let Some(next) = wanted.peek() {
            stored.skip_to(next.clone());
            let Some((key, value)) = stored.next().transpose()? else { break };
            while wanted.next_if(|next| *next < key).is_some() {}
            if wanted.next_if_eq(&key).is_some() {
                pending.insert(key, pb::TimerRecord::decode(&value[..])?);
            }
        }
        Ok(pending)
    }

    /// Publishes the copy if the message is still to be delivered. It returns false, so that the timer stays, if a
    /// needed copy is missing.
    fn fire(&mut self, timer: &pb::TimerRecord, copy: Option<&Located<'_>>) -> Result<bool, Error> {
        let message = timer.message.unwrap_or_default();
        if let Some(queue) = self.state.destination(timer.cause(), &message) {
            let Some(copy) = copy else { return Ok(false) };
            let queue = match timer.cause() {
                Cause::Abandoned => self.ensure_topic(names::ABANDONED_TOPIC, 1)?.queue(0),
                _ => queue,
            };
            self.publish(queue, copy)?;
            self.count_out(PendingKind::Timer, &message);
        }
        Ok(true)
    }

    /// Cancels a delayed message. Its timer stays until it is due, so that a repeated recall succeeds too.
    pub fn recall(&mut self, command: &pb::Recall) -> Applied {
        let topic = self.state.catalog().topic(&command.topic)?;
        let due = self
            .state
            .present_due(Due { time: Timestamp(command.due_millis), position: Position(command.position) })?;
        if due.time <= self.now {
            return Err(Refusal::AlreadyDue { due: due.time, now: self.now }.into());
        }
        let timer = self.state.timer(due)?.ok_or(Refusal::NoSuchTimer)?;
        timer.message.filter(|it| (it.topic, it.id) == (topic.id.0, command.id)).ok_or(Refusal::NoSuchTimer)?;
        match timer.cause() {
            Cause::Delayed => self.withdraw_timer(due, timer)?,
            Cause::Recalled => {}
            Cause::Committed | Cause::Abandoned => return Err(Refusal::NoSuchTimer.into()),
        }
        Ok(Done::Nothing)
    }

    /// Marks the timer as recalled, so that its message is never delivered.
    pub fn withdraw_timer(&mut self, due: Due, mut timer: pb::TimerRecord) -> Result<(), Error> {
        let message = timer.message.unwrap_or_default();
        self.forget_send(due.position, &message)?;
        self.count_out(PendingKind::Timer, &message);
        timer.set_cause(Cause::Recalled);
        self.store.put(due.key(Table::Timers), &timer);
        Ok(())
    }

    pub fn move_timer(&mut self, old: Due, timer: pb::TimerRecord, time: Timestamp) {
        let new = Due { time, ..old };
        self.store.put(new.key(Table::Timers), &timer);
        self.note_due(new);
        self.store.delete(old.key(Table::Timers));
        if let Some((old, new)) = old.listed_key(timer.schedule()).zip(new.listed_key(timer.schedule())) {
            self.store.delete(old);
            self.store.insert_bytes(new, Vec::new());
        }
        self.effects.push(Effect::TimerSet(timer.schedule(), time));
    }
}

impl State {
    /// Lists the timers in order of time. RocksDB has to step over fired timers until it compacts, so `start` should be
    /// past them.
    pub fn timers(&self, start: Due) -> impl Iterator<Item = Result<Timer, Error>> {
        self.schedule(Table::Timers, start).map(|item| {
            let (due, value) = item?;
            Ok(Timer::new(due, pb::TimerRecord::decode(&value[..])?))
        })
    }

    /// Like [`timers`](Self::timers), for one schedule. The first schedule has no list, so for that it returns the
    /// timers of all.
    pub fn timers_for(&self, schedule: Schedule, start: Due) -> Box<dyn Iterator<Item = Result<Timer, Error>> + '_> {
        let Some(first) = start.listed_key(schedule) else { return Box::new(self.timers(start)) };
        let listed = self.store.scan(first, Table::Schedules.key().u64(schedule as u64).prefix_end());
        let timers = listed.map(|item| {
            let due = Due::of_key(&item?.0, 1)?;
            Ok(self.timer(due)?.map(|record| Timer::new(due, record)))
        });
        Box::new(timers.filter_map(Result::transpose))
    }

    pub(crate) fn timer(&self, due: Due) -> Result<Option<pb::TimerRecord>, Error> {
        self.store.get(&due.key(Table::Timers))
    }

    /// The queue that a pending message goes to, or `None` if it was recalled or its topic is gone.
    pub fn destination(&self, cause: Cause, message: &pb::Pending) -> Option<Queue> {
        let topic = self.catalog().topic_by_id(TopicId(message.topic))?.1;
        // Nobody reads a queue that the topic has lost meanwhile.
        let queue = message.queue % topic.queues().max(1);
        (cause != Cause::Recalled).then(|| topic.queue(queue))
    }

    pub(crate) fn schedule(&self, table: Table, start: Due) -> impl Iterator<Item = Result<(Due, Vec<u8>), Error>> {
        self.store.scan(start.key(table), table.key().prefix_end()).map(|item| {
            let (key, value) = item?;
            Ok((Due::of_key(&key, 0)?, value))
        })
    }
}
