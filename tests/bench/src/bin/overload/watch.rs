//! What is observed beside a load: the nodes' memory, the term, and a client that behaves.

use std::fs;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::Context;
use ferrymq_tests::{BROKER_PORT, Cluster, NodeId, Raw, wait};
use ferrymq_wire::response;

use crate::ledger::BODY_BYTES;

const QUIET_INTERVAL: Duration = Duration::from_millis(50);

pub fn reset_peaks(cluster: &Cluster) -> anyhow::Result<()> {
    cluster.nodes().into_iter().try_for_each(|node| Ok(fs::write(process_file(cluster, node, "clear_refs")?, "5")?))
}

/// Each node's highest resident size since [`reset_peaks`]. The kernel keeps it, so no spike is missed.
pub fn peaks_mib(cluster: &Cluster) -> anyhow::Result<Vec<u64>> {
    let peak = |node| {
        let status = fs::read_to_string(process_file(cluster, node, "status")?)?;
        let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        Ok(kib.context("the kernel reports no peak")?.trim().parse::<u64>()?.div_ceil(1024))
    };
    cluster.nodes().into_iter().map(peak).collect()
}

fn process_file(cluster: &Cluster, node: NodeId, name: &str) -> anyhow::Result<String> {
    Ok(format!("/proc/{}/{name}", cluster.pid(node).with_context(|| format!("node {node} has ended"))?))
}

pub fn term(cluster: &Cluster) -> u64 {
    wait::for_some("the leader's term", || cluster.health(cluster.leader())).term
}

/// Sends one message at a time to the node under load, and never retries.
pub struct Quiet {
    stop: Sender<()>,
    thread: JoinHandle<QuietSends>,
}

#[derive(Default)]
pub struct QuietSends {
    pub failed: u64,
    /// How long each took, the quickest first.
    pub times: Vec<Duration>,
}

impl Quiet {
    pub fn start(cluster: &Cluster, node: NodeId) -> Self {
        cluster.create_topic("quiet", 1);
        let (address, mut raw, (stop, stopped)) =
            ((cluster.ip(node), BROKER_PORT), cluster.raw_to(node), mpsc::channel());
        let thread = thread::spawn(move || {
            let mut sends = QuietSends::default();
            while stopped.recv_timeout(QUIET_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                let start = Instant::now();
                let answer = raw.try_call(Raw::send_request("quiet", 0, vec![b'x'; BODY_BYTES]));
                sends.failed += u64::from(!answer.is_ok_and(|answer| answer.code == response::SUCCESS));
                sends.times.push(start.elapsed());
                if raw.is_closed() {
                    raw = Raw::connect(address);
                }
            }
            sends.times.sort();
            sends
        });
        Self { stop, thread }
    }

    pub fn stop(self) -> QuietSends {
        drop(self.stop);
        self.thread.join().expect("the quiet client cannot reach its node")
    }
}
