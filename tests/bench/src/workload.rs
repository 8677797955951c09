//! The loads, and the flags that give them.

use std::fmt;

use clap::ValueEnum;
use serde::Serialize;

const TIMERS: u32 = 50_000;
/// Long enough for the slowest system to take them all.
const TIMERS_DUE_SECONDS: u32 = 15;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    #[value(skip)]
    WarmUp,
    Sends,
    JavaSends,
    FewInFlight,
    Small,
    Batches,
    Together,
    Latency,
    Transactions,
    Timers,
    Grpc,
    Follower,
    Backlog,
    Topics,
    Pause,
}

#[derive(Clone, Copy)]
pub struct Pace {
    pub warmup: u32,
    pub seconds: u32,
    /// The rate of [`Workload::Latency`].
    pub rate: u32,
    /// When the leader dies in [`Workload::Pause`], as a share of the time between the client's route queries.
    pub phase: f64,
}

impl Pace {
    /// Returns the pace of a load that is not measured.
    pub fn unmeasured(seconds: u32) -> Self {
        Self { warmup: 0, seconds, rate: 0, phase: 0.0 }
    }
}

impl Workload {
    /// Whether a message counts when it is read, rather than when its send is answered.
    pub fn counts_reads(self) -> bool {
        matches!(self, Self::Together | Self::Latency | Self::Transactions | Self::Timers | Self::Grpc)
    }

    pub fn topic(self) -> String {
        format!("{self:?}")
    }

    /// The flags that all the generators share, and then those that only `ferrymq bench produce` knows.
    pub fn flags(self, Pace { warmup, seconds, rate, .. }: Pace) -> Vec<String> {
        let size = if self == Self::Small { 128 } else { 1024 };
        let in_flight = match self {
            Self::FewInFlight => 64,
            Self::Pause => 1,
            _ => 1024,
        };
        let length = match self {
            Self::Timers => format!("--messages={TIMERS} --due-in={TIMERS_DUE_SECONDS}"),
            _ => format!("--warmup={warmup} --seconds={seconds}"),
        };
        let rest = match self {
            Self::Batches => "--batch=32".to_owned(),
            Self::Together | Self::Grpc => "--read=during".to_owned(),
            Self::Latency => format!("--read=during --rate={rate}"),
            Self::Transactions => "--transactions --read=during".to_owned(),
            Self::Topics => "--topics=10000 --queues=1".to_owned(),
            _ => String::new(),
        };
        format!("--size={size} --in-flight={in_flight} {length} {rest}").split_whitespace().map(str::to_owned).collect()
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::WarmUp => "Warm-up",
            Self::Sends => "Sends",
            Self::JavaSends => "Sends by the Java client",
            Self::FewInFlight => "Sends, 64 in flight",
            Self::Small => "Sends of 128 bytes",
            Self::Batches => "Batches of 32",
            Self::Together => "Produce and consume",
            Self::Latency => "End to end at a fixed rate",
            Self::Transactions => "Transactions",
            Self::Timers => "Timers due together",
            Self::Grpc => "gRPC send, receive and ack",
            Self::Follower => "Sends at a follower",
            Self::Backlog => "Sends beside a cold read",
            Self::Topics => "Sends to 10,000 topics",
            Self::Pause => "Pause when the leader dies",
        })
    }
}
