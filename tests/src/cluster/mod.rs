//! A group of nodes, on loopback addresses of its own.

mod access;
mod admin;
mod balancer;
mod builder;
mod clock;
mod dev;
mod disks;
mod faults;
mod grpc;
mod health;
mod operator;
mod serve;
mod supervisor;

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io};

use parking_lot::Mutex;

use self::balancer::GroupAddress;
pub use self::builder::ClusterBuilder;
pub use self::disks::Disk;
pub use self::health::Health;
pub use self::supervisor::{Launch, NodeId, Supervisor};
use crate::driver::Site;
use crate::runtime::block_on;
use crate::sandbox::Sandbox;
use crate::{
    BROKER_PORT, Caller, Client, Driver, NAME_PORT, PEER_PORT, Queue, Raw, Replica, Spring, StockBroker, Tuning, wait,
};

/// A running group, which a [`ClusterBuilder`] makes. Its nodes end on drop.
pub struct Cluster {
    supervisor: Mutex<Box<dyn Supervisor>>,
    balancer: Option<GroupAddress>,
    group: String,
    group_address: Option<Ipv4Addr>,
    /// How each node is started, from node 1 on.
    launches: Mutex<Vec<Launch>>,
    operator: Caller,
    folder: PathBuf,
    sandbox: Arc<Sandbox>,
}

impl Cluster {
    /// The default name of the group: RocketMQ's broker name.
    pub const GROUP: &str = "broker-a";

    pub fn group(&self) -> &str {
        &self.group
    }

    pub fn sandbox(&self) -> &Arc<Sandbox> {
        &self.sandbox
    }

    pub fn nodes(&self) -> Vec<NodeId> {
        (1..=self.ips().len()).collect()
    }

    /// Every node but one.
    pub fn others(&self, node: NodeId) -> Vec<NodeId> {
        self.nodes().into_iter().filter(|other| *other != node).collect()
    }

    pub fn ip(&self, node: NodeId) -> Ipv4Addr {
        self.ips()[node - 1]
    }

    fn ips(&self) -> Vec<Ipv4Addr> {
        self.launches.lock().iter().map(|launch| launch.ip).collect()
    }

    /// The group address, or without one those of all the nodes.
    fn front_ips(&self) -> Vec<Ipv4Addr> {
        self.group_address.map_or_else(|| self.ips(), |ip| vec![ip])
    }

    /// How the node is started next.
    pub fn launch(&self, node: NodeId) -> Launch {
        self.launches.lock()[node - 1].clone()
    }

    /// Changes how a node is started from now on. A new `ip` is looked for at once, so end the node first. Not for
    /// `ferrymq dev`.
    pub fn configure(&self, node: NodeId, change: impl FnOnce(&mut Launch)) {
        let (mut launch, old_ip) = (self.launch(node), self.ip(node));
        change(&mut launch);
        self.launches.lock()[node - 1] = launch;
        if self.ip(node) != old_ip {
            self.steer_to_all();
        }
    }

    /// Starts a further node, by default on a new address and with every node in its `--peers`. It may not be ready.
    pub fn add_node(&self, change: impl FnOnce(&mut Launch)) -> NodeId {
        let ip = self.sandbox.addresses(1)[0];
        let mut launch = Launch::new(ip, &[self.ips(), vec![ip]].concat());
        change(&mut launch);
        self.launches.lock().push(launch);
        self.steer_to_all();
        let node = self.nodes().len();
        self.restart(&[node]);
        node
    }

    /// The peer ports of all the nodes, as `--control` takes them.
    pub fn control_addresses(&self) -> String {
        Vec::from_iter(self.ips().iter().map(|ip| format!("{ip}:{PEER_PORT}"))).join(",")
    }

    pub fn is_running(&self, node: NodeId) -> bool {
        self.supervisor.lock().start_id(node).is_some()
    }

    /// Returns `None` while the node is down. Only a node that is a process has an id.
    pub fn pid(&self, node: NodeId) -> Option<u32> {
        self.supervisor.lock().pid(node)
    }

    pub fn data_dir(&self, node: NodeId) -> PathBuf {
        self.launch(node).data_dir.unwrap_or_else(|| self.folder.join(format!("node-{node}")))
    }

    /// What the node has logged, over all its starts.
    pub fn log(&self, node: NodeId) -> String {
        fs::read_to_string(self.folder.join(format!("node-{node}.log"))).expect("cannot read a node's log")
    }

    /// The group address, or without one the leader's.
    #[track_caller]
    pub fn address(&self) -> Ipv4Addr {
        self.group_address.unwrap_or_else(|| self.ip(self.leader()))
    }

    /// From now on, the group address passes new connections to this node only. Not for `ferrymq dev`.
    #[track_caller]
    pub fn steer_to(&self, node: NodeId) {
        self.balancer.as_ref().expect("the test runs no balancer").steer(vec![self.ip(node)]);
    }

    fn steer_to_all(&self) {
        self.balancer.iter().for_each(|balancer| balancer.steer(self.ips()));
    }

    /// What clients are given: the group address, or without one a list of all the nodes.
    pub fn name_server(&self) -> String {
        Vec::from_iter(self.front_ips().iter().map(|ip| format!("{ip}:{NAME_PORT}"))).join(";")
    }

    /// The status code and body of a GET on a node's HTTP port.
    pub fn http(&self, node: NodeId, path: &str) -> io::Result<(u16, String)> {
        block_on(health::get(self.ip(node), path))
    }

    /// Returns `None` if the node does not answer.
    pub fn health(&self, node: NodeId) -> Option<Health> {
        block_on(health::probe(self.ip(node), "live")).ok()
    }

    /// Waits for a node that passes `/health/leader`. A deposed one may not know yet, so the highest term counts.
    #[track_caller]
    pub fn leader(&self) -> NodeId {
        wait::for_ok("a leader", || {
            let answers = Vec::from_iter(self.ips().iter().map(|&ip| block_on(health::probe(ip, "leader"))));
            let claims = answers.iter().zip(1..).filter_map(|(answer, node)| Some((answer.as_ref().ok()?.term, node)));
            claims.max().map(|(_, node)| node).ok_or(answers)
        })
    }

    /// Waits until every running node is ready and one leads.
    #[track_caller]
    pub fn wait_ready(&self) {
        self.wait_for_nodes();
        self.leader();
    }

    /// Waits until every running node is ready.
    #[track_caller]
    pub fn wait_for_nodes(&self) {
        for node in self.running() {
            wait::for_ok(&format!("node {node} to be ready"), || {
                assert!(self.is_running(node), "node {node} has ended");
                block_on(health::probe(self.ip(node), "ready"))
            });
        }
    }

    fn running(&self) -> Vec<NodeId> {
        self.nodes().into_iter().filter(|&node| self.is_running(node)).collect()
    }

    /// A connection to the broker port of [`Self::address`].
    #[track_caller]
    pub fn raw(&self) -> Raw {
        Raw::connect_as(&self.operator, (self.address(), BROKER_PORT))
    }

    /// A connection to one node's broker port.
    #[track_caller]
    pub fn raw_to(&self, node: NodeId) -> Raw {
        Raw::connect_as(&self.operator, (self.ip(node), BROKER_PORT))
    }

    /// A connection to one node's name port.
    #[track_caller]
    pub fn name_port(&self, node: NodeId) -> Raw {
        Raw::connect_as(&self.operator, (self.ip(node), NAME_PORT))
    }

    /// Creates a topic, waits until every running node has its route, and returns its queues.
    #[track_caller]
    pub fn create_topic(&self, topic: &str, queues: u32) -> Vec<Queue> {
        self.raw().create_topic(topic, queues);
        for node in self.running() {
            self.name_port(node).wait_for_route(topic, &self.group);
        }
        Queue::all(topic, &self.group, queues)
    }

    /// Reads a topic from each running node, asserts that all hold the same messages at the same offsets and
    /// positions, and returns those. Sends to the topic must have ended.
    #[track_caller]
    pub fn assert_replicas_agree(&self, topic: &str) -> Replica {
        self.assert_replicas_agree_for(crate::raw::GROUP, topic)
    }

    /// Works like [`Self::assert_replicas_agree`], and includes the copies that were redriven to this consumer group,
    /// which no other gets.
    #[track_caller]
    pub fn assert_replicas_agree_for(&self, consumer_group: &str, topic: &str) -> Replica {
        self.wait_ready();
        let route = Raw::connect_as(&self.operator, (self.address(), NAME_PORT)).wait_for_route(topic, &self.group);
        let nodes = self.running();
        let raws = Vec::from_iter(nodes.iter().map(|&node| self.raw_to(node)));
        // A send that its client has given up on can still be stored.
        let ends = wait::for_ok("the replicas to agree on the ends of the queues", || {
            let ends = |raw: &Raw| Vec::from_iter((0..route.read_queue_nums).map(|queue| raw.max_offset(topic, queue)));
            let mut all = Vec::from_iter(raws.iter().map(ends));
            if all.iter().all(|ends| *ends == all[0]) { Ok(all.remove(0)) } else { Err(all) }
        });
        let first = Replica::read(&raws[0], consumer_group, topic, &ends);
        for (raw, node) in raws.iter().zip(&nodes).skip(1) {
            if let Some(difference) = first.difference(&Replica::read(raw, consumer_group, topic, &ends)) {
                panic!("nodes {} and {node} differ in {topic}: {difference}", nodes[0]);
            }
        }
        first
    }

    /// Starts a process that holds stock clients of one kind, with their stock intervals.
    #[track_caller]
    pub fn driver(&self, client: Client) -> Driver {
        self.driver_with(client, Tuning::default())
    }

    #[track_caller]
    pub fn driver_with(&self, client: Client, tuning: Tuning) -> Driver {
        Driver::start(self.site(), client, tuning)
    }

    /// Creates [`Spring::TOPICS`] with four queues each, and starts the Spring Boot application.
    #[track_caller]
    pub fn spring(&self, tuning: Tuning) -> Spring {
        for topic in Spring::TOPICS {
            self.create_topic(topic, 4);
        }
        Spring::start(self.site(), tuning)
    }

    /// Starts a stock broker, and waits until it has registered with this cluster. `settings` are `KEY=VALUE`.
    #[track_caller]
    pub fn stock_broker(&self, settings: &[&str]) -> StockBroker {
        StockBroker::start(self.sandbox.clone(), Some(self.name_server()), settings)
    }

    #[track_caller]
    fn site(&self) -> Site {
        let broker = SocketAddr::from((self.address(), BROKER_PORT));
        Site { sandbox: self.sandbox.clone(), name_server: self.name_server(), broker }
    }
}
