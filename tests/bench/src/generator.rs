//! Load generators: programs that end by printing one JSON object.

use std::fs;
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::Context;
use ferrymq_tests::{Process, Sandbox, programs};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

/// A JVM with all its compilers, and the collector that costs least on few cores.
pub const JVM_FLAGS: &[&str] =
    &["-Xms2g", "-Xmx2g", "-XX:+UseParallelGC", "-XX:-UsePerfData", "-XX:+DisplayVMOutputToStderr", "-Duser.home=."];

#[derive(Deserialize)]
pub struct Outcome {
    #[serde(flatten)]
    pub sending: Span,
    pub reading: Option<Span>,
    pub failed: u64,
    pub first_failure: Option<String>,
    pub longest_pause_ms: Option<f64>,
    /// The rate of a second generator, if one ran beside this one.
    #[serde(skip)]
    pub cold_reads_per_second: Option<f64>,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Span {
    pub messages_per_second: f64,
    pub latency_ms: Option<Latency>,
    pub started_unix_ms: u64,
    pub measured_seconds: f64,
}

#[derive(Clone, Copy, Deserialize, Serialize)]
pub struct Latency {
    pub p50: f64,
    pub p99: f64,
    pub p999: f64,
}

pub struct Generator {
    process: Process,
    log: PathBuf,
}

impl Generator {
    /// `command` is given a folder of its own.
    pub fn start(sandbox: &Sandbox, flags: &[String], command: impl FnOnce(&Path) -> Command) -> Self {
        let folder = sandbox.folder("generator");
        let log = folder.join("errors.log");
        Self { process: Process::spawn_with_stdout(command(&folder).args(flags), Stdio::piped(), &log), log }
    }

    /// Starts `ferrymq bench VERB`.
    pub fn own(sandbox: &Sandbox, verb: &str, name_server: SocketAddr, flags: &[String]) -> Self {
        Self::start(sandbox, flags, |folder| {
            let mut command = programs::ferrymq(folder);
            command.args(["bench", verb, "--json", &format!("--server={name_server}")]);
            command
        })
    }

    /// Starts a generator that uses the stock client of `program`.
    pub fn java(sandbox: &Sandbox, program: &str, server: SocketAddr, flags: &[String]) -> Self {
        Self::start(sandbox, flags, |folder| {
            let mut command = programs::java_with(program, folder, JVM_FLAGS);
            command.args(["ferrymq.Load", &format!("--server={server}")]);
            command
        })
    }

    pub fn finish<T: DeserializeOwned>(mut self) -> anyhow::Result<T> {
        let output = io::read_to_string(self.process.stdout.take().expect("its output is piped"))?;
        let errors = || fs::read_to_string(&self.log).unwrap_or_default();
        serde_json::from_str(output.lines().last().unwrap_or_default())
            .with_context(|| format!("the load generator gave no report: {}", errors().trim()))
    }
}
