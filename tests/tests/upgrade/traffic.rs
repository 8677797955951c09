//! Stock clients that keep using every kind of state, and the check of what they were told.

use std::collections::BTreeSet;
use std::time::Duration;

use ferrymq_tests::Verdict::{Commit, Rollback, Unknown};
use ferrymq_tests::grpc::{self, Sdk, SimpleConsumer};
use ferrymq_tests::{
    Client, Cluster, ClusterBuilder, Consume, Delivery, Failure, Filter, Load, Message, Mode, Produce, Producer,
    PushConsumer, RunningLoad, acknowledged, sorted_numbers, texts, wait,
};

use crate::metric;

/// The topics of sends, timers and transactions. Each has its own million of numbers.
const TOPICS: [&str; 3] = ["orders", "later", "payments"];
const NUMBERS_EACH: u64 = 1_000_000;
/// Of a transaction that stays open from the first release to the second.
const OPEN: u64 = 3 * NUMBERS_EACH;
const QUEUES: u32 = 2;
const RATE: u32 = 10;
const DELAY: Duration = Duration::from_secs(1);
const READER: &str = "billing";
/// In seconds. The long lease outlasts the test.
const LONG_LEASE: u64 = 3600;
const SHORT_LEASE: u64 = 2;

pub struct Traffic<'a> {
    cluster: &'a Cluster,
    /// By topic.
    loads: Vec<RunningLoad>,
    bank: Producer,
    consumer: PushConsumer,
    /// The highest offsets that have been seen stored.
    offsets: Vec<u64>,
    jobs: grpc::Producer,
    worker: SimpleConsumer,
    jobs_sent: usize,
}

impl<'a> Traffic<'a> {
    pub fn settings(cluster: ClusterBuilder) -> ClusterBuilder {
        let cluster = cluster.set("transaction.first_check", "1s").set("transaction.check_interval", "1s");
        cluster.set("transaction.max_checks", 10_000).set("segment_size", "256KiB").set("drain_timeout", "5s")
    }

    pub fn start(cluster: &'a Cluster) -> Self {
        TOPICS.iter().for_each(|topic| _ = cluster.create_topic(topic, QUEUES));
        cluster.create_topic("jobs", 1);
        let app = cluster.create_user("app", &["publish topic:*", "subscribe topic:*", "subscribe group:*"]);
        let (java, sdk) = (cluster.driver_as(&app, Client::Java5), cluster.sdk_as(&app, Sdk::Java));
        let (jobs, worker) = (sdk.producer("jobs"), sdk.simple_consumer("workers", "jobs", Filter::All));
        // The first receive records where the group starts.
        wait::for_ok("a first receive", || worker.try_receive(1, SHORT_LEASE));
        let consumer = java.push_consumer(TOPICS.into_iter().fold(Consume::group(READER), Consume::topic));
        // A client's own resend would store a message twice.
        let shop = |group| java.producer_with(Produce::group(group).retries(0));
        let bank = java.producer_with(Produce::group("bank").transactional().retries(0));
        bank.send_in_transaction(Message::numbered("payments", OPEN).local(Unknown));
        shop("far").send(Message::text("later", "far").delay(Duration::from_secs(5 * 3600)));

        let numbers = |place: u64| place * NUMBERS_EACH..(place + 1) * NUMBERS_EACH;
        let payment = |local, checked| Message::template("payments").local(local).checks(&[checked]);
        let payments = [(Commit, Commit), (Unknown, Commit), (Rollback, Rollback), (Unknown, Rollback)];
        let payments = payments.map(|(local, checked)| payment(local, checked));
        let loads = vec![
            shop("shop").start_load(Load::new(Message::template("orders").size(1024), numbers(0)).rate(RATE)),
            shop("clock").start_load(Load::new(Message::template("later").delay(DELAY), numbers(1)).rate(RATE)),
            bank.start_load(Load::cycle(payments.into(), numbers(2)).mode(Mode::Transaction).rate(RATE)),
        ];
        let offsets = vec![0; TOPICS.len() * QUEUES as usize];
        let mut traffic = Self { cluster, loads, bank, consumer, offsets, jobs, worker, jobs_sent: 0 };
        traffic.wait_for_progress();
        traffic
    }

    /// Makes the change while two leases are held. One must still take its ack, and the other must run out.
    pub fn across(&mut self, change: &dyn Fn()) {
        let (held, abandoned) = (self.lease(LONG_LEASE), self.lease(SHORT_LEASE));
        change();
        wait::for_ok("the ack of an earlier lease", || self.worker.try_ack(&held));
        let again = self.receive(LONG_LEASE);
        assert_eq!((&again.text, again.attempt > abandoned.attempt), (&abandoned.text, true));
        wait::for_ok("the ack of a second attempt", || self.worker.try_ack(&again));
    }

    /// A job that has been acked would come before the new one.
    fn lease(&mut self, seconds: u64) -> Delivery {
        self.jobs_sent += 1;
        let text = self.jobs_sent.to_string();
        self.jobs.send(grpc::Message::new("jobs", &text));
        let delivery = self.receive(seconds);
        assert_eq!(texts(std::slice::from_ref(&delivery)), [&text]);
        delivery
    }

    fn receive(&self, seconds: u64) -> Delivery {
        wait::for_ok("a job", || self.worker.try_receive(1, seconds).map_err(Some)?.pop().ok_or(None::<Failure>))
    }

    /// Waits until new sends, timers and transactions of both kinds have been consumed, and the offsets have moved.
    pub fn wait_for_progress(&mut self) {
        let start = ferrymq_tests::now_ms();
        for (topic, checked) in [("orders", false), ("later", false), ("payments", false), ("payments", true)] {
            wait::until(&format!("a new message of {topic}"), || {
                let is_checked = |it: &Delivery| it.properties.get("local").is_some_and(|local| local == "unknown");
                let deliveries = self.consumer.deliveries();
                deliveries.iter().any(|it| it.topic == topic && it.born_ms >= start && is_checked(it) == checked)
            });
        }
        let raw = self.cluster.raw();
        for ((topic, queue), seen) in queues().zip(&mut self.offsets) {
            *seen = wait::for_some(&format!("a commit in {topic}/{queue}"), || {
                let offset = raw.committed(READER, topic, queue).unwrap_or(0);
                assert!(offset >= *seen, "the offset in {topic}/{queue} has gone back from {seen} to {offset}");
                Some(offset).filter(|offset| offset > seen)
            });
        }
    }

    pub fn finish(mut self) {
        let outcomes = Vec::from_iter(self.loads.drain(..).map(RunningLoad::stop));
        self.bank.answer_checks([OPEN], Commit);
        let cluster = self.cluster;
        wait::for_value("the open transactions and the timers", [Some(0), Some(1)], || {
            ["open_transactions", "timers"].map(|name| metric(cluster, cluster.leader(), name))
        });
        let mut stored = BTreeSet::new();
        for (topic, outcomes) in TOPICS.into_iter().zip(&outcomes) {
            let (replica, mut expected) = (cluster.assert_replicas_agree(topic), acknowledged(outcomes));
            println!("{topic}: {} of {} sends were acknowledged", expected.len(), outcomes.len());
            if topic == "payments" {
                let is_committed = |number: &u64| number % 4 < 2;
                assert!(replica.numbers().iter().all(is_committed), "a transaction that was rolled back is there");
                expected = expected.into_iter().filter(is_committed).chain([OPEN]).collect();
            } else if topic == "orders" {
                replica.assert_holds(outcomes);
            }
            replica.assert_holds_once(expected);
            stored.extend(replica.numbers());
        }
        let deliveries = self.consumer.wait_for_numbers(stored.clone());
        assert!(sorted_numbers(&deliveries).into_iter().eq(stored), "a message was delivered twice");
        let mut timers = deliveries.iter().filter(|it| it.topic == "later");
        assert!(timers.all(|it| it.received_ms >= it.born_ms + DELAY.as_millis() as u64), "a timer was early");
        let raw = cluster.raw();
        for (topic, queue) in queues() {
            wait::for_value("the last commit", Some(raw.max_offset(topic, queue)), || {
                raw.committed(READER, topic, queue)
            });
        }
        self.lease(LONG_LEASE);
    }
}

fn queues() -> impl Iterator<Item = (&'static str, u32)> {
    TOPICS.into_iter().flat_map(|topic| (0..QUEUES).map(move |queue| (topic, queue)))
}
