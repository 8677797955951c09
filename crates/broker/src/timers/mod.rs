//! The leader appends a copy of each parked message that is due. A queue so only ever points forward in the log.

mod cancel;

use std::convert::Infallible;

use ferrymq_access::{Caller, Resource};
use ferrymq_model::access::Actions;
use ferrymq_model::{Message, Timestamp, digest};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::pb::timer_record::{Cause, Schedule};
use ferrymq_state::{Due, Timer, pb};
use futures::TryFutureExt;

pub(crate) use self::cancel::Cancel;
use crate::duty::Round;
use crate::reader::Reader;
use crate::send::describe;
use crate::{Broker, Error, Recall, delay, transactions};

/// The most that one command releases. Each schedule has one in flight at a time, which is its share, and bounds how
/// long an ordinary send waits.
const RELEASE_TIMERS_MAX: usize = 1024;
const RELEASE_LEN: usize = 1 << 20;
/// How many timers of other schedules one look passes over.
const PASSED_MAX: usize = 16_384;

impl Broker {
    pub fn recall(
        &self,
        caller: &Caller,
        recall: Recall,
    ) -> Result<impl Future<Output = Result<(), Error>> + Send + use<>, Error> {
        // Apply finds no timer unless the position is in that topic.
        self.guard().check_named(caller, Actions::PUBLISH, Resource::Topic(&recall.topic))?;
        let Recall { topic, due, position, id } = recall;
        let command = pb::Recall { topic, due_millis: due.0, position: position.0, id: digest::short(&id) };
        Ok(self.propose(Kind::Recall(command)).map_ok(drop))
    }

    pub(crate) async fn release_timers(&self) -> Infallible {
        let follow = |schedule: Schedule| {
            let alarm = &self.signals.timers[schedule as usize];
            self.follow_schedule(alarm, move |reader, start, now| gather(reader, schedule, start, now))
        };
        tokio::select! {
            never = follow(Schedule::Timers) => never,
            never = follow(Schedule::Commits) => never,
            never = follow(Schedule::Retries) => never,
        }
    }
}

fn gather(reader: &Reader, schedule: Schedule, start: Due, now: Timestamp) -> Result<Round, Error> {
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

/// `None` if the timer is only to be removed.
fn copy(reader: &Reader, timer: &Timer) -> Result<Option<Message>, Error> {
    if reader.state.destination(timer.cause, &timer.message).is_none() {
        return Ok(None);
    }
    let mut message = reader.message(timer.message.location.unwrap_or_default())?;
    transactions::mark_decided(&mut message, timer, &reader.state.catalog());
    // An abandoned half has not waited for its time.
    if timer.cause != Cause::Abandoned {
        delay::mark_fired(&mut message, timer.due.time);
    }
    Ok(Some(message))
}
