//! Chooses a cluster's form and settings.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;

use super::balancer::GroupAddress;
use super::dev::Dev;
use super::serve::Serve;
use super::{Cluster, Launch, NodeId, Supervisor};
use crate::Caller;
use crate::sandbox::Sandbox;

type Change = Box<dyn Fn(NodeId, &mut Launch)>;
/// Takes the cluster's folder and the arguments that all its nodes share.
type MakeSupervisor = fn(&Path, Vec<String>) -> Box<dyn Supervisor>;

#[must_use]
pub struct ClusterBuilder {
    is_dev: bool,
    make_supervisor: Option<MakeSupervisor>,
    nodes: u32,
    has_group_address: bool,
    has_own_clocks: bool,
    group: String,
    arguments: Vec<String>,
    changes: Vec<Change>,
    sandbox: Option<Arc<Sandbox>>,
    pub(super) operator: Caller,
}

impl Cluster {
    /// `ferrymq dev --nodes 3`: three nodes behind its group address. It restarts a killed node after a second.
    pub fn dev() -> ClusterBuilder {
        ClusterBuilder { is_dev: true, ..Self::serve() }
    }

    /// The nodes and the group address of [`Self::serve`], with a supervisor of the caller's own.
    pub fn supervised_by(make: MakeSupervisor) -> ClusterBuilder {
        ClusterBuilder { make_supervisor: Some(make), ..Self::serve() }
    }

    /// Three `ferrymq serve` processes behind a group address. A killed node stays down until the test restarts it.
    pub fn serve() -> ClusterBuilder {
        // Segments are written in full before use, which at the default size is most of a short test's work.
        ClusterBuilder {
            is_dev: false,
            make_supervisor: None,
            nodes: 3,
            has_group_address: true,
            has_own_clocks: false,
            group: Self::GROUP.to_owned(),
            arguments: Vec::new(),
            changes: Vec::new(),
            sandbox: None,
            operator: Caller::nobody(),
        }
        .set("segment_size", "8MiB")
        // The balancer probes at each connection, so it needs no notice.
        .set("drain_delay", "0s")
    }
}

impl ClusterBuilder {
    /// Passes `--set KEY=VALUE` to every node.
    pub fn set(mut self, key: &str, value: impl Display) -> Self {
        self.arguments.push(format!("--set={key}={value}"));
        self
    }

    pub fn nodes(self, nodes: u32) -> Self {
        assert!(!self.is_dev, "only `Cluster::serve` has a choice of size");
        Self { nodes, ..self }
    }

    /// Leaves out the group address, so that routes name the nodes themselves.
    pub fn without_group_address(self) -> Self {
        assert!(!self.is_dev, "`ferrymq dev --nodes 3` always has a group address");
        Self { has_group_address: false, ..self }
    }

    /// Gives each node a wall clock of its own, for [`Cluster::set_clocks`]. A step of those passes for time in which the
    /// group was in service.
    pub fn with_own_clocks(self) -> Self {
        self.with_wrong_clocks().set("clock.jump_hold", "0s").set("retention.grace", "0s")
    }

    /// The same, but the nodes treat a step as they do by default.
    pub fn with_wrong_clocks(self) -> Self {
        assert!(!self.is_dev, "the nodes of `ferrymq dev` share one environment");
        Self { has_own_clocks: true, ..self }
    }

    /// Makes segments small and retention frequent, so that a few messages are enough to see a trim.
    pub fn trimming_often(self) -> Self {
        self.set("segment_size", "64KiB").set("flush_interval", "200ms").set("retention.interval", "100ms")
    }

    /// Changes how each node is started, from its first start on. [`Cluster::configure`] does so later.
    pub fn configure(mut self, change: impl Fn(NodeId, &mut Launch) + 'static) -> Self {
        assert!(!self.is_dev, "`ferrymq dev` starts its nodes itself");
        self.changes.push(Box::new(change));
        self
    }

    /// Gives the group another name than [`Cluster::GROUP`].
    pub fn group(self, name: &str) -> Self {
        Self { group: name.to_owned(), ..self }.set("group", name)
    }

    /// Shares the directory and the block of addresses of `other`. To join it too, set `control` to its
    /// [`Cluster::control_addresses`].
    pub fn beside(self, other: &Cluster) -> Self {
        self.within(other.sandbox())
    }

    /// Uses an existing sandbox, for a test that needs addresses or files before the nodes start.
    pub fn within(self, sandbox: &Arc<Sandbox>) -> Self {
        Self { sandbox: Some(sandbox.clone()), ..self }
    }

    /// Returns once every node is ready and one leads.
    #[track_caller]
    pub fn start(self) -> Cluster {
        let cluster = self.spawn();
        cluster.wait_ready();
        cluster
    }

    /// Starts nodes of the name role instead of a group, and returns once they are ready.
    #[track_caller]
    pub fn start_name_nodes(self) -> Cluster {
        let cluster = self.set("role", "name").without_group_address().spawn();
        cluster.wait_for_nodes();
        cluster
    }

    /// Starts the nodes, and waits for nothing.
    #[track_caller]
    pub fn spawn(mut self) -> Cluster {
        let sandbox = self.sandbox.unwrap_or_else(|| Arc::new(Sandbox::new()));
        let folder = sandbox.folder("cluster");
        let mut ips = sandbox.addresses(1 + self.nodes);
        let front = ips.remove(0);
        let mut launches = Vec::from_iter(ips.iter().map(|&ip| Launch::new(ip, &ips)));
        for (node, launch) in (1..).zip(&mut launches) {
            self.changes.iter().for_each(|change| change(node, launch));
        }

        let has_balancer = self.has_group_address && !self.is_dev;
        self.arguments.extend(has_balancer.then(|| format!("--set=group_address={front}")));
        let supervisor: Box<dyn Supervisor> = match self.make_supervisor {
            Some(make) => make(&folder, self.arguments),
            None if self.is_dev => Box::new(Dev::start(&folder, front, &self.arguments)),
            None => Box::new(Serve::new(&folder, self.arguments, self.has_own_clocks)),
        };
        // The supervisor comes first, because it may put this thread on simulated time.
        let targets = Vec::from_iter(launches.iter().map(|launch| launch.ip));
        let balancer = has_balancer.then(|| GroupAddress::start(front, &targets));
        let cluster = Cluster {
            supervisor: Mutex::new(supervisor),
            balancer,
            group: self.group,
            group_address: self.has_group_address.then_some(front),
            launches: Mutex::new(launches),
            operator: self.operator,
            folder,
            sandbox,
        };
        cluster.restart(&cluster.nodes());
        cluster
    }
}
