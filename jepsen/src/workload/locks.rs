//! The locks workload: orderly consumers contend for queues. Only remoting has such locks.

use std::collections::VecDeque;

use rand::prelude::*;

use super::Worker;
use crate::client::Answer;
use crate::history::{Event, Status};
use crate::names::Queue;

const DOUBTS_MAX: usize = 8;

/// Each tenure has an owner of its own, so that an unlock which arrives late cannot end a later one.
pub(super) fn contend(worker: &mut Worker<'_>) {
    let mut doubts = VecDeque::new();
    while worker.context.is_loading() {
        let (queue, owner) = (worker.any_queue(), worker.context.next_id());
        let mut answer = lock(worker, queue, owner);
        let (is_held, mut is_in_doubt) = (answer == Ok(true), matches!(answer, Err(Status::Unknown(_))));
        while is_held && answer != Ok(false) && worker.rng.random_bool(0.7) {
            worker.pause(0..200);
            answer = lock(worker, queue, owner);
            is_in_doubt |= matches!(answer, Err(Status::Unknown(_)));
        }
        while (is_held || is_in_doubt) && unlock(worker, queue, owner).is_err() && worker.context.is_loading() {}
        // A lock with an unknown outcome may yet be granted, and would block the queue for a minute.
        if is_in_doubt {
            doubts.push_front((queue, owner));
            doubts.truncate(DOUBTS_MAX);
        } else if let Some(&(queue, owner)) = doubts.iter().choose(&mut worker.rng) {
            _ = unlock(worker, queue, owner);
        }
        worker.think();
    }
}

fn lock(worker: &mut Worker<'_>, queue: Queue, owner: u64) -> Answer<bool> {
    let event = |granted: Option<&bool>| Event::Lock { queue, owner, granted: granted == Some(&true) };
    worker.record(|worker| worker.remoting.lock(queue, owner), event)
}

fn unlock(worker: &mut Worker<'_>, queue: Queue, owner: u64) -> Answer<()> {
    worker.record(|worker| worker.remoting.unlock(queue, owner), |_| Event::Unlock { queue, owner })
}
