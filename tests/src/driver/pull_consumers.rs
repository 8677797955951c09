//! The stock consumers that an application asks for messages. In Go, both need exactly one subscription.

use std::time::Duration;

use serde::Deserialize;
use serde_json::json;

use super::link::Handle;
use super::{Delivery, Failure, Queue};
use crate::wait;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PullStatus {
    Found,
    NothingNew,
    NothingMatched,
    OffsetIllegal,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Pulled {
    pub status: PullStatus,
    pub next: u64,
    pub min: u64,
    pub max: u64,
    pub messages: Vec<Delivery>,
}

/// The application names each queue and offset itself.
pub struct PullConsumer(pub(super) Handle);

impl PullConsumer {
    /// The Go client always lets the broker park the pull.
    #[track_caller]
    pub fn pull(&self, queue: &Queue, offset: u64, max: u32) -> Result<Pulled, Failure> {
        self.0.try_call("pull", json!({"queue": queue, "offset": offset, "max": max, "block": false}))
    }

    /// Lets the broker park the pull.
    #[track_caller]
    pub fn pull_blocking(&self, queue: &Queue, offset: u64, max: u32) -> Result<Pulled, Failure> {
        self.0.try_call("pull", json!({"queue": queue, "offset": offset, "max": max, "block": true}))
    }

    /// Returns the committed offset, which is negative if the client knows of none.
    #[track_caller]
    pub fn committed(&self, queue: &Queue) -> i64 {
        self.0.call("committed", json!({"queue": queue}))
    }

    /// The client does not wait for the broker's answer.
    #[track_caller]
    pub fn commit(&self, queue: &Queue, offset: u64) {
        self.0.call("commit_offset", json!({"queue": queue, "offset": offset}))
    }

    #[track_caller]
    pub fn close(&self) {
        self.0.call("close", json!({}))
    }
}

/// A consumer that the application polls. It either subscribes or is assigned its queues.
pub struct LiteConsumer(pub(super) Handle);

impl LiteConsumer {
    #[track_caller]
    pub fn poll(&self, timeout: Duration) -> Vec<Delivery> {
        self.0.call("poll", json!({"timeout_ms": timeout.as_millis() as u64}))
    }

    /// Polls until it has at least `count` messages.
    #[track_caller]
    pub fn poll_for(&self, count: usize) -> Vec<Delivery> {
        let mut polled = Vec::new();
        let _ = wait::for_countdown(|| {
            polled.extend(self.poll(Duration::from_millis(200)));
            count.saturating_sub(polled.len())
        });
        assert!(polled.len() >= count, "polled {} of {count} messages", polled.len());
        polled
    }

    /// Its share of the topics that it subscribes to.
    #[track_caller]
    pub fn assignment(&self) -> Vec<Queue> {
        self.0.call("assignment", json!({}))
    }

    /// Assigns queues to a consumer without subscriptions. Only Java has this call.
    #[track_caller]
    pub fn assign(&self, queues: &[Queue]) {
        self.0.call("assign", json!({"queues": queues}))
    }

    /// Only Java has this call.
    #[track_caller]
    pub fn seek(&self, queue: &Queue, offset: u64) -> Result<(), Failure> {
        self.0.try_call("seek", json!({"queue": queue, "offset": offset}))
    }

    /// Commits what has been polled. Java passes that on to the broker in its next round.
    #[track_caller]
    pub fn commit(&self) {
        self.0.call("commit", json!({}))
    }

    /// Returns the committed offset, which is negative if the client knows of none.
    #[track_caller]
    pub fn committed(&self, queue: &Queue) -> i64 {
        self.0.call("committed", json!({"queue": queue}))
    }

    #[track_caller]
    pub fn close(&self) {
        self.0.call("close", json!({}))
    }
}
