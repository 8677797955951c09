//! What clients see when a node is told to stop.

use std::io::Write;
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use ferrymq_tests::grpc::{self, Sdk};
use ferrymq_tests::{
    BROKER_PORT, Client, Cluster, Consume, Driver, GRPC_PORT, Load, Message, Mode, Outcome, Produce, Producer, Raw,
    RunningLoad, Tuning, acknowledged, wait,
};
use ferrymq_wire::{CallError, Frame, Language, response};
use parking_lot::Mutex;

/// Not the stock 3 s, which a busy machine can miss. A send that is left without an answer fails all the same.
const SEND_TIMEOUT: Duration = Duration::from_secs(20);
const NUMBERS_EACH: u64 = 1_000_000;
const SENDS_PER_STEP: usize = 5;
const RATE: u32 = 10;
const SDK_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    Sync,
    Async,
    /// It chooses the queue, and so never retries.
    Ordered,
}

/// A producer that keeps sending to the topic `orders`.
struct Sender {
    name: String,
    retries: bool,
    load: RunningLoad,
    _producer: Producer,
}

impl Sender {
    fn start(driver: &Driver, client: Client, kind: Kind) -> Self {
        let producer = driver.producer_with(Produce::group(&format!("{client:?}-{kind:?}")).timeout(SEND_TIMEOUT));
        let first = NUMBERS_EACH * (3 * client as u64 + kind as u64);
        let (plain, numbers) = (Message::template("orders"), first..first + NUMBERS_EACH);
        let load = match kind {
            Kind::Sync => Load::new(plain, numbers).rate(RATE),
            Kind::Async => Load::new(plain, numbers).rate(RATE).mode(Mode::Async),
            Kind::Ordered => Load::new(plain.sharding_key("one"), numbers).rate(RATE),
        };
        let (name, load) = (format!("{client:?} {kind:?}"), producer.start_load(load));
        Self { name, retries: kind == Kind::Sync, load, _producer: producer }
    }

    /// Asserts that a producer that retries has had no failure.
    #[track_caller]
    fn stop(self) -> Vec<Outcome> {
        let outcomes = self.load.stop();
        let failed = Vec::from_iter(outcomes.iter().filter_map(|outcome| outcome.error.as_ref()));
        let longest = outcomes.iter().map(|outcome| outcome.micros / 1000).max().unwrap();
        println!("{}: {} of {} sends failed; the longest took {longest} ms", self.name, failed.len(), outcomes.len());
        assert!(!self.retries || failed.is_empty(), "{}: {failed:?}", self.name);
        outcomes
    }
}

fn wait_for_sends(senders: &[Sender]) {
    let goals = Vec::from_iter(senders.iter().map(|sender| sender.load.acknowledged() + SENDS_PER_STEP));
    senders.iter().zip(goals).for_each(|(sender, goal)| sender.load.wait_for(goal));
}

/// Runs `steps` while an SDK keeps sending to the topic `events`. Its argument waits for more sends.
fn under_sdk_load(producer: &grpc::Producer, steps: impl FnOnce(&dyn Fn())) -> Vec<Result<String, String>> {
    /// Ends the load even if the test fails, since the scope waits for it.
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    let (is_stopped, results) = (AtomicBool::new(false), Mutex::new(Vec::new()));
    thread::scope(|scope| {
        let _stop = Stop(&is_stopped);
        scope.spawn(|| {
            while !is_stopped.load(Ordering::Relaxed) {
                let result = producer.try_send(&grpc::Message::new("events", "event"));
                results.lock().push(result.map(|receipt| receipt.msg_id).map_err(|failure| failure.text));
                thread::sleep(SDK_INTERVAL);
            }
        });
        let acknowledged = || results.lock().iter().flatten().count();
        steps(&|| {
            let goal = acknowledged() + SENDS_PER_STEP;
            wait::until("the SDK's sends", || acknowledged() >= goal);
        });
    });
    results.into_inner()
}

#[track_caller]
fn assert_holds_events(cluster: &Cluster, results: &[Result<String, String>]) {
    let stored = cluster.assert_replicas_agree("events");
    let ids = Vec::from_iter(stored.0.values().filter_map(|record| ferrymq_tests::property(record, "UNIQ_KEY")));
    results.iter().flatten().for_each(|id| assert!(ids.contains(&id.as_str()), "message {id} is missing"));
}

#[test]
fn a_rolling_restart_fails_no_send_of_a_producer_that_retries() {
    let cluster = Cluster::serve().set("drain_timeout", "1m").start();
    cluster.create_topic("orders", 2);
    cluster.create_topic("events", 2);
    // Every stop is to hit the node that has all the clients.
    cluster.steer_to(1);
    let drivers = [Client::Java4, Client::Java5].map(|client| (client, cluster.driver(client)));
    let go = cluster.driver(Client::Go);
    let consumers = [("go", &go), ("java", &drivers[1].1)]
        .map(|(group, driver)| (group, driver.push_consumer(Consume::group(group).topic("orders"))));
    let sdk = cluster.sdk(Sdk::Java).producer("events");
    let senders = Vec::from_iter(drivers.iter().flat_map(|(client, driver)| {
        [Kind::Sync, Kind::Async, Kind::Ordered].map(|kind| Sender::start(driver, *client, kind))
    }));

    let events = under_sdk_load(&sdk, |wait_for_events| {
        for node in cluster.nodes() {
            wait_for_sends(&senders);
            wait_for_events();
            cluster.steer_to(node % 3 + 1);
            cluster.stop(&[node]);
            assert!(!cluster.log(node).contains("connections that are left"), "node {node} has run out of time");
            cluster.restart(&[node]);
            cluster.wait_ready();
        }
        wait_for_sends(&senders);
        wait_for_events();
    });
    let mut outcomes = Vec::from_iter(senders.into_iter().flat_map(Sender::stop));
    let failed = Vec::from_iter(events.iter().filter(|result| result.is_err()));
    assert!(failed.is_empty(), "{failed:?}");
    println!("Java SDK: 0 of {} sends failed", events.len());
    for (group, consumer) in &consumers {
        let deliveries = consumer.wait_for_numbers(acknowledged(&outcomes));
        let longest = deliveries.iter().map(|it| it.received_ms.saturating_sub(it.store_ms)).max().unwrap();
        println!("the {group} consumer: the longest delay of a message was {longest} ms");
    }

    // A kill may fail sends, but loses none that was acknowledged.
    let leader = cluster.leader();
    cluster.steer_to(leader);
    let producer = drivers[0].1.producer();
    let load = Load::new(Message::template("orders").sharding_key("one"), 9 * NUMBERS_EACH..10 * NUMBERS_EACH);
    let load = producer.start_load(load.rate(RATE));
    let later_events = under_sdk_load(&sdk, |wait_for_events| {
        load.wait_for(SENDS_PER_STEP);
        cluster.steer_to(cluster.others(leader)[0]);
        cluster.kill(&[leader]);
        load.wait_for_more(SENDS_PER_STEP);
        wait_for_events();
    });
    let ordered = load.stop();
    let ends = Vec::from_iter(ordered.iter().filter(|it| it.sent.is_some()).map(|it| it.started_ms + it.micros / 1000));
    println!(
        "after a kill: {} ordered sends failed, the longest gap was {} ms, and {} sends of the SDK failed",
        ordered.len() - ends.len(),
        ends.windows(2).map(|pair| pair[1].saturating_sub(pair[0])).max().unwrap(),
        later_events.iter().filter(|result| result.is_err()).count(),
    );
    outcomes.extend(ordered);
    cluster.assert_replicas_agree("orders").assert_holds(&outcomes);
    assert_holds_events(&cluster, &[events, later_events].concat());
}

#[test]
fn without_a_group_address_a_leader_serves_until_routes_have_moved() {
    // The client asks for its routes each second, not each half minute.
    let cluster = Cluster::serve().without_group_address().set("drain_delay", "6s").start();
    cluster.create_topic("orders", 2);
    cluster.create_topic("events", 2);
    let driver = cluster.driver_with(Client::Java4, Tuning::quick());
    let sdk = cluster.sdk(Sdk::Go).producer("events");
    let senders = [Kind::Sync, Kind::Async, Kind::Ordered].map(|kind| Sender::start(&driver, Client::Java4, kind));

    let leader = cluster.leader();
    let events = under_sdk_load(&sdk, |wait_for_events| {
        for node in [cluster.others(leader), vec![leader]].concat() {
            wait_for_sends(&senders);
            cluster.stop(&[node]);
            wait_for_sends(&senders);
            wait_for_events();
            cluster.restart(&[node]);
            cluster.wait_ready();
        }
    });
    let outcomes = Vec::from_iter(senders.into_iter().flat_map(Sender::stop));
    assert_eq!(events.iter().find(|result| result.is_err()), None);
    cluster.assert_replicas_agree("orders").assert_holds(&outcomes);
    assert_holds_events(&cluster, &events);
}

/// No wait here could outlast the delay of an hour.
#[test]
fn a_stopping_node_serves_only_while_that_helps_a_client() {
    let cluster = Cluster::serve().set("drain_delay", "1h").start();
    cluster.create_topic("orders", 1);
    let send = || Raw::send_request("orders", 0, "hello");
    let wait_for_end = |node| wait::until("the node to end", || cluster.pid(node).is_none());

    let leader = cluster.leader();
    let client = cluster.raw_to(leader);
    client.ask(send());
    cluster.begin_stop(leader);
    assert_ne!(cluster.leader(), leader);
    for node in cluster.nodes() {
        let port = cluster.name_port(node);
        wait::until("the node to leave the routes", || {
            !port.cluster_info().broker_addr_table[Cluster::GROUP].broker_addrs.contains_key(&(leader as u64))
        });
    }
    assert_eq!(client.try_call(send()).unwrap().code, response::SUCCESS);
    drop(client);
    wait_for_end(leader);

    // The first of the other two has a successor, until that stops too.
    let [first, last] = cluster.others(leader)[..] else { panic!("there are three nodes") };
    let clients = [first, last].map(|node| cluster.raw_to(node));
    clients.iter().for_each(|client| drop(client.ask(send())));
    cluster.begin_stop(first);
    cluster.stop(&[last]);
    wait_for_end(first);

    // So does a node that loses its majority.
    cluster.restart(&[first, last]);
    cluster.wait_ready();
    clients[0].ask(send());
    cluster.begin_stop(first);
    cluster.pause(&[last]);
    wait_for_end(first);
}

#[test]
fn polls_are_answered_and_a_stuck_client_is_not_waited_for() {
    let cluster = Cluster::serve().set("drain_timeout", "5s").start();
    cluster.create_topic("orders", 1);
    let mut stuck = TcpStream::connect((cluster.ip(1), GRPC_PORT)).unwrap();
    // It begins HTTP/2, and then answers nothing.
    stuck.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").unwrap();
    let pull = Raw::pull_request("orders", 0, 0).with("sysFlag", 6).with("suspendTimeoutMillis", 60_000);
    let consumers = [(Language::Go, 317, response::SERVICE_NOT_AVAILABLE), (Language::Java, 500, response::GO_AWAY)];

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let parked = runtime.block_on(async {
        let mut parked = Vec::new();
        for (language, version, refusal) in consumers {
            let connection = ferrymq_wire::connect((cluster.ip(1), BROKER_PORT), wait::PATIENCE).await.unwrap();
            let pull = Frame { language, version, ..pull.clone() };
            let first = connection.start_call(pull.clone(), wait::PATIENCE).unwrap();
            // Requests are taken in order, so the pull is parked once this is answered.
            connection.call(Raw::pull_request("orders", 0, 0), wait::PATIENCE).await.unwrap();
            parked.push((connection, pull, first, refusal));
        }
        parked
    });
    let consumers = Vec::from_iter(parked.into_iter().map(|(connection, pull, first, refusal)| {
        runtime.spawn(async move {
            assert_eq!(first.await.unwrap().code, response::PULL_NOT_FOUND);
            let refused = loop {
                let answer = connection.call(pull.clone(), wait::PATIENCE).await.map(|answer| answer.code);
                if answer != Ok(response::PULL_NOT_FOUND) {
                    break answer;
                }
            };
            // On a busy machine the connection can be quiet for long enough to be reset first.
            assert!(refused == Ok(refusal) || refused == Err(CallError::Closed), "{refused:?}");
            connection.closed().await;
        })
    }));
    cluster.stop(&[1]);
    consumers.into_iter().for_each(|consumer| runtime.block_on(consumer).unwrap());
    assert!(cluster.log(1).contains("closing the connections that are left"));
}
