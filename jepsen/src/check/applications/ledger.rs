//! What one application is owed, what it got, and what excuses the rest.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

use crate::application::Application;
use crate::check::{Findings, Kind};
use crate::history::{self, Cause, Event, Micros, Op, QueueLag};
use crate::names::{Id, Queue, Topic};

/// An acknowledged message that the application's filter accepts.
pub(super) struct Message<'a> {
    pub id: Id,
    pub key: Option<u32>,
    pub queue: Queue,
    pub offset: u64,
    pub send: &'a Op,
    pub calls: Vec<Call<'a>>,
}

/// One call of a handler.
pub(super) struct Call<'a> {
    pub op: &'a Op,
    /// Its index in the history, which orders the calls within one millisecond.
    pub index: usize,
    failed: bool,
}

struct Skip<'a> {
    /// It ends when the record was first seen.
    op: &'a Op,
    queue: Queue,
    offsets: Range<u64>,
    cause: &'a Cause,
}

pub(super) struct Ledger<'a> {
    pub application: Application,
    /// The messages of each queue, in the order of their sends.
    pub queues: BTreeMap<Queue, Vec<Message<'a>>>,
    pub lags: Vec<(&'a Op, &'a [QueueLag])>,
    skips: Vec<Skip<'a>>,
    /// Each with the offsets that it has set.
    seeks: Vec<(&'a Op, &'a [(Queue, u64)])>,
    deletions: Vec<&'a Op>,
    restores: Vec<&'a Op>,
}

impl<'a> Message<'a> {
    pub fn first_call_since(&self, time: Micros) -> Option<&'a Op> {
        self.calls.iter().map(|call| call.op).find(|op| op.start >= time)
    }
}

impl<'a> Ledger<'a> {
    /// It also finds the calls that should never have been made.
    pub fn of(application: Application, ops: &'a [Op], found: &mut Findings) -> Self {
        let (queues, lags, skips, seeks, deletions, restores) = Default::default();
        let mut ledger = Self { application, queues, lags, skips, seeks, deletions, restores };
        let (mut sends, mut calls) = (HashMap::new(), BTreeMap::<_, Vec<_>>::new());
        for (index, op) in ops.iter().enumerate() {
            match &op.event {
                Event::Send { id, .. } => drop(sends.insert(*id, op)),
                Event::Handle { application: by, id, failed } if *by == application => {
                    calls.entry(*id).or_default().push(Call { op, index, failed: *failed });
                }
                Event::Lag { application: of, queues } if *of == application => ledger.lags.push((op, queues)),
                Event::Skip { application: of, queue, offsets, cause } if *of == application => {
                    ledger.skips.push(Skip { op, queue: *queue, offsets: offsets.clone(), cause });
                }
                Event::Seek { application: of, moves } if *of == application => ledger.seeks.push((op, moves)),
                Event::DeleteTopic { topic } if *topic == application.topic() => ledger.deletions.push(op),
                Event::Restore {} => ledger.restores.push(op),
                _ => {}
            }
        }
        for (id, calls) in &calls {
            ledger.check_call(id.and_then(|id| Some((id, *sends.get(&id)?))), calls[0].op, found);
        }
        for send in ops.iter().filter(|op| op.is_ok()) {
            if let Event::Send { id, kind, queue: Some(queue), offset: Some(offset), .. } = send.event
                && queue.topic == application.topic()
                && application.wants(id)
            {
                let key = if let history::Kind::Keyed(key) = kind { Some(key) } else { None };
                let calls = calls.remove(&Some(id)).unwrap_or_default();
                ledger.queues.entry(queue).or_default().push(Message { id, key, queue, offset, send, calls });
            }
        }
        ledger
    }

    fn check_call(&self, sent: Option<(Id, &Op)>, call: &Op, found: &mut Findings) {
        let application = self.application;
        let Some((id, send)) = sent else {
            return found.add(Kind::GarbageRead, format!("{application} got a body that nobody sent"), &[call]);
        };
        let is_of_other_topic =
            matches!(send.event, Event::Send { queue: Some(it), .. } if it.topic != application.topic());
        if !send.may_have_happened() {
            found.about(id, Kind::AbortedRead, format_args!("was refused, and reached {application}"), &[send, call]);
        } else if is_of_other_topic || !application.wants(id) {
            let what = format_args!("reached {application}, whose subscription rejects it");
            found.about(id, Kind::Unwanted, what, &[send, call]);
        }
    }

    pub fn messages(&self) -> impl Iterator<Item = &Message<'a>> {
        self.queues.values().flatten()
    }

    /// The last seek that has put the offset at or before a message that was already there. It is owed again from then.
    pub fn last_rewind(&self, message: &Message<'_>) -> Option<&'a Op> {
        let rewinds = |(seek, moves): &&(&Op, &[(Queue, u64)])| {
            message.send.end < seek.start
                && moves.iter().any(|&(queue, offset)| queue == message.queue && offset <= message.offset)
        };
        self.seeks.iter().rfind(rewinds).map(|&(seek, _)| seek)
    }

    /// Whether no handler has accepted it since that time, and nothing excuses that.
    pub fn is_owed(&self, message: &Message<'_>, since: Micros) -> bool {
        let mut calls = message.calls.iter().filter(|call| call.op.start >= since);
        let has_ended = |call: &Call<'_>| !call.failed || self.may_have_lost_retry(call.op);
        !calls.any(has_ended) && !self.is_excused(message, since, Micros::MAX)
    }

    /// A retry is a copy in a queue of its own, at an offset that no client is told.
    fn may_have_lost_retry(&self, failure: &Op) -> bool {
        let expiries = self.skips.iter().filter(|it| it.queue.topic == Topic::Retries && *it.cause == Cause::Retention);
        expiries.map(|skip| skip.op).chain(self.restores.iter().copied()).any(|op| failure.start < op.end)
    }

    /// Whether something that began before `until` has taken the message from the application. A skip counts only if
    /// it was recorded after `since`, and its cause is true.
    pub fn is_excused(&self, message: &Message<'_>, since: Micros, until: Micros) -> bool {
        let Message { send, queue, offset, .. } = message;
        let since = since.max(send.start);
        let may_hit = |op: &Op, since| since < op.end && op.start < until;
        // A backup holds all that was acknowledged before it began.
        let takes_back = |op: &&Op| op.group == queue.group && op.start < send.end && may_hit(op, send.start);
        let explains = |skip: &Skip<'_>| match skip.cause {
            Cause::Seek => self.seeks.iter().any(|(seek, _)| may_hit(seek, since) && seek.start < skip.op.end),
            Cause::Retention => true,
            // Every application has read its topic before the faults begin, so none is new anywhere.
            Cause::Other(_) => false,
        };
        let covers = |skip: &&Skip<'_>| skip.queue == *queue && skip.offsets.contains(offset) && since < skip.op.end;
        self.deletions.iter().any(|op| may_hit(op, send.start))
            || self.restores.iter().any(takes_back)
            || self.skips.iter().filter(covers).any(explains)
    }
}
