//! Nodes that are `ferrymq serve` processes of the test itself.

use std::collections::BTreeMap;
use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::clock;
use super::supervisor::{Launch, NodeId, Supervisor};
use crate::process::Process;
use crate::programs;

pub struct Serve {
    folder: PathBuf,
    arguments: Vec<String>,
    has_own_clocks: bool,
    processes: BTreeMap<NodeId, Process>,
}

impl Serve {
    pub fn new(folder: &Path, arguments: Vec<String>, has_own_clocks: bool) -> Self {
        Self { folder: folder.to_owned(), arguments, has_own_clocks, processes: BTreeMap::new() }
    }
}

impl Supervisor for Serve {
    fn pid(&mut self, node: NodeId) -> Option<u32> {
        let process = self.processes.get_mut(&node)?;
        (!process.has_ended()).then(|| process.id())
    }

    fn set_clock(&mut self, node: NodeId, seconds: i64) {
        assert!(self.has_own_clocks, "the cluster was not started `with_own_clocks`");
        clock::set(&self.folder, node, seconds);
    }

    fn start(&mut self, node: NodeId, launch: &Launch) {
        assert!(self.pid(node).is_none(), "node {node} is still running");
        let mut command = wrapped(programs::ferrymq_at(launch.binary.as_deref(), &self.folder), &launch.wrapper);
        let data_dir = launch.data_dir.clone().unwrap_or_else(|| format!("node-{node}").into());
        command.args(["serve", "--stop-with-stdin"]).args(&self.arguments).args(&launch.arguments).args([
            format!("--data-dir={}", data_dir.display()),
            format!("--listen={}", launch.ip),
            format!("--node-id={node}"),
            format!("--peers={}", launch.peers),
        ]);
        let mut preload = launch.preload.clone();
        if self.has_own_clocks {
            preload.push(clock::install(&mut command, &self.folder, node));
        }
        command.env("LD_PRELOAD", env::join_paths(preload).expect("a library's path has no colon"));
        command.envs(launch.environment.iter().cloned());
        self.processes.insert(node, Process::spawn(&mut command, &self.folder.join(format!("node-{node}.log"))));
    }
}

fn wrapped(inner: Command, wrapper: &[String]) -> Command {
    let Some((program, arguments)) = wrapper.split_first() else { return inner };
    let mut command = Command::new(program);
    command.args(arguments).arg(inner.get_program()).current_dir(inner.get_current_dir().expect("it has a folder"));
    command.env_clear().envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?))));
    command.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin");
    command
}
