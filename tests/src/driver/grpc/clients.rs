//! The clients of an SDK. A `try_` method calls the SDK once; the others repeat a call that times out.

use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::json;

use super::{Message, past_timeouts};
use crate::driver::link::{Handle, succeeded};
use crate::{Check, Delivery, Failure, texts, wait};

/// The acknowledgement of a send.
#[derive(Clone, Debug, Deserialize)]
pub struct Receipt {
    pub msg_id: String,
    pub recall_handle: Option<String>,
}

pub struct Producer(pub(super) Handle);

impl Producer {
    /// Sends a message. After a timeout it may be stored twice.
    #[track_caller]
    pub fn send(&self, message: Message) -> Receipt {
        succeeded("a send", past_timeouts(|| self.try_send(&message)))
    }

    #[track_caller]
    pub fn try_send(&self, message: &Message) -> Result<Receipt, Failure> {
        self.0.try_call("send", json!(message))
    }

    /// Returns the id of the recalled message. The Rust SDK lacks this call.
    #[track_caller]
    pub fn recall(&self, topic: &str, receipt: &Receipt) -> String {
        let args = json!({"topic": topic, "handle": receipt.recall_handle});
        succeeded("a recall", past_timeouts(|| self.0.try_call("recall", args.clone())))
    }

    /// The transaction checks so far.
    pub fn checks(&self) -> Vec<Check> {
        self.0.events().checks.clone()
    }

    #[track_caller]
    pub fn close(self) {
        self.0.call("close", json!({}))
    }
}

pub struct SimpleConsumer(pub(super) Handle);

impl SimpleConsumer {
    /// Makes one long poll. `seconds` is the invisible time.
    #[track_caller]
    pub fn try_receive(&self, max: usize, seconds: u64) -> Result<Vec<Delivery>, Failure> {
        self.0.try_call("receive", json!({"max": max, "seconds": seconds}))
    }

    /// Polls until it gets something.
    #[track_caller]
    pub fn receive(&self, max: usize, seconds: u64) -> Vec<Delivery> {
        wait::for_some("a message", || {
            Some(succeeded("a receive", past_timeouts(|| self.try_receive(max, seconds)))).filter(|it| !it.is_empty())
        })
    }

    /// Receives and acks until it has had each of `expected`, and returns all that it had.
    #[track_caller]
    pub fn consume(&self, expected: &[&str]) -> Vec<Delivery> {
        let mut deliveries = Vec::new();
        while !missing(&deliveries, expected).is_empty() {
            for delivery in self.receive(32, 30) {
                self.ack(&delivery);
                deliveries.push(delivery);
            }
        }
        deliveries
    }

    #[track_caller]
    pub fn ack(&self, delivery: &Delivery) {
        succeeded("an ack", past_timeouts(|| self.try_ack(delivery)));
    }

    /// The Go SDK reports success whatever status the server gave.
    #[track_caller]
    pub fn try_ack(&self, delivery: &Delivery) -> Result<(), Failure> {
        self.0.try_call("ack", json!({"receipt": delivery.receipt}))
    }

    /// The Rust SDK lacks this call.
    #[track_caller]
    pub fn change_invisible(&self, delivery: &Delivery, seconds: u64) {
        let args = json!({"receipt": delivery.receipt, "seconds": seconds});
        succeeded("a change", past_timeouts(|| self.0.try_call::<()>("change_invisible", args.clone())));
    }

    #[track_caller]
    pub fn close(self) {
        self.0.call("close", json!({}))
    }
}

pub struct PushConsumer(pub(super) Handle);

impl PushConsumer {
    /// Waits until the listener has accepted each of `expected`, and returns all its calls so far.
    #[track_caller]
    pub fn wait_for(&self, expected: &[&str]) -> Vec<Delivery> {
        wait::for_value("the messages that a push consumer lacks", Vec::new(), || {
            missing(&self.0.events().deliveries, expected)
        });
        self.deliveries()
    }

    /// Every call of the listener so far, in order.
    pub fn deliveries(&self) -> Vec<Delivery> {
        self.0.events().deliveries.clone()
    }

    #[track_caller]
    pub fn close(&self) {
        self.0.call("close", json!({}))
    }
}

fn missing<'a>(deliveries: &[Delivery], expected: &[&'a str]) -> Vec<&'a str> {
    let accepted = Vec::from_iter(deliveries.iter().filter(|delivery| !delivery.failed).cloned());
    let accepted = BTreeSet::from_iter(texts(&accepted));
    expected.iter().copied().filter(|text| !accepted.contains(text)).collect()
}
