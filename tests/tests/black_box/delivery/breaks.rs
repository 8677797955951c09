//! Running consumers hold offsets that a new topic of the same name, or a restore, gives to other messages.

use std::ops::Range;

use ferrymq_tests::reports::{describe, lag, skips};
use ferrymq_tests::{Client, Cluster, Consume, Driver, Load, Message, Raw, Tuning, for_clients, numbers, wait};
use ferrymq_wire::response;

fn send(driver: &Driver, numbers: Range<u64>) {
    let producer = driver.producer();
    for number in numbers {
        wait::for_ok("a send", || producer.try_send(Message::numbered("orders", number)));
    }
}

/// So that the queue outgrows their offsets before the consumers pull again.
fn set_readable(cluster: &Cluster, is_readable: bool) {
    cluster.run(1, &format!("topic update orders --readable {is_readable}"));
}

for_clients!(all_of_a_topic_that_is_created_again_reaches_running_consumers: java4, java5, go);
fn all_of_a_topic_that_is_created_again_reaches_running_consumers(client: Client) {
    let cluster = Cluster::serve().nodes(1).start();
    cluster.create_topic("orders", 1);
    // With its stock rounds, a client does not hear that the topic was gone.
    let (driver, group) = (cluster.driver(client), |name| Consume::group(name).topic("orders"));
    driver.producer().send_all(Load::new(Message::template("orders"), 0..100));
    let pushed = [group("push"), group("broadcast").broadcasting()].map(|it| driver.push_consumer(it));
    let lite = (client != Client::Go).then(|| driver.lite_consumer(group("lite")));
    pushed.iter().for_each(|consumer| drop(consumer.wait_for(100)));
    lite.iter().for_each(|lite| drop(lite.poll_for(100)));

    cluster.run(1, "topic delete orders --force");
    cluster.run(1, "topic create orders --queues 1 --readable false");
    send(&driver, 100..250);
    set_readable(&cluster, true);

    pushed.iter().for_each(|consumer| drop(consumer.wait_for_numbers(100..250)));
    lite.iter().for_each(|lite| assert_eq!(numbers(&lite.poll_for(150)), Vec::from_iter(100..250)));
    wait::for_value("the lag", 0, || lag(&cluster, "push"));
    assert_eq!(skips(&cluster, "push"), [""; 0]);
}

for_clients!(what_a_lite_consumer_has_only_fetched_of_a_new_topic_is_not_lost: java4, java5);
fn what_a_lite_consumer_has_only_fetched_of_a_new_topic_is_not_lost(client: Client) {
    let cluster = Cluster::serve().nodes(1).start();
    cluster.create_topic("orders", 1);
    let (driver, group) = (cluster.driver(client), || Consume::group("billing").topic("orders").manual_commit());
    send(&driver, 0..20);
    let lite = driver.lite_consumer(group());
    lite.poll_for(20);
    lite.commit();

    cluster.run(1, "topic delete orders --force");
    cluster.run(1, "topic create orders --queues 1 --readable false");
    send(&driver, 100..130);
    set_readable(&cluster, true);
    wait::until("the consumer to fetch all", || describe(&cluster, "billing")["lag"]["ready"] == 0);
    // It commits its offset in the old topic once more.
    lite.close();

    let lite = driver.lite_consumer(group());
    assert_eq!(numbers(&lite.poll_for(30)), Vec::from_iter(100..130));
}

#[test]
fn all_that_follows_a_restore_reaches_running_consumers() {
    let cluster = Cluster::serve().nodes(1).without_group_address().start();
    cluster.create_topic("orders", 1);
    let (driver, group) =
        (cluster.driver_with(Client::Java5, Tuning::quick()), |it| Consume::group(it).topic("orders"));
    let known = driver.push_consumer(group("known"));
    send(&driver, 0..10);
    wait::for_value("the offset", Some(10), || cluster.raw().committed("known", "orders", 0));
    // The restored topic is unreadable, and so outgrows the consumers' offsets before they pull.
    set_readable(&cluster, false);
    cluster.run(1, "backup last");
    set_readable(&cluster, true);
    let driver = cluster.driver(Client::Java5);
    let consumers = [group("steady"), group("broadcast").broadcasting()].map(|it| driver.push_consumer(it));
    let lite = driver.lite_consumer(group("lite"));
    send(&driver, 10..40);
    consumers.iter().chain([&known]).for_each(|consumer| drop(consumer.wait_for_numbers(10..40)));
    lite.poll_for(40);

    cluster.wipe(1);
    cluster.run(1, &format!("restore last --data-dir node-1 --node-id 1 --peers {}", cluster.launch(1).peers));
    cluster.restart(&[1]);
    cluster.wait_ready();
    let raw = cluster.raw();
    assert_ne!(raw.call(Raw::offset_request("known", "orders", 0, 40)).code, response::SUCCESS);
    send(&driver, 100..150);
    assert_ne!(raw.call(Raw::offset_request("known", "orders", 0, 40)).code, response::SUCCESS);
    set_readable(&cluster, true);

    consumers.iter().chain([&known]).for_each(|consumer| drop(consumer.wait_for_numbers(100..150)));
    // It has committed nothing to the backup, so a rebalance may take it back to the start.
    let mut new = Vec::new();
    while new.len() < 50 {
        new.extend(numbers(&lite.poll_for(1)).into_iter().filter(|&number| number >= 100));
    }
    assert_eq!(new, Vec::from_iter(100..150));
}
