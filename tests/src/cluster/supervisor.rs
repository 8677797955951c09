//! What starts a cluster's nodes, and how each of them is started.

use std::fmt::Display;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use rustix::process::Signal;

use crate::{PEER_PORT, process};

/// A node's `--node-id`, counted from 1.
pub type NodeId = usize;

/// Starts a cluster's nodes and causes their faults. Dropping it ends them.
///
/// The provided methods are for nodes that are processes. A supervisor of any other nodes replaces them all.
pub trait Supervisor: Send {
    fn start(&mut self, node: NodeId, launch: &Launch);

    /// Returns `None` while the node has no process.
    fn pid(&mut self, node: NodeId) -> Option<u32>;

    /// Sets how far the node's wall clock is from the true time, whether the node is running or not.
    fn set_clock(&mut self, node: NodeId, seconds: i64);

    /// Returns a number that differs from one start of the node to the next, or `None` while the node is down.
    fn start_id(&mut self, node: NodeId) -> Option<u32> {
        self.pid(node)
    }

    /// Signals running nodes, as nearly at once as can be.
    fn signal(&mut self, nodes: &[NodeId], signal: Signal) {
        let pids = Vec::from_iter(nodes.iter().map(|&node| self.pid(node).expect("the node is running")));
        pids.into_iter().for_each(|pid| process::signal(pid, signal).expect("cannot signal a node"));
    }

    fn is_paused(&mut self, node: NodeId) -> bool {
        self.pid(node).is_some_and(process::is_stopped)
    }
}

/// How one node is started.
#[derive(Clone, Debug)]
pub struct Launch {
    /// The node's `--listen`.
    pub ip: Ipv4Addr,
    /// The node's `--peers`.
    pub peers: String,
    /// Another release than the one under test. Commands that ask this node are run with it too.
    pub binary: Option<PathBuf>,
    /// An absolute path, for data that is not to be in the cluster's folder.
    pub data_dir: Option<PathBuf>,
    /// They follow the cluster's arguments, so a `--set` here overrides one there.
    pub arguments: Vec<String>,
    pub environment: Vec<(String, String)>,
    /// Libraries for `LD_PRELOAD`.
    pub preload: Vec<PathBuf>,
    /// A command that gets the node's command line as further arguments. It must `exec` that, or signals go astray.
    pub wrapper: Vec<String>,
}

impl Launch {
    /// Returns the launch of the node at `ip`. `members` are the addresses of nodes 1 and up.
    pub fn new(ip: Ipv4Addr, members: &[Ipv4Addr]) -> Self {
        let peers = Vec::from_iter(members.iter().zip(1..).map(|(ip, node)| format!("{node}={ip}:{PEER_PORT}")));
        let (binary, data_dir, arguments, environment, preload, wrapper) = Default::default();
        Self { ip, peers: peers.join(","), binary, data_dir, arguments, environment, preload, wrapper }
    }

    /// Adds `--set KEY=VALUE`.
    pub fn set(&mut self, key: &str, value: impl Display) {
        self.arguments.push(format!("--set={key}={value}"));
    }
}
