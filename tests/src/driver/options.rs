//! How clients are set up. Whatever is not set keeps the stock client's default.

use std::fmt::Display;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};

use super::Producer;

/// What holds for every client in a driver. The intervals of the Go and C++ clients are constants, so they ignore them.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Tuning {
    /// Whether requests have binary headers, which only Java can be told.
    pub binary_header: bool,
    pub route_poll_ms: Option<u32>,
    pub heartbeat_ms: Option<u32>,
    pub persist_ms: Option<u32>,
    pub rebalance_ms: Option<u32>,
    pub lock_ms: Option<u32>,
}

impl Tuning {
    /// Rounds of a second instead of 5 to 30. They shorten a test, and hide a broker that relies on them.
    pub fn quick() -> Self {
        let second = Some(1000);
        Self {
            binary_header: false,
            route_poll_ms: second,
            heartbeat_ms: second,
            persist_ms: second,
            rebalance_ms: second,
            lock_ms: second,
        }
    }
}

/// Which of a topic's messages a consumer wants.
#[derive(Clone, Copy, Debug)]
pub enum Filter<'a> {
    All,
    /// A list of tags, as in `red || green`.
    Tags(&'a str),
    Sql(&'a str),
    /// A class name; for a Java push consumer.
    Class(&'a str),
}

impl Filter<'_> {
    pub(super) fn on(self, topic: &str) -> Value {
        let (kind, expression) = match self {
            Self::All => ("tag", "*"),
            Self::Tags(tags) => ("tag", tags),
            Self::Sql(sql) => ("sql", sql),
            Self::Class(name) => ("class", name),
        };
        json!({"topic": topic, "kind": kind, "expression": expression})
    }
}

/// The options that producers and consumers share.
macro_rules! common_options {
    () => {
        /// Uses another name server than the driver's.
        pub fn name_server(self, address: impl Display) -> Self {
            self.common("name_server", address.to_string())
        }

        /// Clients with one instance name share their connections and client id. By default each has its own.
        pub fn instance(self, name: &str) -> Self {
            self.common("instance", name)
        }

        pub fn namespace(self, namespace: &str) -> Self {
            self.common("namespace", namespace)
        }

        /// Uses the VIP channel, which only Java has.
        pub fn vip(self) -> Self {
            self.common("vip", true)
        }

        /// Sends message traces to a topic; the stock one is `RMQ_SYS_TRACE_TOPIC`.
        pub fn trace(self, topic: &str) -> Self {
            self.common("trace_topic", topic)
        }

        fn common(mut self, name: &str, value: impl Into<Value>) -> Self {
            self.0["common"][name] = value.into();
            self
        }

        fn with(mut self, name: &str, value: impl Into<Value>) -> Self {
            self.0[name] = value.into();
            self
        }
    };
}

#[derive(Clone, Debug)]
#[must_use]
pub struct Produce(pub(super) Value);

impl Produce {
    pub fn group(group: &str) -> Self {
        Self(json!({"group": group, "common": {}}))
    }

    /// A Go producer then sends nothing but transactions.
    pub fn transactional(self) -> Self {
        self.with("transactional", true)
    }

    pub fn timeout(self, timeout: Duration) -> Self {
        self.with("timeout_ms", timeout.as_millis() as u64)
    }

    pub fn retries(self, retries: u32) -> Self {
        self.with("retries", retries)
    }

    /// `ZLIB`, `LZ4` or `ZSTD`, for bodies of 4 KiB and more. Java 5 only.
    pub fn compression(self, codec: &str) -> Self {
        self.with("compression", codec)
    }

    /// Raises the Java client's own limit, so that an oversized message reaches the broker.
    pub fn max_message_size(self, bytes: usize) -> Self {
        self.with("max_message_size", bytes)
    }

    common_options!();
}

/// Where a consumer group without a committed offset starts.
#[derive(Clone, Copy, Debug)]
pub enum Start {
    First,
    Last,
    /// A time in milliseconds, which clients cut to seconds.
    Time(u64),
}

/// The options of all three kinds of consumer; each reads those that apply to it.
#[derive(Clone, Debug)]
#[must_use]
pub struct Consume(pub(super) Value);

impl Consume {
    /// Unlike a stock consumer, it starts from the first offset.
    pub fn group(group: &str) -> Self {
        Self(json!({"group": group, "common": {}, "subscriptions": [], "from": "first", "auto_commit": true}))
    }

    /// Subscribes to all of a topic.
    pub fn topic(self, topic: &str) -> Self {
        self.subscribe(topic, Filter::All)
    }

    pub fn subscribe(mut self, topic: &str, filter: Filter) -> Self {
        self.0["subscriptions"].as_array_mut().expect("set by `group`").push(filter.on(topic));
        self
    }

    pub fn start(self, start: Start) -> Self {
        match start {
            Start::First => self.with("from", "first"),
            Start::Last => self.with("from", "last"),
            Start::Time(time_ms) => self.with("from", "time").with("from_ms", time_ms),
        }
    }

    pub fn broadcasting(self) -> Self {
        self.with("broadcasting", true)
    }

    /// Asks the broker for its queues, and so pops them if the group is in pop mode. Java 5 only.
    pub fn broker_assigns(self) -> Self {
        self.with("broker_assigns", true)
    }

    pub fn orderly(self) -> Self {
        self.with("orderly", true)
    }

    pub fn max_reconsume_times(self, times: u32) -> Self {
        self.with("max_reconsume_times", times)
    }

    /// The listener fails each message until it has been redelivered so many times.
    pub fn fail_first(self, times: u32) -> Self {
        self.with("fail_first", times)
    }

    /// The delay level that a failing listener asks for; -1 asks for the dead-letter queue.
    pub fn next_delay_level(self, level: i32) -> Self {
        self.with("next_delay_level", level)
    }

    /// How long an orderly consumer pauses a queue after a failure.
    pub fn suspend(self, pause: Duration) -> Self {
        self.with("suspend_ms", pause.as_millis() as u64)
    }

    /// How long the listener takes over each message, after reporting it.
    pub fn work(self, time: Duration) -> Self {
        self.with("delay_ms", time.as_millis() as u64)
    }

    pub fn threads(self, threads: u32) -> Self {
        self.with("threads", threads)
    }

    /// The listener answers each message through a producer of the same driver.
    pub fn reply_with(self, producer: &Producer) -> Self {
        self.with("reply_with", producer.name())
    }

    /// Leaves the properties out of deliveries, which makes a large load cheaper.
    pub fn brief(self) -> Self {
        self.with("brief", true)
    }

    /// A lite consumer then commits only when told to.
    pub fn manual_commit(self) -> Self {
        self.with("auto_commit", false)
    }

    common_options!();
}
