//! A consumer group gets every retained message, whatever operators do, and each one that it skips is recorded.

mod breaks;
mod leases;
mod shrinking;
mod skips;
mod starts;

use ferrymq_tests::{Cluster, Raw};
use serde_json::Value;

#[track_caller]
fn describe(cluster: &Cluster, group: &str) -> Value {
    serde_json::from_str(&cluster.run(1, &format!("consumer describe {group} --json"))).unwrap()
}

#[track_caller]
fn lag(cluster: &Cluster, group: &str) -> u64 {
    let lag = &describe(cluster, group)["lag"];
    lag["ready"].as_u64().unwrap() + lag["in_flight"].as_u64().unwrap()
}

/// Each as its cause, its queue, its offsets and its count.
#[track_caller]
fn skips(cluster: &Cluster, group: &str) -> Vec<String> {
    let told = |it: &Value| {
        format!("{} {} {}..{} {}", it["cause"].as_str().unwrap(), it["queue"], it["start"], it["end"], it["count"])
    };
    describe(cluster, group)["skips"].as_array().unwrap().iter().map(told).collect()
}

fn fill(raw: &Raw, topic: &str, queue: u32, count: usize) {
    (0..count).for_each(|_| drop(raw.ask(Raw::send_request(topic, queue, "filler"))));
}
