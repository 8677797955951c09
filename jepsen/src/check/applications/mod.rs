//! Judges applications by what their handlers saw, beside what was acknowledged and what the operator did.

mod ledger;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use self::ledger::{Ledger, Message};
use super::{Anomaly, Findings, Kind};
use crate::application::Application;
use crate::history::{Micros, Op, QueueLag, SECOND};

/// A handler's time comes from the wall clock and is rounded up, so it can seem later than a lag that followed it.
const CLOCK_SLACK: Micros = SECOND / 10;
/// The least that each application must have done. A healthy run has hundreds of messages, and tens of lag figures.
const HANDLED_MIN: usize = 20;
const LAGS_MIN: usize = 3;

/// `ops` are in the order of their starts. What is still owed at their end counts as never delivered.
pub fn applications(ops: &[Op]) -> Vec<Anomaly> {
    let mut found = Findings::default();
    for application in Application::all() {
        let ledger = Ledger::of(application, ops, &mut found);
        check_end(&ledger, &mut found);
        check_order(&ledger, &mut found);
        ledger.lags.iter().for_each(|(op, queues)| check_lag(&ledger, op, queues, &mut found));
    }
    found.0
}

/// How many of the anomalies could still go away if the applications went on.
pub fn outstanding(ops: &[Op]) -> usize {
    let mut found = Findings::default();
    Application::all().for_each(|it| check_end(&Ledger::of(it, ops, &mut Findings::default()), &mut found));
    found.0.len()
}

/// An application that has had next to nothing proves nothing.
pub(super) fn effort(ops: &[Op]) -> Vec<Anomaly> {
    let too_little = |application| {
        let ledger = Ledger::of(application, ops, &mut Findings::default());
        let (handled, lags) = (ledger.messages().filter(|it| !it.calls.is_empty()).count(), ledger.lags.len());
        let summary = format!("{application} got {handled} messages, and its lag was read {lags} times");
        (handled < HANDLED_MIN || lags < LAGS_MIN).then(|| Anomaly::new(Kind::TooFewOperations, summary))
    };
    Application::all().filter_map(too_little).collect()
}

fn check_end(ledger: &Ledger<'_>, found: &mut Findings) {
    if check_arrivals(ledger, found) {
        check_lag_at_rest(ledger, found);
    }
}

/// Returns whether the application has had all that it is owed.
fn check_arrivals(ledger: &Ledger<'_>, found: &mut Findings) -> bool {
    let (application, count_before) = (ledger.application, found.0.len());
    for (queue, messages) in &ledger.queues {
        for (index, message) in messages.iter().enumerate() {
            let rewind = ledger.last_rewind(message);
            let since = rewind.map_or(0, |seek| seek.start);
            if !ledger.is_owed(message, since) {
                continue;
            }
            let failure = message.calls.last().filter(|call| call.op.start >= since).map(|call| call.op);
            let later = messages[index + 1..].iter().find_map(|later| later.first_call_since(since));
            let (kind, what) = match (failure, later) {
                (Some(_), _) => (Kind::Missed, format!("was failed by {application}, and did not come back")),
                (_, Some(_)) => (Kind::Missed, format!("never reached {application}, and no cause is recorded")),
                _ => (Kind::ConsumerStopped, format!("and all after it in {queue} never reached {application}")),
            };
            let again = if rewind.is_some() { " after a seek back" } else { "" };
            let evidence = Vec::from_iter([Some(message.send), rewind, failure.or(later)].into_iter().flatten());
            found.about(message.id, kind, what + again, &evidence);
        }
    }
    found.0.len() == count_before
}

/// Messages may come again, so only first calls count. Order holds within a key in one queue.
fn check_order(ledger: &Ledger<'_>, found: &mut Findings) {
    for messages in ledger.queues.values() {
        // This holds, for each key, the earlier message whose first call came last.
        let mut latest = BTreeMap::<u32, &Message<'_>>::new();
        for message in messages.iter().filter(|it| !ledger.is_excused(it, 0, Micros::MAX)) {
            let (Some(key), Some(call)) = (message.key, message.calls.first()) else { continue };
            match latest.get(&key) {
                Some(earlier) if earlier.calls[0].index > call.index => {
                    let what = format!("reached {} before message {} of its key", ledger.application, earlier.id);
                    let evidence = [earlier.send, message.send, call.op, earlier.calls[0].op];
                    found.about(message.id, Kind::OutOfOrder, what, &evidence);
                }
                _ => drop(latest.insert(key, message)),
            }
        }
    }
}

/// Lag counts at least what was acknowledged before the question, and had not reached a handler by the answer. This
/// also catches an offset that passes a message which a later re-creation or restore excuses.
fn check_lag(ledger: &Ledger<'_>, op: &Op, lags: &[QueueLag], found: &mut Findings) {
    for (queue, messages) in &ledger.queues {
        let is_waiting = |message: &&Message<'_>| {
            message.send.end < op.start
                && message.calls.first().is_none_or(|call| call.op.start > op.end + CLOCK_SLACK)
                && !ledger.is_excused(message, 0, op.end)
        };
        let waiting = Vec::from_iter(messages.iter().filter(is_waiting));
        let lag = lags.iter().find(|it| it.queue == *queue).map_or(0, |it| it.lag);
        if lag < waiting.len() as u64 {
            let (application, count) = (ledger.application, waiting.len());
            let summary = format!("the lag of {application} in {queue} was {lag}, while {count} messages waited");
            found.add(Kind::LagTooLow, summary, &[waiting[0].send, op]);
        }
    }
}

/// Messages that a filter rejects count as lag until they are passed. So lag must come to zero only in a queue whose
/// last message the application has handled.
fn check_lag_at_rest(ledger: &Ledger<'_>, found: &mut Findings) {
    let Some(&(op, lags)) = ledger.lags.last() else { return };
    for QueueLag { queue, end, lag, .. } in lags.iter().filter(|it| it.lag > 0) {
        let last = ledger.queues.get(queue).and_then(|messages| messages.last());
        if let Some(last) = last.filter(|it| it.offset + 1 == *end && !ledger.is_excused(it, 0, Micros::MAX)) {
            let summary = format!("the lag of {} in {queue} stays at {lag}, with all handled", ledger.application);
            found.add(Kind::LagTooHigh, summary, &[last.send, op]);
        }
    }
}
