//! Chooses a cluster's form and settings.

use std::fmt::Display;
use std::sync::Arc;

use parking_lot::Mutex;

use super::balancer::Balancer;
use super::dev::Dev;
use super::serve::Serve;
use super::{Cluster, Supervisor};
use crate::sandbox::Sandbox;

#[must_use]
pub struct ClusterBuilder {
    is_dev: bool,
    nodes: u32,
    has_group_address: bool,
    has_own_clocks: bool,
    arguments: Vec<String>,
}

impl Cluster {
    /// `ferrymq dev --nodes 3`: three nodes behind its group address. It restarts a killed node after a second.
    pub fn dev() -> ClusterBuilder {
        ClusterBuilder { is_dev: true, ..Self::serve() }
    }

    /// Three `ferrymq serve` processes behind a group address. A killed node stays down until the test restarts it.
    pub fn serve() -> ClusterBuilder {
        // Segments are written in full before use, which at the default size is most of a short test's work.
        ClusterBuilder {
            is_dev: false,
            nodes: 3,
            has_group_address: true,
            has_own_clocks: false,
            arguments: Vec::new(),
        }
        .set("segment_size", "8MiB")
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

    /// Routes then name the nodes themselves.
    pub fn without_group_address(self) -> Self {
        assert!(!self.is_dev, "`ferrymq dev --nodes 3` always has a group address");
        Self { has_group_address: false, ..self }
    }

    /// Gives each node a wall clock of its own, for [`Cluster::set_clocks`].
    pub fn with_own_clocks(self) -> Self {
        assert!(!self.is_dev, "the nodes of `ferrymq dev` share one environment");
        Self { has_own_clocks: true, ..self }
    }

    /// Returns once every node is ready and one leads.
    #[track_caller]
    pub fn start(mut self) -> Cluster {
        let sandbox = Arc::new(Sandbox::new());
        let folder = sandbox.folder("cluster");
        let mut ips = sandbox.addresses(1 + self.nodes);
        let front = ips.remove(0);

        let mut balancer = None;
        let supervisor: Box<dyn Supervisor> = if self.is_dev {
            Box::new(Dev::start(&folder, front, &self.arguments))
        } else {
            if self.has_group_address {
                self.arguments.push(format!("--group-address={front}"));
                balancer = Some(Balancer::start(front, &ips));
            }
            Box::new(Serve::start(&folder, &ips, &self.arguments, self.has_own_clocks))
        };
        let cluster = Cluster {
            supervisor: Mutex::new(supervisor),
            balancer,
            group_address: self.has_group_address.then_some(front),
            ips,
            folder,
            sandbox,
        };
        cluster.wait_ready();
        cluster
    }
}
