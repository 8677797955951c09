//! One client thread: where it is connected, and the recording of what it does.

use std::ops::Range;
use std::sync::atomic::Ordering;
use std::thread::sleep;
use std::time::Duration;

use ferrymq_tests::NodeId;
use rand::prelude::*;

use super::TestContext;
use crate::client::{Answer, Client, Draft, Grpc, QUEUES, Receipt, Remoting};
use crate::history::{Event, Kind, Op, Protocol, Status};
use crate::names::{Id, Queue, Topic};
use crate::options;

const MOVE_CHANCE: f64 = 0.02;

pub(super) struct Worker<'a> {
    pub context: &'a TestContext<'a>,
    pub id: u32,
    pub group: usize,
    pub rng: StdRng,
    /// The node that this worker never leaves, if it has one.
    home: Option<NodeId>,
    node: NodeId,
    speaks_grpc: bool,
    /// Both protocols' workers use it for what only remoting has.
    pub remoting: Remoting,
    grpc: Grpc,
}

impl<'a> Worker<'a> {
    pub fn new(context: &'a TestContext<'a>, group: usize, home: Option<NodeId>) -> Self {
        let id = context.workers.fetch_add(1, Ordering::Relaxed);
        let mut rng = StdRng::seed_from_u64(context.test.seed ^ u64::from(id + 1) << 32);
        let speaks_grpc = match context.test.client {
            _ if context.test.workload == options::Workload::Application => false,
            options::Client::Remoting => false,
            options::Client::Grpc => true,
            _ => context.test.seed.wrapping_add(id.into()).is_multiple_of(2),
        };
        let node = home.unwrap_or_else(|| rng.random_range(1..=context.test.nodes as NodeId));
        let (remoting, grpc) = clients(context, group, node, id);
        Self { context, id, group, rng, home, node, speaks_grpc, remoting, grpc }
    }

    pub fn client(&mut self) -> &mut dyn Client {
        if self.speaks_grpc { &mut self.grpc } else { &mut self.remoting }
    }

    pub fn any_queue(&mut self) -> Queue {
        Queue { group: self.group, topic: Topic::Main, id: self.rng.random_range(0..QUEUES) }
    }

    pub fn pause(&mut self, millis: Range<u64>) {
        sleep(Duration::from_millis(self.rng.random_range(millis)));
    }

    /// Pauses between two operations. Half of them follow each other at once, so that some are always in flight.
    pub fn think(&mut self) {
        if self.rng.random() {
            self.pause(0..200);
        }
    }

    /// Makes a call that the history has no use for.
    pub fn attempt<T>(&mut self, call: impl FnOnce(&mut Self) -> Answer<T>) -> Answer<T> {
        let answer = call(self);
        if answer.is_err() {
            self.pause(20..150);
            self.wander();
        }
        answer
    }

    pub fn record<T>(
        &mut self,
        call: impl FnOnce(&mut Self) -> Answer<T>,
        event: impl FnOnce(Option<&T>) -> Event,
    ) -> Answer<T> {
        if self.rng.random_bool(MOVE_CHANCE) {
            self.wander();
        }
        self.attempt(|worker| {
            let (recorder, client, group, node) = (worker.context.recorder, worker.id, worker.group, Some(worker.node));
            let (start, answer, end) = (recorder.now(), call(worker), recorder.now());
            let status = answer.as_ref().err().cloned().unwrap_or(Status::Ok);
            let event = event(answer.as_ref().ok());
            let protocol =
                if worker.speaks_grpc && !event.is_remoting_only() { Protocol::Grpc } else { Protocol::Remoting };
            recorder.record(Op { start, end, client, group, node, protocol, status, event });
            answer
        })
    }

    pub fn send(&mut self, id: Id, kind: Kind) -> Answer<Receipt> {
        let mut draft = Draft { id, key: None, due_unix_millis: None, is_half: false };
        match kind {
            Kind::Plain => {}
            Kind::Keyed(key) => draft.key = Some(key),
            Kind::Timer { due } => draft.due_unix_millis = Some(self.context.recorder.unix_millis(due)),
            Kind::Half { .. } => draft.is_half = true,
        }
        let (group, is_pending) = (self.group, matches!(kind, Kind::Timer { .. } | Kind::Half { .. }));
        self.record(
            |worker| worker.client().send(&draft),
            |receipt| {
                let queue = receipt.and_then(|it| it.queue).map(|id| Queue { group, topic: Topic::Main, id });
                Event::Send { id, kind, tries: 1, queue, offset: receipt.filter(|_| !is_pending).map(|it| it.offset) }
            },
        )
    }

    /// Goes to another node, unless it has a home.
    pub fn wander(&mut self) {
        if self.home.is_none() {
            let nodes = self.context.test.nodes as NodeId;
            self.node = (self.node + self.rng.random_range(0..nodes - 1)) % nodes + 1;
            (self.remoting, self.grpc) = clients(self.context, self.group, self.node, self.id);
        }
    }
}

fn clients(context: &TestContext<'_>, group: usize, node: NodeId, worker: u32) -> (Remoting, Grpc) {
    let (cluster, client_id) = (&context.groups[group].cluster, format!("worker-{worker}"));
    (Remoting::new(cluster.ip(node), cluster.group(), &client_id), Grpc::new(cluster.ip(node), &client_id))
}
