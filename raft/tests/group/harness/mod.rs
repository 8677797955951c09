//! A group of replicas that a test drives from its own thread.

mod drive;
mod journal;
mod link;
mod load;
mod machine;
mod node;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ferrymq_raft::{NodeId, Options};

pub use link::{Link, LinkState};
pub use load::Load;
pub use machine::{Item, ListMachine, TRIM};
pub use node::Node;

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(60);
/// A timeout that no test outlasts, so that nothing happens because the machine is busy.
pub const NEVER: Duration = Duration::from_secs(3600);
/// An election timeout for tests in which any number of elections may happen.
pub const BRISK: Duration = Duration::from_millis(150);

pub struct Group {
    nodes: BTreeMap<NodeId, Node>,
    links: BTreeMap<(NodeId, NodeId), Arc<Link>>,
}

impl Group {
    /// Nodes 1 to `size`, not yet started. Unless `adjust` says otherwise, no timer elects, flushes or ends a hold.
    pub fn new(size: NodeId, adjust: impl Fn(&mut Options)) -> Self {
        let ids = || 1..=size;
        let pairs = ids().flat_map(|from| ids().map(move |to| (from, to)));
        let links: BTreeMap<_, _> = pairs.map(|pair| (pair, Arc::new(Link::new()))).collect();
        let node = |id| {
            let peers = ids().map(|to| (to, links[&(id, to)].address().to_string())).collect();
            let mut options = Options {
                segment_len: 64 << 10,
                flush_interval: NEVER,
                election_timeout: NEVER,
                hold: NEVER,
                reserve_len: Some(0),
                ..Options::new("cluster", "orders", id, peers)
            };
            adjust(&mut options);
            (id, Node::new(options, ids().map(|from| links[&(from, id)].clone()).collect()))
        };
        Self { nodes: ids().map(node).collect(), links }
    }

    /// Three nodes that are in touch.
    pub fn formed(adjust: impl Fn(&mut Options)) -> Self {
        let mut group = Self::new(3, adjust);
        group.start_all();
        group
    }

    /// Nodes 1 to `size`, of which only the first `founders` have formed the group.
    pub fn founded_by(founders: NodeId, size: NodeId, adjust: impl Fn(&mut Options)) -> Self {
        let mut group = Self::new(size, adjust);
        (1..=founders).for_each(|id| group[id].options.peers.retain(|&peer, _| peer <= founders));
        (1..=founders).for_each(|id| group[id].start());
        (1..=founders).for_each(|id| group[id].settle());
        group
    }

    /// Starts the nodes that are down, and waits until all are in touch.
    pub fn start_all(&mut self) {
        self.nodes.values_mut().filter(|node| !node.is_up()).for_each(Node::start);
        self.wait_until("all are in touch", || self.up().all(|node| node.status().in_touch));
    }

    /// Takes a node out, for a test that drives it from a thread of its own.
    pub fn take(&mut self, id: NodeId) -> Node {
        self.nodes.remove(&id).expect("a node of the group")
    }

    /// The connections that `from` opens to `to`, with the answers on them.
    pub fn link(&self, from: NodeId, to: NodeId) -> &Link {
        &self.links[&(from, to)]
    }

    pub fn isolate(&self, id: NodeId, state: LinkState) {
        self.links.iter().filter(|((from, to), _)| *from == id || *to == id).for_each(|(_, link)| link.set(state));
    }

    pub fn heal(&self) {
        self.links.values().for_each(|link| link.set(LinkState::Open));
    }

    pub fn up(&self) -> impl Iterator<Item = &Node> {
        self.nodes.values().filter(|node| node.is_up())
    }

    pub fn others(&self, id: NodeId) -> [NodeId; 2] {
        let others: Vec<_> = self.nodes.keys().copied().filter(|&other| other != id).collect();
        others.try_into().expect("a group of three")
    }

    /// Waits until all running nodes follow the same one of them.
    pub fn leader(&self) -> NodeId {
        self.leader_of(&self.up().map(Node::id).collect::<Vec<_>>())
    }

    pub fn leader_of(&self, ids: &[NodeId]) -> NodeId {
        self.wait_for("the nodes agree on a leader", || {
            let leader = self[ids[0]].status().leader.filter(|leader| ids.contains(leader))?;
            ids.iter().all(|&id| self[id].status().leader == Some(leader)).then_some(leader)
        })
    }

    /// What every running node has applied, once they have caught up. Nothing may be in flight.
    pub fn agreed(&self) -> Vec<Item> {
        self.up().for_each(|node| self.wait_until("a barrier is passed", || node.barrier().is_ok()));
        let mut lists = self.up().map(|node| (node.id(), node.items()));
        let (first, agreed) = lists.next().expect("a node is up");
        lists.for_each(|(id, items)| assert!(items == agreed, "nodes {first} and {id} have applied different things"));
        agreed
    }

    pub fn agreed_commands(&self) -> Vec<u64> {
        self.agreed().iter().map(|item| item.command).collect()
    }

    #[track_caller]
    pub fn wait_until(&self, what: &str, mut condition: impl FnMut() -> bool) {
        self.wait_for(what, || condition().then_some(()));
    }

    /// Fails at once if a node stops or panics meanwhile.
    #[track_caller]
    pub fn wait_for<T>(&self, what: &str, mut check: impl FnMut() -> Option<T>) -> T {
        wait_for(what, || {
            self.up().for_each(Node::assert_healthy);
            check()
        })
    }
}

impl std::ops::Index<NodeId> for Group {
    type Output = Node;

    fn index(&self, id: NodeId) -> &Node {
        &self.nodes[&id]
    }
}

impl std::ops::IndexMut<NodeId> for Group {
    fn index_mut(&mut self, id: NodeId) -> &mut Node {
        self.nodes.get_mut(&id).expect("a node of the group")
    }
}

#[track_caller]
pub fn wait_for<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = check() {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
