//! Reading queues by offset.

use std::time::{Duration, Instant};

use ferrymq_tests::Raw;
use rand::prelude::*;

use super::ballast::{self, Pin};
use super::{Stage, Worker};
use crate::client::Answer;
use crate::history::{Event, Queue, Status, Topic};
use crate::options::Workload;

const PIN_INTERVAL: Duration = Duration::from_millis(300);
const REWIND_CHANCE: f64 = 0.03;

/// Reads every message of a queue, from whichever node serves.
pub(super) fn follow(worker: &mut Worker<'_>, queue: Queue) {
    let (stage, mut next) = (worker.stage, 0);
    while stage.is_running() {
        let (mark, until) = (stage.pins.mark(), Instant::now() + PIN_INTERVAL);
        let Ok(end) = end(worker, queue) else { continue };
        while stage.is_running() && (next < end || Instant::now() < until) {
            _ = read(worker, queue, &mut next, true);
            worker.pause(10..50);
        }
        stage.pins.hold(Pin::Reader(queue), mark);
    }
}

/// Reads one node's copy, mostly at the end, where it might show what is not committed.
pub(super) fn browse(worker: &mut Worker<'_>) {
    let queues = worker.stage.queues().into_iter().filter(|queue| queue.group == worker.group);
    let mut cursors = Vec::from_iter(queues.map(|queue| (queue, 0)));
    while worker.stage.is_loading() {
        let (queue, next) = cursors.choose_mut(&mut worker.rng).expect("the workload has queues");
        if worker.rng.random_bool(REWIND_CHANCE) {
            *next = 0;
        }
        _ = read(worker, *queue, next, false);
        worker.pause(20..150);
    }
}

/// Has each node take a write, and give all that it holds. The error names one that would not.
pub fn read_everything(stage: &Stage<'_>, patience: Duration) -> Result<(), String> {
    let deadline = Instant::now() + patience;
    for (group, node) in stage.homes().filter_map(|(group, home)| Some((group, home?))) {
        let mut worker = Worker::new(stage, group, Some(node));
        while let Err(status) = read_node(&mut worker) {
            if Instant::now() >= deadline {
                return Err(format!("{} does not serve: {status:?}", stage.groups[group].name_of(node)));
            }
        }
    }
    Ok(())
}

fn read_node(worker: &mut Worker<'_>) -> Answer<()> {
    let (stage, group) = (worker.stage, worker.group);
    let probe = Raw::send_request(ballast::TOPIC, 0, "probe");
    worker.attempt(|worker| worker.remoting.call(probe, &[]))?;
    super::topics::find_all(worker)?;
    if stage.test.workload == Workload::Offsets {
        super::offsets::query_all(worker)?;
    }
    for queue in stage.queues().into_iter().filter(|queue| queue.group == group) {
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
        pulled.messages.iter().filter_map(|seen| seen.id).for_each(|id| worker.stage.pins.release(Pin::Message(id)));
    }
    Ok(())
}
