//! Killing, stopping, pausing and restarting nodes, and stepping their clocks. Each call returns once it has taken effect.

use rustix::process::Signal;

use super::{Cluster, NodeId};
use crate::wait;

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
        self.signal(nodes, Signal::STOP);
        let is_paused = |&node| self.supervisor.lock().is_paused(node);
        wait::until(&format!("nodes {nodes:?} to freeze"), || nodes.iter().all(is_paused));
    }

    #[track_caller]
    pub fn resume(&self, nodes: &[NodeId]) {
        self.signal(nodes, Signal::CONT);
    }

    /// Steps the wall clocks of `nodes`, running or not, to so many hours from the true time. This also lets a test
    /// make a timer due at a moment of its choice.
    pub fn set_clocks(&self, nodes: &[NodeId], hours: i32) {
        self.set_clocks_in_seconds(nodes, 3600 * i64::from(hours));
    }

    pub fn set_clocks_in_seconds(&self, nodes: &[NodeId], seconds: i64) {
        nodes.iter().for_each(|&node| self.supervisor.lock().set_clock(node, seconds));
    }

    #[track_caller]
    fn end(&self, nodes: &[NodeId], signal: Signal) {
        for (&node, start_id) in nodes.iter().zip(self.signal(nodes, signal)) {
            wait::until(&format!("node {node} to end"), || self.supervisor.lock().start_id(node) != Some(start_id));
        }
    }

    /// Returns the start id that each of the nodes had.
    #[track_caller]
    fn signal(&self, nodes: &[NodeId], signal: Signal) -> Vec<u32> {
        let mut supervisor = self.supervisor.lock();
        let start_ids: Option<Vec<u32>> = nodes.iter().map(|&node| supervisor.start_id(node)).collect();
        let Some(start_ids) = start_ids else { panic!("one of nodes {nodes:?} is not running") };
        supervisor.signal(nodes, signal);
        start_ids
    }
}
