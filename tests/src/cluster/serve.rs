//! Nodes that are `ferrymq serve` processes of the test itself.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use super::{NodeId, Supervisor, clock};
use crate::process::Process;
use crate::{PEER_PORT, programs};

pub struct Serve {
    folder: PathBuf,
    ips: Vec<Ipv4Addr>,
    arguments: Vec<String>,
    has_own_clocks: bool,
    processes: BTreeMap<NodeId, Process>,
}

impl Serve {
    pub fn start(folder: &Path, ips: &[Ipv4Addr], arguments: &[String], has_own_clocks: bool) -> Self {
        let peers = Vec::from_iter(ips.iter().zip(1..).map(|(ip, node)| format!("{node}={ip}:{PEER_PORT}")));
        let arguments = [arguments, &[format!("--peers={}", peers.join(","))]].concat();
        let mut serve = Self {
            folder: folder.to_owned(),
            ips: ips.to_vec(),
            arguments,
            has_own_clocks,
            processes: BTreeMap::new(),
        };
        (1..=ips.len()).for_each(|node| Supervisor::start(&mut serve, node));
        serve
    }
}

impl Supervisor for Serve {
    fn pid(&mut self, node: NodeId) -> Option<u32> {
        let process = self.processes.get_mut(&node)?;
        (!process.has_ended()).then(|| process.id())
    }

    fn start(&mut self, node: NodeId) {
        assert!(self.pid(node).is_none(), "node {node} is still running");
        let mut command = programs::ferrymq(&self.folder);
        command.args(["serve", "--stop-with-stdin"]).args(&self.arguments).args([
            format!("--data-dir=node-{node}"),
            format!("--listen={}", self.ips[node - 1]),
            format!("--node-id={node}"),
        ]);
        if self.has_own_clocks {
            clock::install(&mut command, &self.folder, node);
        }
        self.processes.insert(node, Process::spawn(&mut command, &self.folder.join(format!("node-{node}.log"))));
    }
}
