//! Large messages that nobody reads. They push the others out of the log, but only those that have been consumed. So
//! retention is at work all the time, and is never an excuse for a missing message.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use ferrymq_tests::Raw;
use ferrymq_wire::{Frame, request};
use parking_lot::Mutex;

use super::{TestContext, Worker};
use crate::client::Remoting;
use crate::history::Status;
use crate::names::{Id, Queue};
use crate::testbed::{Group, RETENTION_LEN};

pub(super) const TOPIC: &str = "filler";

const LEN: usize = 48 << 10;
const INTERVAL: Duration = Duration::from_millis(50);
/// How many filler messages may follow a pin. The rest of the log is for the workload's own messages.
const AHEAD_MAX: usize = RETENTION_LEN / 3 / LEN;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Pin {
    Reader(Queue),
    Message(Id),
    Applications,
}

/// A mark is a point in time, counted in filler.
#[derive(Default)]
pub(super) struct Pins {
    mark: AtomicUsize,
    held: Mutex<BTreeMap<Pin, usize>>,
}

impl Pins {
    pub fn mark(&self) -> usize {
        self.mark.load(Ordering::Relaxed)
    }

    /// What was stored after `mark` does not expire.
    pub fn hold(&self, pin: Pin, mark: usize) {
        self.held.lock().insert(pin, mark);
    }

    pub fn release(&self, pin: Pin) {
        self.held.lock().remove(&pin);
    }

    /// Holds a message from before its send until it is released, unless nobody is bound to get it.
    pub fn while_owed<T, E>(&self, id: Id, send: impl FnOnce() -> Result<T, E>) {
        self.hold(Pin::Message(id), self.mark());
        if send().is_err() {
            self.release(Pin::Message(id));
        }
    }

    fn has_room(&self) -> bool {
        self.held.lock().values().min().is_none_or(|oldest| self.mark() < oldest + AHEAD_MAX)
    }
}

/// Returns the offsets of the filler messages that the leader holds.
pub fn offsets(group: &Group) -> Option<Range<u64>> {
    let mut leader = Remoting::new(group.cluster.ip(group.leader()?), group.cluster.group(), TOPIC);
    let mut ask = |code| {
        let answer = leader.call(Frame::request(code).with("topic", TOPIC).with("queueId", 0), &[]).ok()?;
        answer.fields.require("offset").ok()
    };
    Some(ask(request::GET_MIN_OFFSET)?..ask(request::GET_MAX_OFFSET)?)
}

pub(super) fn keep_sending(context: &TestContext<'_>) {
    let mut workers = Vec::from_iter((0..context.groups.len()).map(|group| Worker::new(context, group, None)));
    let filler = Raw::send_request(TOPIC, 0, vec![b'.'; LEN]);
    while context.is_loading() {
        thread::sleep(INTERVAL);
        if context.pins.has_room() {
            let send = |worker: &mut Worker<'_>| worker.attempt(|worker| worker.remoting.call(filler.clone(), &[]));
            let stored = workers.iter_mut().map(send).filter(|answer| !matches!(answer, Err(Status::Failed(_))));
            context.pins.mark.fetch_add(stored.count().min(1), Ordering::Relaxed);
        }
    }
}
