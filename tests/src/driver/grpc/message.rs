//! Messages as tests describe them to an SDK.

use std::collections::BTreeMap;
use std::fmt::Display;

use serde::Serialize;
use serde_json::json;

use crate::Verdict;

#[derive(Clone, Debug, Default, Serialize)]
#[must_use]
pub struct Message {
    topic: String,
    text: String,
    tag: Option<String>,
    keys: Vec<String>,
    properties: BTreeMap<String, String>,
    message_group: Option<String>,
    lite_topic: Option<String>,
    priority: Option<u32>,
    deliver_at: Option<u64>,
    transaction: Option<Verdict>,
}

impl Message {
    pub fn new(topic: &str, text: impl Display) -> Self {
        Self { topic: topic.into(), text: text.to_string(), ..Self::default() }
    }

    pub fn tag(self, tag: &str) -> Self {
        Self { tag: Some(tag.into()), ..self }
    }

    /// Adds a key.
    pub fn key(mut self, key: &str) -> Self {
        self.keys.push(key.into());
        self
    }

    pub fn property(mut self, name: &str, value: impl Display) -> Self {
        self.properties.insert(name.into(), value.to_string());
        self
    }

    pub fn message_group(self, key: impl Display) -> Self {
        Self { message_group: Some(key.to_string()), ..self }
    }

    pub fn lite_topic(self, name: &str) -> Self {
        Self { lite_topic: Some(name.into()), ..self }
    }

    pub fn priority(self, priority: u32) -> Self {
        Self { priority: Some(priority), ..self }
    }

    /// Sets the delivery time in Unix seconds, since Python and Rust take nothing finer.
    pub fn deliver_at(self, seconds: u64) -> Self {
        Self { deliver_at: Some(seconds), ..self }
    }

    /// Sends it in a transaction that ends so. [`Verdict::Unknown`] leaves the transaction open.
    pub fn transaction(self, verdict: Verdict) -> Self {
        Self { transaction: Some(verdict), ..self }
    }

    /// Sets the answer to every check. The default is "unknown".
    pub fn check(self, verdict: Verdict) -> Self {
        self.property("check", json!(verdict).as_str().expect("a verdict is a word"))
    }

    /// Makes a push consumer's listener fail so many attempts.
    pub fn fail_first(self, attempts: u32) -> Self {
        self.property("fail_first", attempts)
    }
}
