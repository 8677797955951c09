//! The flags of `bench produce`.

use std::time::Duration;

use clap::value_parser;
use ferrymq_wire::HeaderFormat;
use serde::{Serialize, Serializer};

use crate::address::Address;

/// RocketMQ's limit, which its clients also enforce.
const BODY_BYTES_MAX: i64 = 4 << 20;
const TOPIC_BYTES_MAX: usize = 127;
const SECONDS_MAX: f64 = 7.0 * 86_400.0;

#[derive(Clone, Debug, clap::Args, Serialize)]
#[command(allow_negative_numbers = true)]
pub struct Produce {
    /// A name server, of FerryMQ or of RocketMQ; the port is 9876 unless given
    #[arg(long, value_name = "HOST[:PORT]", default_value = "127.0.0.1", value_parser = Address::name_server)]
    pub server: Address,

    /// Send to this node only, instead of to each master
    #[arg(long, value_name = "HOST:PORT", value_parser = Address::with_port)]
    pub broker: Option<Address>,

    /// The topic to create and send to; one that exists is set to --queues queues
    #[arg(long, default_value = "ferrymq-bench", value_parser = topic)]
    pub topic: String,

    /// The topic's queues on each broker
    #[arg(long, value_name = "N", default_value_t = 8, value_parser = value_parser!(u32).range(1..=1024))]
    pub queues: u32,

    /// The size of each message's body
    #[arg(long, value_name = "BYTES", default_value_t = 1024)]
    #[arg(value_parser = value_parser!(u32).range(1..=BODY_BYTES_MAX))]
    pub size: u32,

    /// How many sends await their answer at any time, over all brokers
    #[arg(long, value_name = "N", default_value_t = 1024, value_parser = value_parser!(u32).range(1..=65_536))]
    pub in_flight: u32,

    /// How long to measure
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = |text: &str| seconds(text, 0.001))]
    #[serde(serialize_with = "as_seconds")]
    pub seconds: Duration,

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

    /// Print the result as one JSON object
    #[arg(long)]
    #[serde(skip)]
    pub json: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Header {
    Json,
    Binary,
}

impl From<Header> for HeaderFormat {
    fn from(header: Header) -> Self {
        match header {
            Header::Json => Self::Json,
            Header::Binary => Self::Binary,
        }
    }
}

fn topic(text: &str) -> Result<String, String> {
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"%-_|".contains(&byte);
    if (1..=TOPIC_BYTES_MAX).contains(&text.len()) && text.bytes().all(is_allowed) {
        Ok(text.to_owned())
    } else {
        Err(format!("a topic has 1 to {TOPIC_BYTES_MAX} ASCII letters, digits, '%', '-', '_' or '|'"))
    }
}

fn seconds(text: &str, min: f64) -> Result<Duration, String> {
    let seconds = text.parse().ok().filter(|seconds| (min..=SECONDS_MAX).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| format!("expected a number from {min} to {SECONDS_MAX}"))
}

fn as_seconds<S: Serializer>(duration: &Duration, out: S) -> Result<S::Ok, S::Error> {
    out.serialize_f64(duration.as_secs_f64())
}
