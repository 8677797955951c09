//! Messages as tests describe them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::{Duration, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::Verdict;

/// The time as clients and brokers stamp it.
pub fn now_ms() -> u64 {
    UNIX_EPOCH.elapsed().expect("the clock is past 1970").as_millis() as u64
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Queue {
    pub topic: String,
    pub broker: String,
    pub id: u32,
}

impl Queue {
    /// Returns the first `count` queues of a topic.
    pub fn all(topic: &str, broker: &str, count: u32) -> Vec<Self> {
        (0..count).map(|id| Self { topic: topic.into(), broker: broker.into(), id }).collect()
    }
}

/// In the keys and property values of a numbered message, `{n}` stands for its number.
#[derive(Clone, Debug, Default, Serialize)]
#[must_use]
pub struct Message {
    topic: String,
    number: Option<u64>,
    size: usize,
    text: String,
    tag: Option<String>,
    keys: Vec<String>,
    properties: BTreeMap<String, String>,
    delay_level: u32,
    flag: i32,
    queue: Option<Queue>,
    sharding_key: Option<String>,
    object: Option<String>,
}

impl Message {
    pub fn text(topic: &str, text: &str) -> Self {
        Self { topic: topic.into(), text: text.into(), ..Self::default() }
    }

    /// Its body follows from the number, so that a consumer can check it.
    pub fn numbered(topic: &str, number: u64) -> Self {
        Self { number: Some(number), ..Self::template(topic) }
    }

    /// Returns a message for a [`Load`](super::Load), which fills in the numbers.
    pub fn template(topic: &str) -> Self {
        Self { topic: topic.into(), size: 64, ..Self::default() }
    }

    /// Sets the length of a numbered body. Clients compress from 4 KiB.
    pub fn size(self, size: usize) -> Self {
        Self { size, ..self }
    }

    pub fn tag(self, tag: &str) -> Self {
        Self { tag: Some(tag.into()), ..self }
    }

    /// Adds a key.
    pub fn key(mut self, key: &str) -> Self {
        self.keys.push(key.into());
        self
    }

    /// The names that RocketMQ reserves are allowed too.
    pub fn property(mut self, name: &str, value: impl Display) -> Self {
        self.properties.insert(name.into(), value.to_string());
        self
    }

    pub fn flag(self, flag: i32) -> Self {
        Self { flag, ..self }
    }

    pub fn queue(self, queue: &Queue) -> Self {
        Self { queue: Some(queue.clone()), ..self }
    }

    /// The client chooses the queue by the key's hash.
    pub fn sharding_key(self, key: &str) -> Self {
        Self { sharding_key: Some(key.into()), ..self }
    }

    /// Sends under one name use one message object of the client, and so one message id.
    pub fn object(self, name: &str) -> Self {
        Self { object: Some(name.into()), ..self }
    }

    pub fn delay_level(self, delay_level: u32) -> Self {
        Self { delay_level, ..self }
    }

    pub fn delay(self, delay: Duration) -> Self {
        self.property("TIMER_DELAY_MS", delay.as_millis())
    }

    pub fn deliver_at(self, time_ms: u64) -> Self {
        self.property("TIMER_DELIVER_MS", time_ms)
    }

    /// Makes a push consumer's listener fail this message until it has been redelivered so many times.
    pub fn fail_first(self, times: u32) -> Self {
        self.property("fail_first", times)
    }

    /// Sets what the local transaction decides. The default is to commit.
    pub fn local(self, verdict: Verdict) -> Self {
        self.property("local", word(verdict))
    }

    /// The answers to successive checks; the last one repeats. The default is "unknown".
    pub fn checks(self, verdicts: &[Verdict]) -> Self {
        self.property("checks", Vec::from_iter(verdicts.iter().copied().map(word)).join(","))
    }
}

fn word(verdict: Verdict) -> String {
    format!("{verdict:?}").to_lowercase()
}
