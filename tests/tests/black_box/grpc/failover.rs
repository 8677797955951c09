//! Each SDK goes on through the death of the node that it talks to.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use ferrymq_tests::grpc::{Driver, Forwarder, Message, Producer, PushConsumer, Sdk, SimpleConsumer};
use ferrymq_tests::{Cluster, Filter, for_sdks, wait};
use parking_lot::Mutex;

use super::ledger::Ledger;

const SEND_INTERVAL: Duration = Duration::from_millis(20);
const SENDS_PER_STEP: usize = 10;
const LAST: &str = "last";

/// A producer and consumers that reach the cluster one way, on a topic of their own.
struct Traffic {
    topic: &'static str,
    producer: Producer,
    simple: SimpleConsumer,
    push: Option<PushConsumer>,
    /// Bodies, and when their sends were acknowledged.
    sent: Mutex<Vec<(String, Instant)>>,
    sending: AtomicBool,
}

impl Traffic {
    fn start(driver: &Driver, topic: &'static str) -> Self {
        Self {
            topic,
            producer: driver.producer(topic),
            simple: driver.simple_consumer(&format!("{topic}-simple"), topic, Filter::All),
            push: (driver.sdk != Sdk::Rust).then(|| driver.push_consumer(&format!("{topic}-push"), topic, Filter::All)),
            sent: Mutex::default(),
            sending: true.into(),
        }
    }

    fn produce(&self) {
        for number in (0..10_000).take_while(|_| self.sending.load(Ordering::Relaxed)) {
            if self.producer.try_send(&Message::new(self.topic, number)).is_ok() {
                self.sent.lock().push((number.to_string(), Instant::now()));
            }
            thread::sleep(SEND_INTERVAL);
        }
        wait::for_ok("the last send", || self.producer.try_send(&Message::new(self.topic, LAST)));
    }

    /// The last message is left to come back, so that every earlier lease has had the time to do the same.
    fn consume(&self) -> Ledger {
        let (mut ledger, mut last_returned) = (Ledger::default(), false);
        let mut round = |ledger: &mut Ledger| {
            ledger.round(&self.simple, 32, |delivery| {
                let is_last = delivery.text.as_deref() == Some(LAST);
                last_returned |= is_last && delivery.attempt > 1;
                !is_last
            });
            last_returned
        };
        while self.sending.load(Ordering::Relaxed) {
            round(&mut ledger);
        }
        wait::until("every acknowledged message to be received", || {
            round(&mut ledger) && self.sent.lock().iter().all(|(text, _)| ledger.processed.contains(text))
        });
        ledger
    }

    fn wait_for_more_sends(&self) {
        let goal = self.sent.lock().len() + SENDS_PER_STEP;
        wait::until(&format!("sends to {}", self.topic), || self.sent.lock().len() >= goal);
    }

    fn longest_pause_since(&self, start: Instant) -> Duration {
        let sent = self.sent.lock();
        sent.windows(2).filter(|pair| pair[1].1 > start).map(|pair| pair[1].1 - pair[0].1).max().unwrap()
    }
}

/// Ends the traffic even if the test fails, since the scope waits for it.
struct Stop<'a>(&'a [Traffic]);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.iter().for_each(|traffic| traffic.sending.store(false, Ordering::Relaxed));
    }
}

for_sdks!(nothing_is_lost_and_nothing_acked_returns);
fn nothing_is_lost_and_nothing_acked_returns(sdk: Sdk) {
    let cluster = Cluster::serve().without_group_address().set("lease.push_duration", "5s").start();
    let endpoints = Vec::from_iter(cluster.nodes().into_iter().map(|node| cluster.endpoint(node)));
    let driver = cluster.sdk(sdk);
    let balancer = Forwarder::to(endpoints.clone());
    let ports = Vec::from_iter(endpoints.iter().map(|&endpoint| Forwarder::to([endpoint])));
    let mut ways = vec![
        Traffic::start(&driver, "list"),
        Traffic::start(&driver.through(&format!("localhost:{}", balancer.address.port())), "name"),
    ];
    // The Node SDK dials one address, and no route can tell it of the other mapped ports.
    if sdk != Sdk::Node {
        ways.push(Traffic::start(&driver.through(&sdk.endpoint_list(ports.iter().map(|it| it.address))), "mapped"));
    }

    let ledgers = thread::scope(|scope| {
        let stop = Stop(&ways);
        let consumers = Vec::from_iter(ways.iter().map(|traffic| {
            scope.spawn(|| traffic.produce());
            scope.spawn(|| traffic.consume())
        }));
        // An SDK does not say which node it uses. Killing each in turn hits that one, and the leader.
        for node in cluster.nodes() {
            ways.iter().for_each(Traffic::wait_for_more_sends);
            let (role, start) = (if cluster.leader() == node { "leader" } else { "follower" }, Instant::now());
            cluster.kill(&[node]);
            ways.iter().for_each(Traffic::wait_for_more_sends);
            let pauses = Vec::from_iter(ways.iter().map(|it| (it.topic, it.longest_pause_since(start).as_millis())));
            println!("{sdk:?}: longest send pauses in ms when the {role} was killed: {pauses:?}");
            cluster.restart(&[node]);
            cluster.wait_ready();
        }
        drop(stop);
        Vec::from_iter(consumers.into_iter().map(|consumer| consumer.join().unwrap()))
    });

    for (traffic, ledger) in ways.iter().zip(ledgers) {
        ledger.assert_nothing_acked_returned(&cluster.assert_replicas_agree(traffic.topic));
        if let Some(push) = &traffic.push {
            push.wait_for(&Vec::from_iter(traffic.sent.lock().iter().map(|(text, _)| text.as_str())));
        }
    }
}
