//! Killing, stopping, pausing and restarting nodes. Each call returns once it has taken effect.

use rustix::process::Signal;

use super::{Cluster, NodeId};
use crate::{process, wait};

impl Cluster {
    /// Sends SIGKILL to all of `nodes` at once.
    #[track_caller]
    pub fn kill(&self, nodes: &[NodeId]) {
        self.end(nodes, Signal::KILL);
    }

    /// Kills the leader, and says which node that was.
    #[track_caller]
    pub fn kill_leader(&self) -> NodeId {
        let leader = self.leader();
        self.kill(&[leader]);
        leader
    }

    /// Makes a planned stop, by SIGTERM.
    #[track_caller]
    pub fn stop(&self, nodes: &[NodeId]) {
        self.end(nodes, Signal::TERM);
    }

    /// Sends SIGTERM, and returns once the node has turned unready or has ended.
    #[track_caller]
    pub fn begin_stop(&self, node: NodeId) {
        self.signal(&[node], Signal::TERM);
        wait::until(&format!("node {node} to turn unready"), || self.health(node).is_none_or(|health| !health.ready));
    }

    /// Starts ended nodes on their old data, or waits until `ferrymq dev` has. They may not be ready yet.
    pub fn restart(&self, nodes: &[NodeId]) {
        nodes.iter().for_each(|&node| self.supervisor.lock().start(node, &self.launch(node)));
    }

    /// Freezes nodes with SIGSTOP. Their sockets stay open and go silent.
    #[track_caller]
    pub fn pause(&self, nodes: &[NodeId]) {
        let pids = self.signal(nodes, Signal::STOP);
        wait::until(&format!("nodes {nodes:?} to freeze"), || pids.iter().all(|&pid| process::is_stopped(pid)));
    }

    #[track_caller]
    pub fn resume(&self, nodes: &[NodeId]) {
        self.signal(nodes, Signal::CONT);
    }

    #[track_caller]
    fn end(&self, nodes: &[NodeId], signal: Signal) {
        for (&node, pid) in nodes.iter().zip(self.signal(nodes, signal)) {
            wait::until(&format!("node {node} to end"), || self.pid(node) != Some(pid));
        }
    }

    #[track_caller]
    fn signal(&self, nodes: &[NodeId], signal: Signal) -> Vec<u32> {
        let pids: Option<Vec<u32>> = nodes.iter().map(|&node| self.pid(node)).collect();
        let Some(pids) = pids else { panic!("one of nodes {nodes:?} is not running") };
        pids.iter().for_each(|&pid| process::signal(pid, signal).expect("cannot signal a node"));
        pids
    }
}
