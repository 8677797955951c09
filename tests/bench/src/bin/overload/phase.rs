//! The kinds of overload, and the steps that they share.

use std::fmt;
use std::rc::Rc;
use std::time::Duration;

use anyhow::ensure;
use clap::ValueEnum;
use ferrymq_tests::{BROKER_PORT, Cluster, GRPC_PORT, wait};
use tokio::task::LocalSet;
use tokio::time::Instant;

use crate::crowd::Crowd;
use crate::ledger::{Ledger, QUEUES};
use crate::report::Report;
use crate::senders::Senders;
use crate::watch::{self, Quiet};
use crate::{grpc, stallers};

const FEW: usize = 4;
const CAPACITY_IN_FLIGHT: u64 = 4096;
const CAPACITY_WARMUP: Duration = Duration::from_secs(1);
const CAPACITY_LENGTH: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Phase {
    /// Sends at the offered rate over four connections, without waiting for answers
    Few,
    /// The same from a crowd
    Crowd,
    /// A crowd that pulls mebibytes and never reads
    Unread,
    /// A crowd that sends half of a 4 MiB frame, or only its length
    Unfinished,
    /// A crowd of gRPC connections, each with four sends in flight
    Grpc,
    /// Sends at the offered rate from a crowd with TLS
    Tls,
}

#[derive(Clone, Copy)]
pub struct Plan {
    pub rate: u64,
    pub connections: usize,
    pub length: Duration,
}

impl fmt::Display for Phase {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.to_possible_value().expect("none is skipped").get_name())
    }
}

impl Phase {
    pub fn run(self, cluster: &Cluster, plan: Plan) -> anyhow::Result<Report> {
        let (topic, leader) = (self.to_string(), cluster.leader());
        cluster.create_topic(&topic, QUEUES);
        if self == Self::Unread {
            stallers::fill(&cluster.raw(), &topic);
        }
        let port = if self == Self::Grpc { GRPC_PORT } else { BROKER_PORT };
        let (crowd, ledger) = (Crowd::at((cluster.ip(leader), port).into()), Rc::new(Ledger::default()));

        watch::reset_peaks(cluster)?;
        let (term_before, quiet) = (watch::term(cluster), Quiet::start(cluster, leader));
        let loaded = on_one_thread(self.load(crowd, &topic, plan, &ledger));
        // What is still unread when a connection closes is served too.
        wait::until("the crowd to leave", || cluster.metric(leader, "connections").unwrap_or(0) <= FEW as u64);
        let (quiet, peaks_mib) = (quiet.stop(), watch::peaks_mib(cluster)?);
        loaded?;
        let terms = [term_before, watch::term(cluster)];
        Ok(Report { phase: self, counts: ledger.audit(&cluster.raw(), &topic), peaks_mib, terms, quiet })
    }

    async fn load(self, crowd: Crowd, topic: &str, plan: Plan, ledger: &Rc<Ledger>) -> anyhow::Result<()> {
        let Plan { rate, connections, length } = plan;
        let streams = match self {
            Self::Few => crowd.open(FEW).await?,
            Self::Tls => crowd.slim().with_tls()?.open(connections).await?,
            _ => crowd.slim().open(connections).await?,
        };
        let end = Instant::now() + length;
        match self {
            Self::Few | Self::Crowd | Self::Tls => {
                let due = |elapsed: Duration| rate * elapsed.as_millis() as u64 / 1000;
                Senders::start(streams, topic, ledger).offer(end, due).await;
            }
            Self::Unread => stallers::pull_and_never_read(streams, topic, end, ledger).await,
            Self::Unfinished => stallers::leave_unfinished(streams, topic, end, ledger).await,
            Self::Grpc => grpc::send(streams, topic, end, ledger).await,
        }
        ledger.settle().await;
        Ok(())
    }
}

/// The sends a second that are acknowledged to senders who wait for their answers.
pub fn capacity(cluster: &Cluster) -> anyhow::Result<u64> {
    cluster.create_topic("capacity", QUEUES);
    let (crowd, ledger) = (Crowd::at((cluster.address(), BROKER_PORT).into()), Rc::new(Ledger::default()));
    on_one_thread(async {
        let mut senders = Senders::start(crowd.open(FEW).await?, "capacity", &ledger);
        let due = |_| ledger.acknowledged() + CAPACITY_IN_FLIGHT;
        senders.offer(Instant::now() + CAPACITY_WARMUP, due).await;
        let before = ledger.acknowledged();
        senders.offer(Instant::now() + CAPACITY_LENGTH, due).await;
        let capacity = (ledger.acknowledged() - before) / CAPACITY_LENGTH.as_secs();
        ensure!(capacity > 0, "the group acknowledges no sends");
        ledger.settle().await;
        Ok(capacity)
    })
}

/// The nodes need the other cores. Every task ends with `load`, and its connection with it.
fn on_one_thread<T>(load: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(LocalSet::new().run_until(load))
}
