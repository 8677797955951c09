//! The SDKs' leases under contention and through failovers.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::thread;
use std::time::Duration;

use ferrymq_tests::grpc::{Message, Sdk, SimpleConsumer};
use ferrymq_tests::{Cluster, Filter, wait};
use parking_lot::Mutex;
use serde_json::json;

use super::ledger::Ledger;

const KEYS: usize = 100;
const STEPS: usize = 3;

fn random(below: u64) -> u64 {
    RandomState::new().hash_one(()) % below
}

/// Notes each step just before its ack, and asserts that the key's previous step had got that far. With `takes_runs`,
/// that may be earlier in the same batch instead.
fn consume_in_order(consumer: &SimpleConsumer, takes_runs: bool, done: &Mutex<BTreeSet<(usize, usize)>>) {
    wait::until("every step to be consumed", || {
        let deliveries = consumer.try_receive(8, 3).unwrap_or_default();
        let mut steps = Vec::new();
        for delivery in &deliveries {
            let (key, step) = delivery.text.as_ref().unwrap().split_once('/').unwrap();
            let (key, step) = (key.parse().unwrap(), step.parse().unwrap());
            let has_passed = |before| done.lock().contains(&before) || (takes_runs && steps.contains(&before));
            assert!(step == 0 || has_passed((key, step - 1)), "{delivery:?} overtook its predecessor");
            steps.push((key, step));
        }
        for (delivery, step) in deliveries.iter().zip(steps) {
            thread::sleep(Duration::from_millis(random(20)));
            done.lock().insert(step);
            // If the kill takes it, the message comes again.
            let _ = consumer.try_ack(delivery);
        }
        done.lock().len() == KEYS * STEPS
    });
}

#[test]
fn message_groups_stay_in_order_among_consumers_and_through_a_failover() {
    let cluster = Cluster::dev().start();
    cluster.create_typed_topic("steps", 4, "FIFO");
    cluster.configure_group(json!({"groupName": "ordered", "consumeMessageOrderly": true}));
    // Its polls are the shortest, and the last of them are empty.
    let driver = cluster.sdk(Sdk::Go);
    let producer = driver.producer("steps");
    for (key, step) in (0..KEYS).flat_map(|key| (0..STEPS).map(move |step| (key, step))) {
        producer.send(Message::new("steps", format!("{key}/{step}")).message_group(key));
    }

    let groups = ["ordered", "self-made"].map(|group| {
        ([(); 3].map(|()| driver.simple_consumer(group, "steps", Filter::All)), Mutex::new(BTreeSet::new()))
    });
    thread::scope(|scope| {
        for ((consumers, done), takes_runs) in groups.iter().zip([true, false]) {
            for consumer in consumers {
                scope.spawn(move || consume_in_order(consumer, takes_runs, done));
            }
        }
        wait::until("some progress", || groups.iter().all(|(_, done)| done.lock().len() > KEYS / 2));
        cluster.kill_leader();
    });
}

#[test]
fn unacked_messages_return_and_acked_ones_do_not() {
    const MESSAGES: usize = 200;
    let cluster = Cluster::dev().start();
    let driver = cluster.sdk(Sdk::Python);
    let (producer, consumer) = (driver.producer("jobs"), driver.simple_consumer("jobs", "jobs", Filter::All));
    (0..MESSAGES).for_each(|number| drop(producer.send(Message::new("jobs", number))));

    let mut ledger = Ledger::default();
    for goal in [MESSAGES / 4, MESSAGES / 2, MESSAGES] {
        if goal > MESSAGES / 4 {
            cluster.kill_leader();
            cluster.wait_ready();
        }
        wait::until("messages to be processed", || {
            ledger.round(&consumer, 1 + random(32) as usize, |delivery| delivery.attempt > 2 || random(2) == 0);
            ledger.processed.len() >= goal
        });
    }
    // Once a later lease has run out, so have all of those.
    producer.send(Message::new("jobs", "last"));
    wait::until("the last message to return", || {
        ledger.round(&consumer, 32, |delivery| delivery.text.as_deref() != Some("last") || delivery.attempt > 1);
        ledger.processed.contains("last")
    });
    ledger.assert_nothing_acked_returned(&cluster.assert_replicas_agree("jobs"));
}
