//! The nodes, the network and the clients, moved on together one tick at a time.

use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use ferrymq_raft::NodeId;
use futures::channel::oneshot;
use parking_lot::Mutex;
use rand::RngExt;
use rand::rngs::StdRng;

use crate::checks::Verdict;
use crate::clients::{Client, Clients, Operation};
use crate::disk::Drive;
use crate::history::History;
use crate::node::Node;
use crate::setup::{self, Sabotage, Setup};
use crate::{net, os};

pub struct World {
    pub setup: Setup,
    /// For the schedule and the load, apart from the chance that the product uses.
    pub rng: StdRng,
    /// The nodes that are meant to run.
    pub nodes: Vec<Node>,
    pub clients: Clients,
    /// How many operations the clients start in a second.
    pub load: f64,
    pub until: Until,
    /// How much of the time has passed in long stops.
    pub stopped_millis: u64,
}

/// When the faults of all nodes end.
#[derive(Default)]
pub struct Until {
    pub clocks_wrong: u64,
    pub volumes_full: u64,
}

impl World {
    pub fn new(setup: Setup, rng: StdRng) -> Self {
        net::with(|net| net.latency_millis = setup.net_millis);
        let history = History {
            retention_millis: setup.retention_millis,
            keeps_unconsumed: setup.keeps_unconsumed,
            ..History::default()
        };
        let clients = Clients { history: Arc::new(Mutex::new(history)), sabotage: setup.sabotage };
        let mut world =
            Self { setup, rng, nodes: Vec::new(), clients, load: 0.0, until: Until::default(), stopped_millis: 0 };
        (1..=world.setup.founders).for_each(|id| world.add_node(id));
        world
    }

    pub fn add_node(&mut self, id: NodeId) {
        self.nodes.push(Node::new(id, Drive::new(id, self.setup.has(Sabotage::LyingDisks))));
    }

    /// The time since the start, without the long stops.
    pub fn running_millis(&self) -> u64 {
        os::elapsed() - self.stopped_millis
    }

    pub fn ids(&self) -> Vec<NodeId> {
        self.nodes.iter().map(|node| node.id).collect()
    }

    /// The node with the highest term among those that believe that they lead.
    pub fn leader(&self) -> Option<NodeId> {
        let status = |node: &Node| Some((node.id, *node.broker()?.replica.status().borrow()));
        let leaders = self.nodes.iter().filter_map(status).filter(|(id, status)| status.leader == Some(*id));
        leaders.max_by_key(|(_, status)| status.term).map(|(id, _)| id)
    }

    pub fn run_for(&mut self, millis: u64) -> Verdict {
        self.run_until(millis, |_| false).map(drop)
    }

    /// Runs until `is_done` holds, and returns whether it did so in time.
    pub fn run_until(&mut self, millis: u64, mut is_done: impl FnMut(&Self) -> bool) -> Verdict<bool> {
        let deadline = os::now() + millis;
        while !is_done(self) {
            if os::now() >= deadline {
                return Ok(false);
            }
            self.tick()?;
        }
        Ok(true)
    }

    /// Runs the world until a node has done the task. `None` if it has no broker, or ends first.
    pub fn call<T: Send + 'static, F>(&mut self, node: NodeId, task: impl FnOnce(Client) -> F) -> Verdict<Option<T>>
    where
        F: Future<Output = T> + Send + 'static,
    {
        const PATIENCE_MILLIS: u64 = 15_000;
        let (sender, mut receiver) = oneshot::channel();
        self[node].spawn(|client| futures::FutureExt::map(task(client), |result| drop(sender.send(result))));
        let mut result = Ok(None);
        self.run_until(PATIENCE_MILLIS, |_| {
            result = receiver.try_recv();
            !matches!(result, Ok(None))
        })?;
        Ok(result.ok().flatten())
    }

    fn tick(&mut self) -> Verdict {
        os::advance(self.setup.tick_millis);
        if self.until.clocks_wrong <= os::now() || self.nodes.iter().any(|node| node.local().is_none()) {
            self.setup.shared_skew_millis.store(0, Ordering::Relaxed);
        }
        if self.until.volumes_full <= os::now() {
            setup::set_free_len(None);
        }
        net::with(net::Net::deliver);
        if self.rng.random_bool(self.load * self.setup.tick_millis as f64 / 1000.0) {
            let (place, operation) = (self.rng.random_range(0..self.nodes.len()), Operation::draw(&mut self.rng));
            self.nodes[place].spawn(|client| client.perform(operation));
        }
        self.nodes.iter_mut().try_for_each(|node| node.take_turn(&self.setup, &self.clients))
    }
}

impl Index<NodeId> for World {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        self.nodes.iter().find(|node| node.id == id).expect("the node is there")
    }
}

impl IndexMut<NodeId> for World {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        self.nodes.iter_mut().find(|node| node.id == id).expect("the node is there")
    }
}
