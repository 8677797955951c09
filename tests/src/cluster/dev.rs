//! Nodes that are children of `ferrymq dev --nodes 3`, known by what it prints.

use std::fs;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use rustix::process::Signal;

use super::{Launch, NodeId, Supervisor};
use crate::process::{self, Process};
use crate::{programs, wait};

pub struct Dev {
    process: Process,
    console: PathBuf,
}

impl Dev {
    /// Returns once the process ids are known. The nodes take the three addresses after `address`.
    pub fn start(folder: &Path, address: Ipv4Addr, arguments: &[String]) -> Self {
        let console = folder.join("dev.log");
        let mut command = programs::ferrymq(folder);
        command.args(["dev", "--nodes=3", &format!("--listen={address}"), "--data-dir"]).arg(folder).args(arguments);
        let mut dev = Self { process: Process::spawn(&mut command, &console), console };
        wait::until("`ferrymq dev` to list its nodes", || {
            assert!(!dev.process.has_ended(), "`ferrymq dev` has ended");
            (1..=3).all(|id| dev.pid(id).is_some())
        });
        dev
    }
}

impl Supervisor for Dev {
    fn pid(&mut self, node: NodeId) -> Option<u32> {
        let console = fs::read_to_string(&self.console).unwrap_or_default();
        let lines = || console.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        let prefix = format!("node {node}  pid ");
        let pid = lines().rev().find_map(|line| line.strip_prefix(&prefix)?.split(' ').next()?.parse().ok())?;
        let ended = format!("pid {pid} (node {node}) ended");
        lines().all(|line| !line.starts_with(&ended)).then_some(pid)
    }

    fn set_clock(&mut self, _: NodeId, _: i64) {
        panic!("the nodes of `ferrymq dev` have no clocks of their own");
    }

    fn start(&mut self, node: NodeId, _: &Launch) {
        wait::for_some(&format!("`ferrymq dev` to restart node {node}"), || self.pid(node));
    }
}

impl Drop for Dev {
    fn drop(&mut self) {
        // The nodes of a `dev` that has ended are ending too, and their ids may be those of others by now.
        if self.process.has_ended() {
            return;
        }
        // Stopped first, so that it neither restarts the nodes nor frees their ids.
        let _ = process::signal(self.process.id(), Signal::STOP);
        for pid in (1..=3).filter_map(|node| self.pid(node)) {
            let _ = process::signal(pid, Signal::KILL);
        }
    }
}
