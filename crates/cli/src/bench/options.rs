//! The flags of `bench`.

use std::time::Duration;

use anyhow::ensure;
use clap::value_parser;
use ferrymq_model::limits::{BODY_LEN_MAX, TOPIC_LEN_MAX};
use ferrymq_model::names::check_topic;
use serde::{Serialize, Serializer};

use crate::address::Address;
use crate::connection::Credentials;

/// Upper bounds on the header of a send, and on what a batch adds to each body.
const HEADER_BYTES_MAX: usize = 1024;
const ENTRY_BYTES_MAX: usize = 128;
/// The most queues that a run uses on one broker, over all its topics.
const QUEUES_MAX: u32 = 1 << 20;
const SECONDS_DEFAULT: Duration = Duration::from_secs(10);
const SECONDS_MAX: f64 = 7.0 * 86_400.0;

#[derive(Clone, Debug, clap::Args, Serialize)]
pub struct Common {
    /// A name server, of FerryMQ or of RocketMQ; the port is 9876 unless given
    #[arg(long, value_name = "HOST[:PORT]", default_value = "127.0.0.1", value_parser = Address::name_server)]
    pub server: Address,

    /// Use this node only, instead of each master
    #[arg(long, value_name = "HOST:PORT", value_parser = Address::with_port)]
    pub broker: Option<Address>,

    /// The topic; `produce` creates it, or sets it to --queues queues
    #[arg(long, default_value = "ferrymq-bench", value_parser = topic)]
    pub topic: String,

    #[command(flatten)]
    #[serde(skip)]
    pub credentials: Credentials,

    /// Print the result as one JSON object
    #[arg(long)]
    #[serde(skip)]
    pub json: bool,
}

#[derive(Clone, Debug, clap::Args, Serialize)]
#[command(allow_negative_numbers = true)]
pub struct Consume {
    #[command(flatten)]
    #[serde(flatten)]
    pub common: Common,

    /// How many of the topic's queues to read on each broker
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = value_parser!(u32).range(1..=1024))]
    pub queues: u32,

    /// How long to read, unless the backlog ends before
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = |text: &str| seconds(text, 0.001))]
    #[serde(serialize_with = "as_seconds")]
    pub seconds: Duration,
}

#[derive(Clone, Debug, clap::Args, Serialize)]
#[command(allow_negative_numbers = true)]
pub struct Produce {
    #[command(flatten)]
    #[serde(flatten)]
    pub common: Common,

    /// Spread the sends over this many topics, named TOPIC-0 and so on
    #[arg(long, value_name = "N", conflicts_with = "grpc", value_parser = value_parser!(u32).range(1..=100_000))]
    pub topics: Option<u32>,

    /// The topic's queues on each broker
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = value_parser!(u32).range(1..=1024))]
    pub queues: u32,

    /// The size of each message's body
    #[arg(long, value_name = "BYTES", default_value_t = 1024)]
    #[arg(value_parser = value_parser!(u32).range(1..=BODY_LEN_MAX as i64))]
    pub size: u32,

    /// How many messages await their answer at most, over all brokers
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = value_parser!(u32).range(1..=65_536))]
    pub in_flight: u32,

    /// How many messages go in one send
    #[arg(long, value_name = "N", default_value_t = 1, conflicts_with_all = ["transactions", "due_in"])]
    #[arg(value_parser = value_parser!(u32).range(1..=1024))]
    pub batch: u32,

    /// Send this many messages a second, and count each one's latency from when it should have left
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub rate: Option<u32>,

    /// How long to measure [default: 10, or no limit with --messages]
    #[arg(long, value_name = "SECONDS", value_parser = |text: &str| seconds(text, 0.001))]
    #[serde(serialize_with = "as_optional_seconds")]
    pub seconds: Option<Duration>,

    /// Stop after this many messages
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=1 << 40))]
    pub messages: Option<u64>,

    /// Send timers that all fall due this long after the start, and measure how fast they arrive
    #[arg(long, value_name = "SECONDS", value_parser = |text: &str| seconds(text, 0.001))]
    #[serde(rename = "due_in_seconds", serialize_with = "as_optional_seconds")]
    pub due_in: Option<Duration>,

    /// Send each message as a transaction, which counts once its commit is answered
    #[arg(long, conflicts_with_all = ["grpc", "due_in"])]
    pub transactions: bool,

    /// When to read the messages back; one that was acknowledged and is missing fails the run
    #[arg(long, value_enum, value_name = "WHEN", default_value_t = Read::After)]
    pub read: Read,

    /// Send to this gRPC endpoint, and with `--read during` also receive and ack there
    #[arg(long, value_name = "HOST:PORT", value_parser = Address::with_port)]
    pub grpc: Option<Address>,

    /// How long to send before measuring
    #[arg(long, value_name = "SECONDS", default_value = "0", value_parser = |text: &str| seconds(text, 0.0))]
    #[serde(rename = "warmup_seconds", serialize_with = "as_seconds")]
    pub warmup: Duration,

    /// How long a send may wait for its answer; the stock clients wait 3 seconds
    #[arg(long, value_name = "SECONDS", default_value = "3", value_parser = |text: &str| seconds(text, 0.001))]
    #[serde(rename = "timeout_seconds", serialize_with = "as_seconds")]
    pub timeout: Duration,

    /// The format of request headers; the stock clients default to JSON
    #[arg(long, value_enum, default_value_t = Header::Json)]
    pub header: Header,
}

impl Produce {
    /// Checks the limits that depend on several flags.
    pub fn check(&self) -> anyhow::Result<()> {
        let batch_len = self.batch as usize * (self.size as usize + ENTRY_BYTES_MAX);
        ensure!(
            self.batch == 1 || batch_len <= BODY_LEN_MAX,
            "a batch may take {BODY_LEN_MAX} bytes; lower --batch or --size"
        );
        let queues = self.topics.unwrap_or(1) * self.queues;
        ensure!(queues <= QUEUES_MAX, "{queues} queues are more than {QUEUES_MAX}; lower --topics or --queues");
        let is_short = |name: &String| name.len() <= TOPIC_LEN_MAX;
        ensure!(self.topic_names().iter().all(is_short), "--topic leaves no room for the numbers of --topics");
        Ok(())
    }

    pub fn topic_names(&self) -> Vec<String> {
        let topic = &self.common.topic;
        self.topics.map_or_else(|| vec![topic.clone()], |count| (0..count).map(|it| format!("{topic}-{it}")).collect())
    }

    pub fn sending_time(&self) -> Duration {
        self.seconds.unwrap_or(self.messages.map_or(SECONDS_DEFAULT, |_| Duration::from_secs_f64(SECONDS_MAX)))
    }

    pub fn sends_in_flight(&self) -> usize {
        self.in_flight.div_ceil(self.batch) as usize
    }

    /// An upper bound on the length of one request.
    pub fn send_len(&self) -> usize {
        HEADER_BYTES_MAX + self.batch as usize * (self.size as usize + ENTRY_BYTES_MAX)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Read {
    After,
    During,
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Header {
    Json,
    Binary,
}

fn topic(text: &str) -> Result<String, String> {
    if text.len() <= TOPIC_LEN_MAX && check_topic(text).is_ok() {
        Ok(text.to_owned())
    } else {
        Err(format!("a topic has 1 to {TOPIC_LEN_MAX} ASCII letters, digits, '%', '-', '_' or '|'"))
    }
}

fn seconds(text: &str, min: f64) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|seconds| (min..=SECONDS_MAX).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| format!("expected a number from {min} to {SECONDS_MAX}"))
}

fn as_seconds<S: Serializer>(duration: &Duration, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_f64(duration.as_secs_f64())
}

fn as_optional_seconds<S: Serializer>(duration: &Option<Duration>, out: S) -> Result<S::Ok, S::Error> {
    duration.map(|duration| duration.as_secs_f64()).serialize(out)
}
