//! The producers of the queue, dedup, timers and transactions workloads.

use rand::prelude::*;

use super::Worker;
use crate::client::Answer;
use crate::history::{Event, Kind, Micros, SECOND};
use crate::names::Id;

/// Some timers outlast the log's retention, and so have to be carried forward.
pub(super) const DELAY_MAX: Micros = 8 * SECOND;

pub(super) fn plain(worker: &mut Worker<'_>) {
    while worker.context.is_loading() {
        _ = worker.send(worker.context.next_id(), Kind::Plain);
        worker.think();
    }
}

/// Sends each message until it succeeds, and now and then an old one again.
pub(super) fn resending(worker: &mut Worker<'_>) {
    let mut sent = Vec::new();
    while worker.context.is_loading() {
        let old = sent.choose(&mut worker.rng).copied().filter(|_| worker.rng.random_bool(0.3));
        let id = old.unwrap_or_else(|| worker.context.next_id());
        while worker.send(id, Kind::Plain).is_err() && worker.context.is_loading() {}
        sent.push(id);
        worker.think();
    }
}

pub(super) fn timers(worker: &mut Worker<'_>) {
    let mut to_recall = Vec::new();
    while worker.context.is_loading() {
        let (id, due) =
            (worker.context.next_id(), worker.context.recorder.now() + worker.rng.random_range(0..DELAY_MAX));
        let receipt = worker.send(id, Kind::Timer { due }).ok().filter(|_| worker.rng.random_bool(0.2));
        to_recall.extend(receipt.map(|receipt| (id, receipt.handle)));
        // Recalls are put off for a while, so that some come too late and some just in time.
        if to_recall.len() > 2 {
            let (id, handle) = to_recall.swap_remove(worker.rng.random_range(0..to_recall.len()));
            _ = worker.record(|worker| worker.client().recall(&handle), |_| Event::Recall { id });
        }
        worker.think();
    }
}

/// Any producer can tell from the id how a transaction has ended.
pub(super) fn commits(id: Id) -> bool {
    !id.is_multiple_of(3)
}

/// Leaves some decisions to the checks, and contradicts some that have been made.
pub(super) fn transactions(worker: &mut Worker<'_>) {
    while worker.context.is_loading() {
        let id = worker.context.next_id();
        let half = worker.send(id, Kind::Half { commit: commits(id) });
        worker.think();
        if let Ok(half) = half
            && worker.rng.random_bool(0.7)
            && decide(worker, id, &half.handle, commits(id)).is_ok()
            && worker.rng.random_bool(0.2)
        {
            worker.wander();
            _ = decide(worker, id, &half.handle, !commits(id));
        }
    }
}

pub(super) fn answer_checks(worker: &mut Worker<'_>) {
    while worker.context.is_running() {
        for (id, handle) in worker.attempt(|worker| worker.client().checks()).unwrap_or_default() {
            let id = id.expect("a node has asked about a half with a damaged body");
            // The node asks again about the rest.
            if !worker.context.is_running() || decide(worker, id, &handle, commits(id)).is_err() {
                break;
            }
        }
    }
}

fn decide(worker: &mut Worker<'_>, id: Id, handle: &str, commit: bool) -> Answer<()> {
    worker.record(|worker| worker.client().decide(handle, commit), |_| Event::Decide { id, commit })
}
