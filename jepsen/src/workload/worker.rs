//! One client thread: where it is connected, and the recording of what it does.

use std::ops::Range;
use std::sync::atomic::Ordering;
use std::thread::sleep;
use std::time::Duration;

use ferrymq_tests::NodeId;
use rand::prelude::*;

use super::Stage;
use crate::client::{Answer, Client, Draft, Grpc, QUEUES, Receipt, Remoting};
use crate::history::{Event, Id, Kind, Op, Protocol, Queue, Status, Topic};
use crate::options;

const MOVE_CHANCE: f64 = 0.02;

pub(super) struct Worker<'a> {
    pub stage: &'a Stage<'a>,
    pub id: u32,
    pub group: usize,
    pub rng: StdRng,
    /// The node that it never leaves.
    home: Option<NodeId>,
    node: NodeId,
    speaks_grpc: bool,
    /// Both protocols' workers use it for what only remoting has.
    pub remoting: Remoting,
    grpc: Grpc,
}

impl<'a> Worker<'a> {
    pub fn new(stage: &'a Stage<'a>, group: usize, home: Option<NodeId>) -> Self {
        let id = stage.workers.fetch_add(1, Ordering::Relaxed);
        let mut rng = StdRng::seed_from_u64(stage.test.seed ^ u64::from(id + 1) << 32);
        let speaks_grpc = match stage.test.client {
            _ if stage.test.workload == options::Workload::Application => false,
            options::Client::Remoting => false,
            options::Client::Grpc => true,
            _ => stage.test.seed.wrapping_add(id.into()).is_multiple_of(2),
        };
        let node = home.unwrap_or_else(|| rng.random_range(1..=stage.test.nodes as NodeId));
        let (remoting, grpc) = clients(stage, group, node, id);
        Self { stage, id, group, rng, home, node, speaks_grpc, remoting, grpc }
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

    /// Between two operations. Half follow each other at once, so that some are always in flight.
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
            let (recorder, client, group, node) = (worker.stage.recorder, worker.id, worker.group, Some(worker.node));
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
            Kind::Timer { due } => draft.due_unix_millis = Some(self.stage.recorder.unix_millis(due)),
            Kind::Half { .. } => draft.is_half = true,
        }
        let (group, is_parked) = (self.group, matches!(kind, Kind::Timer { .. } | Kind::Half { .. }));
        self.record(
            |worker| worker.client().send(&draft),
            |receipt| {
                let queue = receipt.and_then(|it| it.queue).map(|id| Queue { group, topic: Topic::Main, id });
                Event::Send { id, kind, tries: 1, queue, offset: receipt.filter(|_| !is_parked).map(|it| it.offset) }
            },
        )
    }

    /// Goes to another node, unless it has a home.
    pub fn wander(&mut self) {
        if self.home.is_none() {
            let nodes = self.stage.test.nodes as NodeId;
            self.node = (self.node + self.rng.random_range(0..nodes - 1)) % nodes + 1;
            (self.remoting, self.grpc) = clients(self.stage, self.group, self.node, self.id);
        }
    }
}

fn clients(stage: &Stage<'_>, group: usize, node: NodeId, worker: u32) -> (Remoting, Grpc) {
    let (cluster, client_id) = (&stage.groups[group].cluster, format!("worker-{worker}"));
    (Remoting::new(cluster.ip(node), cluster.group(), &client_id), Grpc::new(cluster.ip(node), &client_id))
}
