//! A stock push consumer.

use std::collections::BTreeSet;

use serde_json::json;

use super::link::Handle;
use super::{Delivery, Failure, Filter, Queue};
use crate::wait;

/// Its deliveries can still be read after it has been closed or killed.
pub struct PushConsumer(pub(super) Handle);

impl PushConsumer {
    /// The consumer's unique name, which by default is its instance name too.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Every call of the listener so far, in order.
    pub fn deliveries(&self) -> Vec<Delivery> {
        self.0.events().deliveries.clone()
    }

    /// Waits for at least `count` deliveries, and returns all.
    #[track_caller]
    pub fn wait_for(&self, count: usize) -> Vec<Delivery> {
        if let Err(missing) = wait::for_countdown(|| count.saturating_sub(self.0.events().deliveries.len())) {
            panic!("{} got {} of {count} deliveries", self.name(), count - missing);
        }
        self.deliveries()
    }

    /// Works like [`wait_for_numbers`], for this consumer alone.
    #[track_caller]
    pub fn wait_for_numbers(&self, numbers: impl IntoIterator<Item = u64>) -> Vec<Delivery> {
        wait_for_numbers(&[self], numbers)
    }

    /// The queues of a topic that it consumes now, sorted.
    #[track_caller]
    pub fn assignment(&self, topic: &str) -> Vec<Queue> {
        let mut queues: Vec<Queue> = self.0.call("assignment", json!({}));
        queues.retain(|queue| queue.topic == topic);
        queues.sort();
        queues
    }

    #[track_caller]
    pub fn subscribe(&self, topic: &str, filter: Filter) -> Result<(), Failure> {
        self.0.try_call("subscribe", filter.on(topic))
    }

    /// Shuts the client down in order, which commits its offsets.
    #[track_caller]
    pub fn close(&self) {
        self.0.call("close", json!({}))
    }

    /// Closes a C++ client, which can abort if it is shut down while it waits for a route.
    #[track_caller]
    pub fn close_or_crash(&self) {
        self.0.call_or_end("close", json!({}));
    }
}

/// Waits until one of `consumers` has consumed each of `numbers` without failing it, and asserts that the bodies are
/// intact. Returns all deliveries, consumer by consumer.
#[track_caller]
pub fn wait_for_numbers(consumers: &[&PushConsumer], numbers: impl IntoIterator<Item = u64>) -> Vec<Delivery> {
    let mut missing = BTreeSet::from_iter(numbers);
    let mut counts_seen = vec![0; consumers.len()];
    let _ = wait::for_countdown(|| {
        for (consumer, seen) in consumers.iter().zip(&mut counts_seen) {
            let events = consumer.0.events();
            for delivery in &events.deliveries[*seen..] {
                let Some(number) = delivery.number else { continue };
                assert!(delivery.intact, "a body is damaged: {delivery:?}");
                if !delivery.failed {
                    missing.remove(&number);
                }
            }
            *seen = events.deliveries.len();
        }
        missing.len()
    });
    let examples = Vec::from_iter(missing.iter().take(20));
    assert!(missing.is_empty(), "{} messages were never consumed, among them {examples:?}", missing.len());
    consumers.iter().flat_map(|consumer| consumer.deliveries()).collect()
}

/// Waits until each of one topic's `queues` has exactly one of `consumers` as its owner, in even shares.
#[track_caller]
pub fn wait_for_balance(consumers: &[&PushConsumer], queues: &[Queue]) {
    let mut expected = queues.to_vec();
    expected.sort();
    let even = queues.len() / consumers.len()..=queues.len().div_ceil(consumers.len());
    wait::for_ok("the consumers to share the queues", || {
        let shares = Vec::from_iter(consumers.iter().map(|consumer| consumer.assignment(&queues[0].topic)));
        let mut owned = shares.concat();
        owned.sort();
        if owned == expected && shares.iter().all(|share| even.contains(&share.len())) { Ok(()) } else { Err(shares) }
    });
}
