//! The options of one test.

use std::fmt;
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use ferrymq_tests::programs;

use crate::fault::Choice;
use crate::spelling::spell;

/// The default of `--memory-max`, in MiB.
pub const MEMORY_MAX: u64 = 4096;
const FAULTS_IN_NAME_LEN_MAX: usize = 48;

#[derive(Args, Clone, Debug)]
pub struct Test {
    #[arg(long, value_enum, default_value = "queue")]
    pub workload: Workload,
    /// Kinds of fault, families of them (kill, partition, power, disk, slow, alike, operator), or all
    #[arg(long, value_name = "KIND,...", default_value = "all")]
    pub nemesis: Choice,
    /// The Java clients run the queue, timers and transactions workloads
    #[arg(long, value_enum, default_value = "both")]
    pub client: Client,
    /// How many nodes each group has
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(3..=9))]
    pub nodes: u32,
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=4))]
    pub groups: u32,
    /// For how long new faults begin
    #[arg(long, default_value_t = 60, value_parser = clap::value_parser!(u64).range(1..=3600))]
    pub seconds: u64,
    /// Go on until this many faults have taken effect, for at most ten times --seconds
    #[arg(long, value_name = "COUNT", default_value_t = 1)]
    pub faults: usize,
    /// How long each fault lasts [default: from 0.5 to 6]
    #[arg(long, value_name = "SECONDS")]
    pub hold: Option<u32>,
    /// The most faults at one time
    #[arg(long, value_name = "COUNT", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=5))]
    pub together: u32,
    /// Fail if a group's term rises by more than this, or at all in the 10 s after the last heal
    #[arg(long, value_name = "COUNT")]
    pub elections_max: Option<u64>,
    /// Fail if no write to a group succeeds for longer than this
    #[arg(long, value_name = "SECONDS")]
    pub pause_max: Option<u64>,
    /// Change a setting on every node
    #[arg(long = "set", value_name = "KEY=VALUE", value_parser = setting)]
    pub settings: Vec<(String, String)>,
    /// Switch on a bug in a binary that was built with planted ones
    #[arg(long, value_name = "BUG")]
    pub plant: Option<String>,
    #[arg(long, default_value_t = 1)]
    pub seed: u64,
    /// End the test if its processes together hold more memory than this
    #[arg(long, value_name = "MIB", default_value_t = MEMORY_MAX)]
    pub memory_max: u64,
    /// Where the test makes the folder for its report and logs
    #[arg(long, value_name = "DIR", default_value_os_t = default_out())]
    pub out: PathBuf,
}

pub fn default_out() -> PathBuf {
    programs::target().join("chaos")
}

impl Test {
    pub fn name(&self) -> String {
        let Self { workload, client, nodes, groups, seed, .. } = self;
        let faults = match self.nemesis.text() {
            text if text.len() > FAULTS_IN_NAME_LEN_MAX => format!("{}-kinds", self.nemesis.kinds.len()),
            text => text.replace(',', "+"),
        };
        format!("{workload}-{client}-{groups}x{nodes}-{faults}-{seed}")
    }

    pub fn folder(&self) -> PathBuf {
        programs::repository().join(&self.out).join(self.name())
    }
}

fn setting(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=').map(|(key, value)| (key.to_owned(), value.to_owned())).ok_or("write KEY=VALUE")
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Workload {
    Queue,
    Ordered,
    Offsets,
    Locks,
    Timers,
    Transactions,
    Leases,
    Dedup,
    Application,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Client {
    /// The harness's own clients of both protocols, side by side
    Both,
    Remoting,
    Grpc,
    /// rocketmq-client 4
    Java4,
    /// rocketmq-client 5
    Java5,
    /// rocketmq-client-java, the gRPC SDK
    JavaGrpc,
}

impl Client {
    pub fn is_stock(self) -> bool {
        matches!(self, Self::Java4 | Self::Java5 | Self::JavaGrpc)
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        spell(self, out)
    }
}

impl fmt::Display for Client {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        spell(self, out)
    }
}
