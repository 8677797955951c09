//! The queue, timers and transactions workloads through the stock Java clients, which use the group addresses.

use std::ops::Range;
use std::sync::Arc;
use std::thread::{Scope, sleep};
use std::time::Duration;

use ferrymq_tests::grpc::{self, Sdk};
use ferrymq_tests::{Consume, Delivery, Failure, Filter, Message, Mode, Produce, Tuning, Verdict};
use ferrymq_wire::response;
use rand::prelude::*;

use super::filler::Pin;
use super::producers::{DELAY_MAX, commits};
use super::{TestContext, Worker};
use crate::client::{Answer, CONSUMER_GROUP, TOPIC, body};
use crate::history::{Event, Kind, Micros, Op, Protocol, SECOND, Status};
use crate::names::{Id, Queue, Topic};
use crate::options::{Client, Workload};

const SENDERS: usize = 3;
/// The SDK has no setting for it that the server does not override.
const SDK_TRIES: usize = 3;
const COLLECT_INTERVAL: Duration = Duration::from_millis(500);

enum Clients {
    Remoting(ferrymq_tests::Producer, ferrymq_tests::PushConsumer),
    Grpc(grpc::Producer, grpc::PushConsumer),
}

pub(super) fn start<'scope>(context: &'scope TestContext<'_>, scope: &'scope Scope<'scope, '_>) {
    let cluster = &context.groups[0].cluster;
    let remoting = |client| {
        let driver = cluster.driver_with(client, Tuning::quick());
        // Without retries, a second copy of a message can only be the broker's doing.
        let mut options = Produce::group(TOPIC).retries(0);
        if context.test.workload == Workload::Transactions {
            options = options.transactional();
        }
        Clients::Remoting(
            driver.producer_with(options),
            driver.push_consumer(Consume::group(CONSUMER_GROUP).topic(TOPIC)),
        )
    };
    let clients = Arc::new(match context.test.client {
        Client::Java4 => remoting(ferrymq_tests::Client::Java4),
        Client::Java5 => remoting(ferrymq_tests::Client::Java5),
        _ => {
            let driver = cluster.sdk(Sdk::Java);
            Clients::Grpc(driver.producer(TOPIC), driver.push_consumer(CONSUMER_GROUP, TOPIC, Filter::All))
        }
    });
    for _ in 0..SENDERS {
        let (clients, mut worker) = (clients.clone(), Worker::new(context, 0, None));
        scope.spawn(move || produce(&mut worker, &clients));
    }
    let worker = Worker::new(context, 0, None);
    scope.spawn(move || collect(&worker, &clients));
}

fn produce(worker: &mut Worker<'_>, clients: &Clients) {
    let TestContext { recorder, pins, test, .. } = worker.context;
    while worker.context.is_loading() {
        let (id, start) = (worker.context.next_id(), recorder.now());
        let kind = match test.workload {
            Workload::Timers => Kind::Timer { due: start + worker.rng.random_range(SECOND..DELAY_MAX / 2) },
            Workload::Transactions => Kind::Half { commit: commits(id) },
            _ => Kind::Plain,
        };
        pins.while_owed(id, || {
            let answer = send(worker, clients, id, kind);
            let (queue, offset) = answer.clone().ok().flatten().unzip();
            let tries = if matches!(clients, Clients::Grpc(..)) { SDK_TRIES } else { 1 };
            let event = Event::Send { id, kind, tries, queue, offset: offset.filter(|_| kind == Kind::Plain) };
            let status = answer.as_ref().err().cloned().unwrap_or(Status::Ok);
            record(worker, start..recorder.now(), status, event);
            answer.ok().filter(|_| kind != Kind::Half { commit: false }).ok_or(())
        });
        worker.pause(0..120);
    }
}

/// Returns the queue and the offset, if the client tells.
fn send(worker: &mut Worker<'_>, clients: &Clients, id: Id, kind: Kind) -> Answer<Option<(Queue, u64)>> {
    let (context, body) = (worker.context, body::of(id));
    let verdict = if commits(id) { Verdict::Commit } else { Verdict::Rollback };
    let first_verdict = if worker.rng.random_bool(0.7) { verdict } else { Verdict::Unknown };
    match clients {
        Clients::Remoting(producer, _) => {
            let message = Message::text(TOPIC, &body);
            let (mode, message) = match kind {
                Kind::Timer { due } => (Mode::Sync, message.deliver_at(context.recorder.unix_millis(due))),
                Kind::Half { .. } => (Mode::Transaction, message.local(first_verdict).checks(&[verdict])),
                Kind::Plain | Kind::Keyed(_) => (Mode::Sync, message),
            };
            let sent = producer.try_send_as(mode, &[message]).map_err(status_of)?.remove(0);
            let group = context.groups.iter().position(|group| group.cluster.group() == sent.broker);
            Ok(group.map(|group| (Queue { group, topic: Topic::Main, id: sent.queue }, sent.offset)))
        }
        Clients::Grpc(producer, _) => {
            let message = grpc::Message::new(TOPIC, body);
            let message = match kind {
                Kind::Timer { due } => message.deliver_at(context.recorder.unix_millis(due).div_ceil(1000)),
                Kind::Half { .. } => message.transaction(first_verdict).check(verdict),
                Kind::Plain | Kind::Keyed(_) => message,
            };
            // The error is only that of the last try.
            producer.try_send(&message).map(|_| None).map_err(|failure| Status::Unknown(failure.text))
        }
    }
}

fn status_of(failure: Failure) -> Status {
    match failure.code {
        Some(response::SERVICE_NOT_AVAILABLE | response::SYSTEM_BUSY) => Status::Failed(failure.text),
        _ => Status::Unknown(failure.text),
    }
}

fn collect(worker: &Worker<'_>, clients: &Clients) {
    let (TestContext { recorder, pins, .. }, mut known) = (worker.context, 0);
    while worker.context.is_running() {
        sleep(COLLECT_INTERVAL);
        let deliveries = match clients {
            Clients::Remoting(_, consumer) => consumer.deliveries(),
            Clients::Grpc(_, consumer) => consumer.deliveries(),
        };
        for Delivery { text, received_ms, .. } in &deliveries[known..] {
            let (id, time) =
                (body::id_in(text.as_deref().unwrap_or_default().as_bytes()), recorder.time_of(*received_ms));
            record(worker, time..time, Status::Ok, Event::Deliver { id });
            id.inspect(|&id| pins.release(Pin::Message(id)));
        }
        known = deliveries.len();
    }
}

/// A stock client does not say which node it has used.
fn record(worker: &Worker<'_>, Range { start, end }: Range<Micros>, status: Status, event: Event) {
    let op = Op { start, end, client: worker.id, group: 0, node: None, protocol: Protocol::Stock, status, event };
    worker.context.recorder.record(op);
}
