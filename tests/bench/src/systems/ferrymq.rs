//! FerryMQ, with its default settings.

use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::sync::Arc;

use anyhow::ensure;
use ferrymq_tests::{BROKER_PORT, Cluster, GRPC_PORT, NAME_PORT, Sandbox};
use rustix::fs::{Advice, fadvise};
use serde::Deserialize;

use super::Servers;
use super::endpoints::Endpoints;
use crate::generator::{Generator, Outcome};
use crate::workload::{Pace, Workload};

const COLD_TOPIC: &str = "Cold";
/// The size of the backlog, which is more than the reader gets through in a measurement of the default length.
const COLD_MESSAGES: u64 = 1_000_000;

#[derive(Deserialize)]
struct ColdRead {
    messages_per_second: f64,
    reached_the_end: bool,
}

pub struct FerryMq {
    pub cluster: Cluster,
}

impl FerryMq {
    pub fn start(sandbox: Arc<Sandbox>, has_group_address: bool) -> Self {
        let builder = Cluster::serve().within(&sandbox).set("segment_size", "64MiB");
        Self { cluster: if has_group_address { builder } else { builder.without_group_address() }.start() }
    }

    /// Runs `ferrymq bench produce`, none of whose sends may fail.
    pub fn produce(&self, topic: &str, flags: &str) -> anyhow::Result<Outcome> {
        let flags = flags.split_whitespace().map(str::to_owned).collect();
        let outcome = self.endpoints(self.cluster.address()).produce(topic, flags)?;
        ensure!(outcome.failed == 0, "cannot send to {topic}: {}", outcome.first_failure.unwrap_or_default());
        Ok(outcome)
    }

    pub fn fill(&self, topic: &str, messages: u64, flags: &str) -> anyhow::Result<()> {
        self.produce(topic, &format!("--messages={messages} --read=never {flags}")).map(drop)
    }

    fn endpoints(&self, ip: Ipv4Addr) -> Endpoints<'_> {
        let [name_server, broker, grpc] = [NAME_PORT, BROKER_PORT, GRPC_PORT].map(|port| (ip, port).into());
        Endpoints { sandbox: self.cluster.sandbox(), name_server, broker, grpc }
    }
}

impl Servers for FerryMq {
    fn pids(&self) -> Vec<u32> {
        self.cluster.nodes().into_iter().filter_map(|node| self.cluster.pid(node)).collect()
    }

    fn prepare(&mut self, workload: Workload) -> anyhow::Result<()> {
        if workload == Workload::Backlog {
            self.fill(COLD_TOPIC, COLD_MESSAGES, "")?;
            for file in fs::read_dir(self.cluster.data_dir(self.cluster.leader()).join("log"))? {
                // The spare segment may have been renamed since.
                File::open(file?.path()).iter().try_for_each(|file| fadvise(file, 0, None, Advice::DontNeed))?;
            }
        }
        Ok(())
    }

    fn generate(&mut self, workload: Workload, pace: Pace) -> anyhow::Result<Outcome> {
        let (cluster, endpoints) = (&self.cluster, self.endpoints(self.cluster.address()));
        match workload {
            Workload::Follower => {
                self.endpoints(cluster.ip(cluster.others(cluster.leader())[0])).generate(workload, pace)
            }
            Workload::Pause => endpoints.pause(pace, || _ = cluster.kill_leader()),
            Workload::Backlog => {
                let flags = [format!("--topic={COLD_TOPIC}"), format!("--seconds={}", pace.warmup + pace.seconds)];
                let reader = Generator::own(endpoints.sandbox, "consume", endpoints.name_server, &flags);
                let outcome = endpoints.generate(workload, pace)?;
                let read: ColdRead = reader.finish()?;
                ensure!(!read.reached_the_end, "the backlog ran out; lower --seconds");
                Ok(Outcome { cold_reads_per_second: Some(read.messages_per_second), ..outcome })
            }
            _ => endpoints.generate(workload, pace),
        }
    }
}
