//! The brokers that are compared, each with three replicas.

mod endpoints;
mod ferrymq;
mod kafka;
mod nats;
mod rocketmq;

use std::fmt;
use std::sync::Arc;

use clap::ValueEnum;
use ferrymq_tests::Sandbox;
use serde::Serialize;

pub use self::ferrymq::FerryMq;
use self::kafka::Kafka;
use self::nats::Nats;
use self::rocketmq::{Mode, RocketMq};
use crate::generator::Outcome;
use crate::workload::{Pace, Workload};

/// The systems in the order of their turns. DLedger is first, since its rate sets that of [`Workload::Latency`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum System {
    Dledger,
    Ferrymq,
    FerrymqBalanced,
    NatsDebian,
    NatsNewest,
    DledgerSync,
    DledgerTimers,
    MasterSlave,
    Kafka,
}

/// The running servers of one system, which end on drop.
pub trait Servers {
    fn pids(&self) -> Vec<u32>;

    /// What must be there before the workload is measured.
    fn prepare(&mut self, _workload: Workload) -> anyhow::Result<()> {
        Ok(())
    }

    fn generate(&mut self, workload: Workload, pace: Pace) -> anyhow::Result<Outcome>;
}

impl System {
    pub fn start(self, sandbox: Arc<Sandbox>) -> Box<dyn Servers> {
        match self {
            Self::Ferrymq => Box::new(FerryMq::start(sandbox, false)),
            Self::FerrymqBalanced => Box::new(FerryMq::start(sandbox, true)),
            Self::Dledger => Box::new(RocketMq::start(sandbox, Mode::Dledger)),
            Self::DledgerSync => Box::new(RocketMq::start(sandbox, Mode::DledgerSync)),
            Self::DledgerTimers => Box::new(RocketMq::start(sandbox, Mode::DledgerTimers)),
            Self::MasterSlave => Box::new(RocketMq::start(sandbox, Mode::MasterSlave)),
            Self::NatsDebian => Box::new(Nats::start(sandbox, "debian")),
            Self::NatsNewest => Box::new(Nats::start(sandbox, "newest")),
            Self::Kafka => Box::new(Kafka::start(sandbox)),
        }
    }

    /// The DLedger that runs `workload`.
    pub fn dledger_for(workload: Workload) -> Self {
        if Self::DledgerTimers.workloads().contains(&workload) { Self::DledgerTimers } else { Self::Dledger }
    }

    /// Returns the system's workloads. Those that leave the servers changed come last.
    pub fn workloads(self) -> &'static [Workload] {
        use Workload::*;
        match self {
            Self::Dledger => {
                &[Sends, JavaSends, FewInFlight, Small, Batches, Together, Latency, Transactions, Grpc, Pause]
            }
            Self::DledgerTimers => &[Timers],
            Self::Ferrymq => &[
                Sends,
                Follower,
                JavaSends,
                FewInFlight,
                Small,
                Batches,
                Together,
                Latency,
                Transactions,
                Timers,
                Grpc,
                Backlog,
                Topics,
            ],
            Self::FerrymqBalanced => &[Sends, Pause],
            _ => &[Sends],
        }
    }

    /// Returns the warm-up before each workload. A JVM on two busy cores compiles for about a minute.
    pub fn warmup_seconds(self) -> u32 {
        match self {
            Self::Ferrymq | Self::FerrymqBalanced | Self::NatsDebian | Self::NatsNewest => 1,
            Self::Dledger | Self::DledgerSync | Self::DledgerTimers | Self::MasterSlave | Self::Kafka => 10,
        }
    }

    /// What has happened to a message when its send is answered.
    pub fn durability(self) -> &'static str {
        match self {
            Self::Ferrymq | Self::FerrymqBalanced => "Synced on 2 of 3",
            Self::Dledger | Self::DledgerSync | Self::DledgerTimers | Self::NatsDebian | Self::NatsNewest => {
                "Written on 2 of 3"
            }
            Self::MasterSlave => "Synced on 1, written on 2 of 3",
            Self::Kafka => "Written on 3 of 3",
        }
    }
}

impl fmt::Display for System {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::Ferrymq => "FerryMQ",
            Self::FerrymqBalanced => "FerryMQ, group address",
            Self::Dledger => "DLedger",
            Self::DledgerSync => "DLedger, SYNC_FLUSH",
            Self::DledgerTimers => "DLedger, 64 timer threads",
            Self::MasterSlave => "RocketMQ master-slave",
            Self::NatsDebian => "NATS, Debian's",
            Self::NatsNewest => "NATS, newest",
            Self::Kafka => "Kafka",
        })
    }
}
