//! The offsets workload: each queue's committed offset is a register that all clients write and read.

use super::Worker;
use crate::client::{Answer, QUEUES};
use crate::history::{Event, Queue, Topic};

/// The topic stays empty, so retention never moves an offset. Only remoting can commit past the end of a queue.
pub(super) fn commit(worker: &mut Worker<'_>) {
    while worker.stage.is_loading() {
        let (queue, offset) = (worker.any_queue(), worker.stage.next_id());
        _ = worker.record(|worker| worker.remoting.commit(queue, offset), |_| Event::Commit { queue, offset });
        worker.pause(0..300);
    }
}

pub(super) fn query(worker: &mut Worker<'_>) {
    while worker.stage.is_loading() {
        _ = query_all(worker);
        worker.think();
    }
}

pub(super) fn query_all(worker: &mut Worker<'_>) -> Answer<()> {
    (0..QUEUES).try_for_each(|id| {
        let queue = Queue { group: worker.group, topic: Topic::Main, id };
        let event = |offset: Option<&Option<u64>>| Event::Query { queue, offset: offset.copied().flatten() };
        worker.record(|worker| worker.client().committed(queue), event).map(drop)
    })
}
