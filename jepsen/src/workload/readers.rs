//! Reading queues by offset.

use std::time::{Duration, Instant};

use ferrymq_tests::Raw;
use rand::prelude::*;

use super::filler::{self, Pin};
use super::{TestContext, Worker};
use crate::client::Answer;
use crate::history::{Event, Status};
use crate::names::{Queue, Topic};
use crate::options::Workload;

const PIN_INTERVAL: Duration = Duration::from_millis(300);
const REWIND_CHANCE: f64 = 0.03;

/// Reads every message of a queue, from whichever node serves.
pub(super) fn follow(worker: &mut Worker<'_>, queue: Queue) {
    let (context, mut next) = (worker.context, 0);
    while context.is_running() {
        let (mark, until) = (context.pins.mark(), Instant::now() + PIN_INTERVAL);
        let Ok(end) = end(worker, queue) else { continue };
        while context.is_running() && (next < end || Instant::now() < until) {
            _ = read(worker, queue, &mut next, true);
            worker.pause(10..50);
        }
        context.pins.hold(Pin::Reader(queue), mark);
    }
}

/// Reads one node's copy, mostly at the end, where it might show what is not committed.
pub(super) fn browse(worker: &mut Worker<'_>) {
    let queues = worker.context.queues().into_iter().filter(|queue| queue.group == worker.group);
    let mut cursors = Vec::from_iter(queues.map(|queue| (queue, 0)));
    while worker.context.is_loading() {
        let (queue, next) = cursors.choose_mut(&mut worker.rng).expect("the workload has queues");
        if worker.rng.random_bool(REWIND_CHANCE) {
            *next = 0;
        }
        _ = read(worker, *queue, next, false);
        worker.pause(20..150);
    }
}

/// Has each node take a write, and give all that it holds. The error names one that would not.
pub fn read_everything(context: &TestContext<'_>, patience: Duration) -> Result<(), String> {
    let deadline = Instant::now() + patience;
    for (group, node) in context.homes().filter_map(|(group, home)| Some((group, home?))) {
        let mut worker = Worker::new(context, group, Some(node));
        while let Err(status) = read_node(&mut worker) {
            if Instant::now() >= deadline {
                return Err(format!("{} does not serve: {status:?}", context.groups[group].name_of(node)));
            }
        }
    }
    Ok(())
}

fn read_node(worker: &mut Worker<'_>) -> Answer<()> {
    let (context, group) = (worker.context, worker.group);
    let probe = Raw::send_request(filler::TOPIC, 0, "probe");
    worker.attempt(|worker| worker.remoting.call(probe, &[]))?;
    super::topics::find_all(worker)?;
    if context.test.workload == Workload::Offsets {
        super::offsets::query_all(worker)?;
    }
    for queue in context.queues().into_iter().filter(|queue| queue.group == group) {
        let (mut next, end) = (0, end(worker, queue)?);
        while next < end {
            let before = next;
            read(worker, queue, &mut next, false)?;
            if next <= before {
                return Err(Status::Failed(format!("{queue} gives nothing at {before}, before its end")));
            }
        }
    }
    Ok(())
}

fn end(worker: &mut Worker<'_>, queue: Queue) -> Answer<u64> {
    worker.record(|worker| worker.client().end(queue), |offset| Event::End { queue, offset: offset.copied() })
}

fn read(worker: &mut Worker<'_>, queue: Queue, next: &mut u64, pinned: bool) -> Answer<()> {
    let from = *next;
    let pulled = worker.record(
        |worker| worker.client().pull(queue, from),
        |pulled| {
            let pulled = pulled.cloned().unwrap_or_default();
            Event::Read { queue, from, pinned, messages: pulled.messages, moved_to: pulled.moved_to }
        },
    )?;
    *next = pulled.moved_to.unwrap_or(from + pulled.messages.len() as u64);
    if queue.topic == Topic::DeadLetters {
        pulled.messages.iter().filter_map(|seen| seen.id).for_each(|id| worker.context.pins.release(Pin::Message(id)));
    }
    Ok(())
}
