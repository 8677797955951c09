//! The nodes of one test, which take turns, and the supervisor that does to them what signals do to a process.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};
use std::thread;
use std::time::{Duration, Instant};

use ferrymq_node::Node;
use ferrymq_node::settings::{Settings, Sources};
use ferrymq_raft::Error;
use ferrymq_tests::{Launch, NodeId, Supervisor, runtime};
use rustix::process::Signal;
use tokio_util::sync::CancellationToken;

use super::instance::{self, Instance};
use super::logs;
use super::os::{TIME, Time};

/// A child process of any test holds a copy of every socket and file lock until it has called `exec`. So a start that
/// finds one of its own taken is repeated this often, after a pause in real time.
const START_ATTEMPTS: u32 = 200;
const START_PAUSE: Duration = Duration::from_millis(10);

thread_local! {
    /// The machines of each cluster, by the cluster's folder.
    static CLUSTERS: RefCell<BTreeMap<PathBuf, BTreeMap<NodeId, Machine>>> = const { RefCell::new(BTreeMap::new()) };
}

/// Adds a cluster to this thread's simulation, which begins with the first.
pub fn supervise(folder: &Path, arguments: Vec<String>) -> Box<dyn Supervisor> {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        instance::install();
        logs::install();
    });
    if CLUSTERS.with_borrow(BTreeMap::is_empty) {
        let wall = Duration::from_millis(ferrymq_tests::now_ms());
        TIME.set(Some(Time { monotonic: Duration::ZERO, wall }));
        runtime::simulate(Some(tick));
    }
    CLUSTERS.with_borrow_mut(|clusters| clusters.insert(folder.to_owned(), BTreeMap::new()));
    Box::new(InProcess { folder: folder.to_owned(), arguments })
}

fn tick(step: Duration) {
    TIME.set(TIME.get().map(|Time { monotonic, wall }| Time { monotonic: monotonic + step, wall: wall + step }));
    CLUSTERS.with_borrow_mut(|clusters| clusters.values_mut().flat_map(BTreeMap::values_mut).for_each(Machine::tick));
}

/// What outlasts a node's starts: its clock and its log file.
struct Machine {
    skew_seconds: i64,
    log: Arc<File>,
    starts: u32,
    process: Option<Process>,
}

/// What would be one process of the binary.
struct Process {
    node: Arc<Node>,
    stop: CancellationToken,
    is_paused: bool,
    failed_starts: u32,
    instance: Instance,
}

impl Machine {
    fn tick(&mut self) {
        if self.process.as_ref().is_some_and(|process| !process.is_paused) {
            self.enter(|machine| machine.process = machine.process.take().and_then(|it| it.take_turn(&machine.log)));
        }
    }

    /// Does `work` with this machine's wall clock and log file.
    fn enter(&mut self, work: impl FnOnce(&mut Self)) {
        let time = TIME.get().expect("a cluster is used only on its test's thread");
        let seconds = time.wall.as_secs().saturating_add_signed(self.skew_seconds);
        TIME.set(Some(Time { wall: Duration::new(seconds, time.wall.subsec_nanos()), ..time }));
        logs::FILE.set(Some(self.log.clone()));
        work(self);
        logs::FILE.set(None);
        TIME.set(Some(time));
    }
}

impl Process {
    fn start(settings: Settings) -> anyhow::Result<Self> {
        let (mut node, stop, start) = (Node::new(settings)?, CancellationToken::new(), Instant::now());
        // The product reads this clock from the kernel, past the C library.
        node.raft_options.uptime = Arc::new(move || start.elapsed().as_millis() as u64);
        let node = Arc::new(node);
        Ok(Self {
            instance: Instance::start(node.clone(), stop.clone()),
            node,
            stop,
            is_paused: false,
            failed_starts: 0,
        })
    }

    /// Returns `None` if the process has ended.
    fn take_turn(mut self, mut log: &File) -> Option<Self> {
        let Some(ended) = self.instance.take_turn() else { return Some(self) };
        let error = ended.err()?;
        let text = format!("{error:#}");
        if let Some(Error::Restart(cause)) = error.downcast_ref() {
            tracing::warn!(cause, "starting again");
        } else if text.contains("in use") && self.failed_starts < START_ATTEMPTS {
            self.failed_starts += 1;
            thread::sleep(START_PAUSE);
        } else {
            writeln!(log, "error: {text}").expect("cannot write a node's log");
            return None;
        }
        // The new instance opens nothing before its first turn, and by then the old one is gone.
        self.instance = Instance::start(self.node.clone(), self.stop.clone());
        Some(self)
    }
}

struct InProcess {
    folder: PathBuf,
    arguments: Vec<String>,
}

impl InProcess {
    fn with<T>(&self, node: NodeId, work: impl FnOnce(&mut Machine) -> T) -> T {
        let new = || {
            let log = File::options().create(true).append(true).open(self.folder.join(format!("node-{node}.log")));
            Machine { skew_seconds: 0, log: log.expect("cannot open a node's log").into(), starts: 0, process: None }
        };
        CLUSTERS.with_borrow_mut(|clusters| {
            let machines = clusters.get_mut(&self.folder).expect("a cluster is used only on its test's thread");
            work(machines.entry(node).or_insert_with(new))
        })
    }

    fn settings(&self, node: NodeId, launch: &Launch) -> anyhow::Result<Settings> {
        let Launch { ip, peers, data_dir, arguments, binary, environment, preload, wrapper } = launch;
        let needs_process = binary.is_some() || !(environment.is_empty() && preload.is_empty() && wrapper.is_empty());
        anyhow::ensure!(!needs_process, "only a process can be started as {launch:?}");
        let sets = self.arguments.iter().chain(arguments);
        let sets = sets.map(|it| it.strip_prefix("--set=").expect("a node in process takes only `--set`").to_owned());
        let data_dir = data_dir.clone().unwrap_or_else(|| self.folder.join(format!("node-{node}")));
        let flags = vec![
            ("data_dir", data_dir.display().to_string()),
            ("listen", ip.to_string()),
            ("node_id", node.to_string()),
            ("peers", peers.clone()),
        ];
        Ok(Settings::load_for_start(&Sources { sets: sets.collect(), flags, ..Sources::default() })?.0)
    }
}

impl Supervisor for InProcess {
    fn start(&mut self, node: NodeId, launch: &Launch) {
        let process = self.settings(node, launch).and_then(Process::start);
        let process = process.unwrap_or_else(|error| panic!("cannot start node {node}: {error:#}"));
        self.with(node, |machine| {
            assert!(machine.process.is_none(), "node {node} is still running");
            (machine.process, machine.starts) = (Some(process), machine.starts + 1);
        });
    }

    fn pid(&mut self, _: NodeId) -> Option<u32> {
        panic!("a node in process has no process id; ask `Cluster::is_running`");
    }

    fn set_clock(&mut self, node: NodeId, seconds: i64) {
        self.with(node, |machine| machine.skew_seconds = seconds);
    }

    fn start_id(&mut self, node: NodeId) -> Option<u32> {
        self.with(node, |machine| machine.process.is_some().then_some(machine.starts))
    }

    fn signal(&mut self, nodes: &[NodeId], signal: Signal) {
        let deliver = |machine: &mut Machine| match (signal, &mut machine.process) {
            (Signal::KILL, process) => *process = None,
            (Signal::TERM, Some(process)) => process.stop.cancel(),
            (Signal::STOP | Signal::CONT, Some(process)) => process.is_paused = signal == Signal::STOP,
            _ => panic!("cannot deliver {signal:?}"),
        };
        nodes.iter().for_each(|&node| self.with(node, |machine| machine.enter(deliver)));
    }

    fn is_paused(&mut self, node: NodeId) -> bool {
        self.with(node, |machine| machine.process.as_ref().is_some_and(|process| process.is_paused))
    }
}

impl Drop for InProcess {
    fn drop(&mut self) {
        drop(CLUSTERS.with_borrow_mut(|clusters| clusters.remove(&self.folder)));
        if CLUSTERS.with_borrow(BTreeMap::is_empty) {
            runtime::simulate(None);
            TIME.set(None);
        }
    }
}
