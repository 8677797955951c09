//! Runs a workload against anything that speaks RocketMQ's protocols.

use std::net::SocketAddr;
use std::thread;
use std::time::Duration;

use ferrymq_tests::{Raw, Sandbox, wait};

use crate::generator::{Generator, Outcome};
use crate::workload::{Pace, Workload};

/// The broker name of every group here.
pub const GROUP: &str = ferrymq_tests::Cluster::GROUP;
const QUEUES: u32 = 8;
/// The client is a JVM too, whichever the broker is.
const JAVA_WARMUP_SECONDS: u32 = 15;
/// A slow system shows in its rate, and not as failed sends.
const TIMEOUT_SECONDS: u32 = 10;
const SENDS_BEFORE_KILL: u64 = 10;
const PAUSE_WARMUP_SECONDS: u32 = 3;
/// The stock client learns of a new master only from its route queries, which come this often.
const ROUTE_INTERVAL: Duration = Duration::from_secs(30);
/// The load outlasts the next route query.
const PAUSE_SECONDS: u32 = 35;

pub struct Endpoints<'a> {
    pub sandbox: &'a Sandbox,
    pub name_server: SocketAddr,
    pub broker: SocketAddr,
    pub grpc: SocketAddr,
}

impl Endpoints<'_> {
    pub fn generate(&self, workload: Workload, pace: Pace) -> anyhow::Result<Outcome> {
        if workload == Workload::JavaSends {
            return self.java(workload, Pace { warmup: JAVA_WARMUP_SECONDS, ..pace }).finish();
        }
        let mut flags = workload.flags(pace);
        match workload {
            Workload::Grpc => flags.push(format!("--grpc={}", self.grpc)),
            Workload::WarmUp => flags.push("--read=never".to_owned()),
            _ => {}
        }
        self.produce(&workload.topic(), flags)
    }

    pub fn produce(&self, topic: &str, mut flags: Vec<String>) -> anyhow::Result<Outcome> {
        flags.extend([format!("--topic={topic}"), format!("--broker={}", self.broker)]);
        flags.push(format!("--timeout={TIMEOUT_SECONDS}"));
        Generator::own(self.sandbox, "produce", self.name_server, &flags).finish()
    }

    pub fn pause(&self, pace: Pace, kill_leader: impl FnOnce()) -> anyhow::Result<Outcome> {
        let (topic, raw) = (Workload::Pause.topic(), Raw::connect(self.broker));
        let generator =
            self.java(Workload::Pause, Pace { warmup: PAUSE_WARMUP_SECONDS, seconds: PAUSE_SECONDS, ..pace });
        wait::until("the load to be under way", || raw.max_offset(&topic, 0) > SENDS_BEFORE_KILL);
        thread::sleep(ROUTE_INTERVAL.mul_f64(pace.phase).max(Duration::from_secs(PAUSE_WARMUP_SECONDS.into())));
        kill_leader();
        generator.finish()
    }

    fn java(&self, workload: Workload, pace: Pace) -> Generator {
        let topic = workload.topic();
        Raw::connect(self.broker).create_topic(&topic, QUEUES);
        Raw::connect(self.name_server).wait_for_route(&topic, GROUP);
        let flags = [workload.flags(pace), vec![format!("--topic={topic}")]].concat();
        Generator::java(self.sandbox, "rocketmq", self.name_server, &flags)
    }
}
