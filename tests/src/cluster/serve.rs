//! Nodes that are `ferrymq serve` processes of the test itself.

use std::collections::BTreeMap;
use std::env;
use std::fmt::Display;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{NodeId, Supervisor, clock};
use crate::process::Process;
use crate::{PEER_PORT, programs};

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
