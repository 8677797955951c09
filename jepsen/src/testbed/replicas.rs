//! Looks at the replicas' own files, once the faults are over.

use std::path::Path;
use std::time::{Duration, Instant};

use ferrymq_tests::{NodeId, programs};
use rustix::process::Signal;
use serde_json::Value;

use super::{Group, try_run, within};

/// How long a group must be idle. It exceeds the nodes' `flush_interval`, since only what is flushed can be compared.
const QUIET: Duration = Duration::from_millis(1500);

impl Group {
    /// Kills the nodes when they are idle, and returns what `ferrymq inspect` says of each. All have then applied the
    /// same entries.
    pub fn inspect_at_rest(&self, patience: Duration) -> Result<Vec<Value>, String> {
        let deadline = Instant::now() + patience;
        let left = || deadline.saturating_duration_since(Instant::now());
        loop {
            self.wait_until_idle(left())?;
            self.end(&self.nodes(), Signal::KILL);
            let found = self.nodes().into_iter().map(|node| self.inspect(node)).collect::<Result<Vec<_>, _>>()?;
            if found.iter().all(|it| it["index"]["next_index"] == found[0]["index"]["next_index"]) {
                return Ok(found);
            }
            self.wait_until_whole(left())?;
        }
    }

    fn wait_until_idle(&self, patience: Duration) -> Result<(), String> {
        let (mut last, mut since) = (Vec::new(), Instant::now());
        let is_idle = within(patience, || {
            let applied = Vec::from_iter(self.nodes().into_iter().map(|node| self.applied(node)));
            if applied != last || applied.iter().any(|index| index.is_none() || *index != applied[0]) {
                (last, since) = (applied, Instant::now());
            }
            since.elapsed() >= QUIET
        });
        let trouble = || format!("the nodes of {} do not come to rest at one entry: {last:?}", self.cluster.group());
        is_idle.then_some(()).ok_or_else(trouble)
    }

    fn inspect(&self, node: NodeId) -> Result<Value, String> {
        let dir = self.cluster.data_dir(node);
        let output = programs::ferrymq(Path::new("/")).args(["inspect", "--json"]).arg(dir).output();
        let output = output.expect("cannot run ferrymq inspect");
        let cause = |_| format!("cannot inspect {}: {}", self.name_of(node), String::from_utf8_lossy(&output.stderr));
        serde_json::from_slice(&output.stdout).map_err(cause)
    }

    /// Copies the nodes' data into `folder`, because the disks end with the test.
    pub fn keep_data(&self, folder: &Path) {
        self.end(&self.nodes(), Signal::KILL);
        for node in self.nodes().into_iter().filter(|&node| !self.cluster.data_dir(node).starts_with(folder)) {
            let copy = folder.join(format!("data-{}-{node}", self.cluster.group()));
            _ = try_run("cp -a --sparse=always", &[&self.cluster.data_dir(node), &copy]);
        }
    }
}
