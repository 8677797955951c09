//! Releases the pending messages that are due: timers, retries and committed halves.
//!
//! The leader appends a copy of each, so a queue only ever points forward in the log. Apply takes a copy only while its
//! timer is still pending, so no message is released twice.

use std::convert::Infallible;

use ferrymq_model::{Message, Timestamp, property};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::pb::timer_record::{Cause, Schedule};
use ferrymq_state::{Catalog, Due, Timer, TopicId, pb};

use crate::attached::describe;
use crate::schedule::{Alarm, Round};
use crate::{Error, Log, Reader, Result, delay};

/// The most timers that one command releases. Each schedule has one command in flight at a time, so this bounds how
/// long an ordinary send waits.
const RELEASE_TIMERS_MAX: usize = 1024;
const RELEASE_LEN: usize = 1 << 20;
/// The most timers of other schedules that one round passes over.
const PASSED_MAX: usize = 16_384;
/// The part of `sys_flag` that tells a transaction's stage.
const STAGE_MASK: i32 = 0xC;
const STAGE_COMMITTED: i32 = 0x8;

pub(crate) async fn release_timers(log: &Log, alarms: &[Alarm; 3]) -> Infallible {
    let follow = |schedule: Schedule| {
        alarms[schedule as usize].follow(log, move |reader, start, now| gather(reader, schedule, start, now))
    };
    tokio::select! {
        never = follow(Schedule::Timers) => never,
        never = follow(Schedule::Commits) => never,
        never = follow(Schedule::Retries) => never,
    }
}

fn gather(reader: &Reader, schedule: Schedule, start: Due, now: Timestamp) -> Result<Round> {
    let (mut round, mut timers, mut len, mut passed) = (Round::default(), Vec::new(), 0, 0);
    for timer in reader.state.timers_for(schedule, start) {
        let timer = timer?;
        if timer.due.time > now || passed == PASSED_MAX {
            round.head.get_or_insert(timer.due);
            break;
        }
        if timer.schedule != schedule {
            passed += 1;
            continue;
        }
        // A message that cannot be read stays pending, and holds up no other.
        let copy = match copy(reader, &timer) {
            Ok(copy) => copy,
            Err(Error::Overtaken) => return Err(Error::Overtaken),
            Err(_) => {
                round.has_skipped = true;
                continue;
            }
        };
        round.head.get_or_insert(timer.due);
        let message = copy.as_ref().map(describe);
        len += message.as_ref().map_or(0, |message| message.len as usize);
        timers.push(pb::release::Timer { due_millis: timer.due.time.0, position: timer.due.position.0, message });
        round.attached.extend(copy);
        if timers.len() == RELEASE_TIMERS_MAX || len >= RELEASE_LEN {
            break;
        }
    }
    round.command = (!timers.is_empty()).then_some(Kind::Release(pb::Release { timers }));
    Ok(round)
}

/// Returns the copy to append, or `None` if the timer is only to be removed.
fn copy(reader: &Reader, timer: &Timer) -> Result<Option<Message>> {
    if reader.state.destination(timer.cause, &timer.message).is_none() {
        return Ok(None);
    }
    let mut message = reader.message(timer.message.location.unwrap_or_default())?;
    mark_decided(&mut message, timer, &reader.state.catalog());
    // An abandoned half has not waited for its time.
    if timer.cause != Cause::Abandoned {
        delay::mark_fired(&mut message, timer.due.time);
    }
    Ok(Some(message))
}

/// Turns the copy of a half into what consumers get, or into what an operator finds.
fn mark_decided(message: &mut Message, timer: &Timer, catalog: &Catalog) {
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
