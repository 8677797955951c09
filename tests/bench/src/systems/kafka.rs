//! Apache Kafka: three servers, each a broker and a controller.

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use ferrymq_tests::{Process, Sandbox, programs};

use super::Servers;
use crate::generator::{Generator, JVM_FLAGS, Outcome};
use crate::workload::{Pace, Workload};

const PORT: u16 = 9092;
const CONTROLLER_PORT: u16 = 9093;
const SETTINGS: &str = "
process.roles=broker,controller
controller.listener.names=CONTROLLER
log.dirs=data
num.partitions=8
default.replication.factor=3
min.insync.replicas=2
";

pub struct Kafka {
    servers: Vec<Process>,
    entry: SocketAddr,
    sandbox: Arc<Sandbox>,
}

impl Kafka {
    pub fn start(sandbox: Arc<Sandbox>) -> Self {
        let ips = sandbox.addresses(3);
        let voters = Vec::from_iter(ips.iter().zip(1..).map(|(ip, node)| format!("{node}@{ip}:{CONTROLLER_PORT}")));
        let server = |(ip, node): (&Ipv4Addr, u32)| {
            let (folder, voters) = (sandbox.folder("kafka"), voters.join(","));
            let listeners = format!("PLAINTEXT://{ip}:{PORT},CONTROLLER://{ip}:{CONTROLLER_PORT}");
            let settings =
                format!("node.id={node}\nlisteners={listeners}\ncontroller.quorum.voters={voters}{SETTINGS}");
            fs::write(folder.join("settings"), settings).expect("cannot write Kafka's settings");
            let (java, log) = (|| programs::java_with("kafka", &folder, JVM_FLAGS), folder.join("output.log"));
            let format =
                ["kafka.tools.StorageTool", "format", "--cluster-id=ferrymq-bench-00000000", "--config=settings"];
            let formatted = Process::spawn(java().args(format), &log).wait();
            assert!(formatted.is_ok_and(|status| status.success()), "cannot format Kafka's storage");
            Process::spawn(java().args(["kafka.Kafka", "settings"]), &log)
        };
        Self { servers: ips.iter().zip(1..).map(server).collect(), entry: (ips[0], PORT).into(), sandbox }
    }
}

impl Servers for Kafka {
    fn pids(&self) -> Vec<u32> {
        self.servers.iter().map(|server| server.id()).collect()
    }

    /// All to one topic, so that the warm-up creates it.
    fn generate(&mut self, workload: Workload, pace: Pace) -> anyhow::Result<Outcome> {
        let flags = [workload.flags(pace), vec!["--topic=bench".to_owned()]].concat();
        Generator::java(&self.sandbox, "kafka", self.entry, &flags).finish()
    }
}
