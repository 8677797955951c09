//! The gRPC SDKs, the calls behind them, and pop consumers, which share their leases.

mod connections;
mod examples;
mod failover;
mod features;
mod leases;
mod ledger;
mod message_types;
mod missing_topics;
mod remoting;
mod retries;
mod service;

use std::collections::BTreeSet;

use ferrymq_tests::{Delivery, texts};

/// The bodies in the order of their first deliveries. A send that times out on a busy machine is stored twice.
fn distinct(deliveries: &[Delivery]) -> Vec<&str> {
    let mut seen = BTreeSet::new();
    texts(deliveries).into_iter().filter(|text| seen.insert(*text)).collect()
}

fn sorted(deliveries: &[Delivery]) -> Vec<&str> {
    BTreeSet::from_iter(texts(deliveries)).into_iter().collect()
}

/// The deliveries of one body.
fn of<'a>(deliveries: &'a [Delivery], text: &str) -> Vec<&'a Delivery> {
    deliveries.iter().filter(|delivery| delivery.text.as_deref() == Some(text)).collect()
}
