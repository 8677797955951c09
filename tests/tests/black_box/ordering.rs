//! Messages reach an orderly consumer in the order of their sends, and a queue has one such consumer at a time.

use std::collections::{BTreeMap, BTreeSet};

use ferrymq_tests::{
    Admin, BROKER_PORT, Client, Cluster, Consume, Delivery, Load, Message, Tuning, acknowledged, for_clients, numbers,
    wait, wait_for_balance, wait_for_numbers,
};

const KEYS: u64 = 8;

/// The key of a message is its number modulo [`KEYS`].
fn keyed(numbers: std::ops::Range<u64>) -> Load {
    assert_eq!(numbers.start % KEYS, 0);
    let template = |key| Message::template("orders").sharding_key(&format!("customer-{key}"));
    Load::cycle((0..KEYS).map(template).collect(), numbers)
}

/// Asserts that each key kept to one queue, and that its messages among `sent` first arrived in that order.
#[track_caller]
fn assert_in_order_by_key(deliveries: &[Delivery], sent: &[u64]) {
    let mut awaited = BTreeSet::from_iter(sent.iter().copied());
    let mut last = BTreeMap::new();
    for (delivery, number) in deliveries.iter().zip(numbers(deliveries)).filter(|(_, number)| awaited.remove(number)) {
        if let Some((queue, before)) = last.insert(number % KEYS, (delivery.queue, number)) {
            assert!(queue == delivery.queue && before < number, "{before} in queue {queue}, and then {delivery:?}");
        }
    }
    assert!(awaited.is_empty(), "{awaited:?} did not arrive");
}

for_clients!(order_holds_in_one_queue_and_by_key: java4, java5, go, cpp);
fn order_holds_in_one_queue_and_by_key(client: Client) {
    let cluster = Cluster::serve().start();
    cluster.create_topic("ledger", 1);
    cluster.create_topic("orders", 4);
    let driver = cluster.driver_with(client, Tuning::quick());
    let producer = driver.producer();
    producer.send_all(Load::new(Message::template("ledger"), 0..50));
    producer.send_all(Load::new(Message::template("ledger"), 50..100).batches(10));
    producer.send_all(keyed(0..80));

    let audit = driver.push_consumer(Consume::group("audit").topic("ledger").orderly());
    let billing = driver.push_consumer(Consume::group("billing").topic("orders").orderly());
    producer.send_all(Load::new(Message::template("ledger"), 100..150));
    producer.send_all(keyed(80..160));

    assert_eq!(numbers(&audit.wait_for_numbers(0..150)), Vec::from_iter(0..150));
    let deliveries = billing.wait_for_numbers(0..160);
    assert_in_order_by_key(&deliveries, &Vec::from_iter(0..160));
    assert!(deliveries.iter().any(|delivery| delivery.queue != deliveries[0].queue), "all keys share a queue");
}

for_clients!(a_new_leader_keeps_the_order_and_grants_no_second_owner);
fn a_new_leader_keeps_the_order_and_grants_no_second_owner(client: Client) {
    let cluster = Cluster::serve().start();
    let queues = cluster.create_topic("orders", 4);
    let driver = cluster.driver_with(client, Tuning::quick());
    let admin = Admin::in_java(&cluster, &driver, client);
    let lock = |node, group, owner| {
        let admin = admin.at((cluster.ip(node), BROKER_PORT));
        wait::for_ok("an answer to a lock", || admin.lock(group, owner, &queues))
    };
    let owner = driver.push_consumer(Consume::group("billing").topic("orders").orderly());
    wait_for_balance(&[&owner], &queues);
    // Nobody renews these, so only the log can carry them over.
    assert_eq!(lock(cluster.leader(), "audit", "first"), queues);

    let producer = driver.producer();
    let load = producer.start_load(keyed(0..1_000_000).rate(100));
    owner.wait_for(100);
    let killed = cluster.kill_leader();
    for node in cluster.others(killed) {
        assert_eq!(lock(node, "billing", "rival"), []);
        assert_eq!(lock(node, "audit", "rival"), []);
    }
    load.wait_for_more(100);
    let sent = acknowledged(&load.stop());

    assert_in_order_by_key(&owner.wait_for_numbers(sent.clone()), &sent);
}

#[test]
fn a_go_consumer_unlocks_when_it_shuts_down() {
    let cluster = Cluster::serve().start();
    let queues = cluster.create_topic("orders", 1);
    let (driver, rival) = (cluster.driver(Client::Go), cluster.driver(Client::Java4).admin());
    driver.producer().send(Message::numbered("orders", 0));
    let consumer = driver.push_consumer(Consume::group("billing").topic("orders").orderly());
    consumer.wait_for_numbers(0..1);
    assert_eq!(rival.lock("billing", "rival", &queues).unwrap(), []);
    consumer.close();
    // The request may still be on its way. The lease would last far longer than these tries.
    assert!((0..200).any(|_| rival.lock("billing", "rival", &queues).unwrap() == queues));
}

// The Go client does not unlock in a rebalance, so its successor waits for the lease to end.
for_clients!(orderly_consumers_hand_queues_over: java4, java5);
fn orderly_consumers_hand_queues_over(client: Client) {
    let cluster = Cluster::serve().start();
    let queues = cluster.create_topic("orders", 4);
    let driver = cluster.driver_with(client, Tuning::quick());
    let (admin, producer) = (driver.admin(), driver.producer());
    let consumer = || driver.push_consumer(Consume::group("billing").topic("orders").orderly());

    // Only the holder renews or unlocks, and a consumer takes just what is free.
    assert_eq!(admin.lock("billing", "holder", &queues[..1]).unwrap(), queues[..1]);
    admin.unlock("billing", "rival", &queues).unwrap();
    let first = consumer();
    wait::for_value("the assignment", queues[1..].to_vec(), || first.assignment("orders"));
    assert_eq!(admin.lock("billing", "holder", &queues).unwrap(), queues[..1]);
    admin.unlock("billing", "holder", &queues).unwrap();
    producer.send_all(keyed(0..80));
    first.wait_for_numbers(0..80);
    let committed = || queues.iter().map(|queue| admin.committed("billing", queue).unwrap_or(0)).sum::<u64>();
    wait::for_value("the offsets' sum", 80, committed);

    let second = consumer();
    wait_for_balance(&[&first, &second], &queues);
    producer.send_all(keyed(80..160));
    wait_for_numbers(&[&first, &second], 0..160);
    first.close();
    producer.send_all(keyed(160..240));

    let deliveries = wait_for_numbers(&[&first, &second], 0..240);
    assert_in_order_by_key(&deliveries, &Vec::from_iter(0..240));
    assert_eq!(deliveries.len(), 240);
}
