//! What a simple consumer was given and what it acked, to be judged after the faults.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use ferrymq_tests::grpc::SimpleConsumer;
use ferrymq_tests::{Delivery, Replica};

pub const INVISIBLE_SECONDS: u64 = 3;
/// The Go SDK hides the status of an ack. A node gives up on one only near the 3 s deadline, so an earlier answer
/// within the lease is a success.
const IN_TIME: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Ledger {
    /// For each delivery of a body, how many acks of that body had succeeded in time before it.
    acks_before: Vec<(String, usize)>,
    acks: BTreeMap<String, usize>,
    /// The bodies for which an ack was at least sent.
    pub processed: BTreeSet<String>,
}

impl Ledger {
    /// Receives once, and acks what `accept` accepts. Errors are what a kill causes, so they only end the round.
    pub fn round(&mut self, consumer: &SimpleConsumer, max: usize, mut accept: impl FnMut(&Delivery) -> bool) {
        // The lease cannot start before the poll does, but the poll may have been parked.
        let polled = Instant::now();
        let deliveries = consumer.try_receive(max, INVISIBLE_SECONDS).unwrap_or_default();
        for delivery in deliveries {
            let text = delivery.text.clone().unwrap();
            let acks = self.acks.entry(text.clone()).or_default();
            self.acks_before.push((text.clone(), *acks));
            if accept(&delivery) {
                self.processed.insert(text);
                *acks += usize::from(consumer.try_ack(&delivery).is_ok() && polled.elapsed() < IN_TIME);
            }
        }
    }

    /// A send that was retried is stored more than once, and each copy needs its own ack.
    #[track_caller]
    pub fn assert_nothing_acked_returned(&self, stored: &Replica) {
        assert!(self.acks.values().any(|&acks| acks > 0), "no ack was in time");
        for (text, acks) in &self.acks_before {
            let copies = stored.0.values().filter(|record| record.body == text.as_bytes()).count();
            assert!(*acks < copies, "{text} is stored {copies} times, and came back after {acks} acks");
        }
    }
}
