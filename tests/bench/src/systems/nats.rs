//! NATS JetStream on file, with its default settings.

use std::env;
use std::net::Ipv4Addr;
use std::process::Command;
use std::sync::Arc;

use ferrymq_tests::{Process, Sandbox, programs};

use super::Servers;
use crate::generator::{Generator, Outcome};
use crate::workload::{Pace, Workload};

const PORT: u16 = 4222;
const ROUTE_PORT: u16 = 6222;

pub struct Nats {
    servers: Vec<Process>,
    ips: Vec<Ipv4Addr>,
    sandbox: Arc<Sandbox>,
}

impl Nats {
    pub fn start(sandbox: Arc<Sandbox>, build: &str) -> Self {
        let ips = sandbox.addresses(3);
        let server = |ip: &Ipv4Addr| {
            let folder = sandbox.folder("nats");
            let mut server = Command::new(programs::target().join("nats").join(build));
            server.args(["--jetstream", "--cluster_name=bench", "--store_dir"]).arg(&folder).args([
                format!("--server_name=n{}", ip.octets()[3]),
                format!("--addr={ip}"),
                format!("--port={PORT}"),
                format!("--cluster=nats://{ip}:{ROUTE_PORT}"),
                format!("--routes={}", list(&ips, "nats://", ROUTE_PORT)),
            ]);
            Process::spawn(&mut server, &folder.join("output.log"))
        };
        Self { servers: ips.iter().map(server).collect(), ips, sandbox }
    }
}

impl Servers for Nats {
    fn pids(&self) -> Vec<u32> {
        self.servers.iter().map(|server| server.id()).collect()
    }

    fn generate(&mut self, workload: Workload, pace: Pace) -> anyhow::Result<Outcome> {
        let program = env::current_exe()?.with_file_name("nats_produce");
        let flags = [workload.flags(pace), vec![format!("--servers={}", list(&self.ips, "", PORT))]].concat();
        Generator::start(&self.sandbox, &flags, |_| Command::new(program)).finish()
    }
}

fn list(ips: &[Ipv4Addr], scheme: &str, port: u16) -> String {
    Vec::from_iter(ips.iter().map(|ip| format!("{scheme}{ip}:{port}"))).join(",")
}
