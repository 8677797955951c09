//! What an operator sees and does: the commands of the binary, and the metrics.

use std::process::Stdio;

use serde_json::Value;

use super::{Cluster, NodeId};
use crate::{Caller, programs, runtime, wait};

impl Cluster {
    /// Runs `ferrymq` beside the data directories, with `node` as its server. Returns its output, or else that and its
    /// error. `command` is split at spaces.
    pub fn try_run(&self, node: NodeId, command: &str) -> Result<String, String> {
        self.try_run_as(&self.operator, node, command)
    }

    pub fn try_run_as(&self, caller: &Caller, node: NodeId, command: &str) -> Result<String, String> {
        let mut program = programs::ferrymq_at(self.launch(node).binary.as_deref(), &self.folder);
        program.args(command.split(' ')).env("FERRYMQ_SERVER", self.ip(node).to_string()).stdin(Stdio::null());
        program.args(caller.tls_flags()).envs(caller.variables());
        let output = runtime::outside(|| program.output()).expect("cannot run ferrymq");
        let [out, error] = [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
        if output.status.success() { Ok(out) } else { Err(out + &error) }
    }

    #[track_caller]
    pub fn run(&self, node: NodeId, command: &str) -> String {
        self.try_run(node, command).unwrap_or_else(|error| panic!("`{command}` has failed: {error}"))
    }

    /// Asserts that the command fails, with these words.
    #[track_caller]
    pub fn assert_refuses(&self, node: NodeId, command: &str, words: &str) {
        let answer = self.try_run(node, command);
        assert!(answer.as_ref().is_err_and(|error| error.contains(words)), "`{command}` gave {answer:?}");
    }

    /// This group's members, as `cluster status --json` gives them at `node`.
    #[track_caller]
    pub fn members(&self, node: NodeId) -> Vec<Value> {
        let status = self.run(node, &format!("cluster status --json --group {}", self.group));
        let mut status: Value = serde_json::from_str(&status).expect("the status is JSON");
        serde_json::from_value(status["groups"][0]["members"].take()).expect("the status lists members")
    }

    /// Waits until the node is ready and leads.
    #[track_caller]
    pub fn make_leader(&self, node: NodeId) {
        wait::for_ok(&format!("node {node} to lead"), || {
            let said = self.try_run(node, &format!("cluster transfer {node}"))?;
            self.health(node).filter(|health| health.ready && health.leader).ok_or(said)
        });
    }

    /// `sample` is a name without its prefix, with any labels. Waits for an answer, which may lack it.
    #[track_caller]
    pub fn metric(&self, node: NodeId, sample: &str) -> Option<u64> {
        let (_, body) = wait::for_ok(&format!("the metrics of node {node}"), || self.http(node, "/metrics"));
        let start = format!("ferrymq_{sample} ");
        body.lines().find_map(|line| line.strip_prefix(&start)?.parse().ok())
    }

    /// Waits until the node is unready, for a reason that has these words, and returns the reason.
    #[track_caller]
    pub fn wait_for_trouble(&self, node: NodeId, words: &str) -> String {
        wait::for_ok(&format!("node {node} to report {words:?}"), || {
            match self.health(node).and_then(|health| health.reason) {
                Some(reason) if reason.contains(words) => Ok(reason),
                other => Err(other),
            }
        })
    }
}
