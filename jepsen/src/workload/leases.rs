//! The leases and ordered workloads: gRPC's receive and remoting's pop, in one consumer group.

use std::time::Duration;

use rand::prelude::*;

use super::Worker;
use super::filler::Pin;
use crate::client::Lease;
use crate::history::{Event, Kind, Status, micros};
use crate::options::Workload;

/// The deliveries that a message gets in the leases workload before it becomes a dead letter.
pub const ATTEMPTS_MAX: u32 = 3;

const INVISIBLE: Duration = Duration::from_millis(700);
const KEYS_PER_PRODUCER: u32 = 8;
/// One message in this many is never acked.
const POISON_EVERY: u64 = 20;

pub(super) fn produce(worker: &mut Worker<'_>) {
    keep_sending(worker, |_| Kind::Plain);
}

pub(super) fn produce_in_order(worker: &mut Worker<'_>) {
    keep_sending(worker, |it| Kind::Keyed(it.id * KEYS_PER_PRODUCER + it.rng.random_range(0..KEYS_PER_PRODUCER)));
}

fn keep_sending(worker: &mut Worker<'_>, kind: fn(&mut Worker<'_>) -> Kind) {
    while worker.context.is_loading() {
        let (context, id, kind) = (worker.context, worker.context.next_id(), kind(worker));
        context.pins.while_owed(id, || worker.send(id, kind));
        worker.think();
        worker.think();
    }
}

/// Receives and acks messages, and lets some leases run out.
pub(super) fn consume(worker: &mut Worker<'_>) {
    let has_poison = worker.context.test.workload == Workload::Leases;
    while worker.context.is_running() {
        let leases = worker.record(
            |worker| worker.client().receive(INVISIBLE),
            |leases| Event::Receive {
                invisible: micros(INVISIBLE),
                leases: leases.into_iter().flatten().map(|lease| lease.leased).collect(),
            },
        );
        for lease in leases.unwrap_or_default() {
            let is_poison = has_poison && lease.leased.id.is_some_and(|id| id.is_multiple_of(POISON_EVERY));
            if !is_poison && worker.rng.random_bool(0.9) {
                ack(worker, &lease);
            }
        }
        worker.pause(0..100);
    }
}

/// Repeats an ack until it succeeds or is refused. After an unknown outcome, only a refusal of the receipt itself ends
/// it.
fn ack(worker: &mut Worker<'_>, lease: &Lease) {
    let (Some(id), attempt) = (lease.leased.id, lease.leased.attempt) else { return };
    let mut is_in_doubt = false;
    while worker.context.is_running() {
        match worker.record(|worker| worker.client().ack(lease), |_| Event::Ack { id, attempt }) {
            Ok(()) => return worker.context.pins.release(Pin::Message(id)),
            Err(Status::Failed(cause)) if !is_in_doubt || cause.contains("receipt") => return,
            Err(_) => is_in_doubt = true,
        }
    }
}
