//! A redrive reaches its own consumer group alone, and each letter goes once, whatever fails meanwhile.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;

use ferrymq_tests::grpc::Sdk;
use ferrymq_tests::{Client, Cluster, Consume, Filter, Load, Message, Raw, Tuning, wait};
use serde_json::json;

use super::Api;

const COUNT: u64 = 40;
/// Both have failed every message. The first reads through remoting, and the second through gRPC.
const GROUPS: [&str; 2] = ["pulling", "leasing"];

#[test]
fn dead_letters_go_once_to_their_own_group_through_a_failover() {
    let cluster = Cluster::serve().set("client_grace", "1s").start();
    cluster.create_topic("orders", 1);
    cluster.configure_group(json!({"groupName": "leasing", "retryMaxTimes": 0}));
    for group in ["leasing", "sdk-bystander"] {
        cluster.raw().ask(Raw::offset_request(group, "orders", 0, 0));
    }
    let (driver, sdk) = (cluster.driver_with(Client::Java5, Tuning::quick()), cluster.sdk(Sdk::Go));
    let group = |name| Consume::group(name).topic("orders");
    let hasty = driver.push_consumer(group("pulling").fail_first(99).next_delay_level(-1));
    let producer = driver.producer();
    let id = producer.send(Message::numbered("orders", 0).size(10_000)).msg_id;
    producer.send_all(Load::new(Message::template("orders"), 1..COUNT));

    let api = Api::of(&cluster, 1);
    let dead = |api: &Api, group: &str| {
        api.call("Messages/ListDeadLetters", json!({"consumer_group": group, "limit": 1}))["total"].as_u64().unwrap()
    };
    // It acks nothing, so its next receives bury what it has had.
    let careless = sdk.simple_consumer("leasing", "orders", Filter::All);
    let stored = cluster.raw().max_offset("orders", 0);
    wait::until("every message to be dead", || {
        _ = careless.try_receive(32, 1);
        GROUPS.iter().all(|group| dead(&api, group) >= stored)
    });
    api.wait_for_fates(&id, "pulling:dead leasing:dead");
    hasty.close();
    careless.close();
    cluster.configure_group(json!({"groupName": "leasing", "retryMaxTimes": 16}));
    let letters = GROUPS.map(|group| dead(&api, group));
    let retries = cluster.raw().max_offset("%RETRY%pulling", 0);

    // Every node redrives at once, so they choose the same letters. The leader dies in their midst.
    let claimed = AtomicU64::new(0);
    thread::scope(|scope| {
        for (api, group) in
            cluster.nodes().into_iter().flat_map(|it| GROUPS.map(|group| (Api::of(&cluster, it), group)))
        {
            let claimed = &claimed;
            scope.spawn(move || {
                wait::until("the redrive to end", || {
                    let answer = api.try_call("Messages/Redrive", &json!({"consumer_group": group, "limit": 1}));
                    claimed.fetch_add(answer.as_ref().map_or(0, |it| it["count"].as_u64().unwrap()), Ordering::Relaxed);
                    answer.is_ok_and(|answer| answer["remaining"] == 0)
                });
            });
        }
        wait::until("the first redrives", || claimed.load(Ordering::Relaxed) >= 6);
        let killed = cluster.kill_leader();
        cluster.restart(&[killed]);
    });
    cluster.wait_ready();
    assert!(claimed.into_inner() <= letters.iter().sum());
    let copies = [("pulling", "%RETRY%pulling", retries), ("leasing", "orders", stored)];
    let copies = copies.map(|(group, topic, originals)| {
        let mut numbers = cluster.assert_replicas_agree_for(group, topic).numbers().split_off(originals as usize);
        numbers.sort_unstable();
        numbers
    });
    assert_eq!(
        copies,
        GROUPS.map(|group| {
            let mut numbers = cluster.assert_replicas_agree(&format!("%DLQ%{group}")).numbers();
            numbers.sort_unstable();
            numbers
        })
    );
    api.wait_for_fates(&id, "pulling:waiting leasing:waiting");

    // The last message shows that a consumer has gone past the copies.
    let end = cluster.raw().max_offset("orders", 0);
    wait::for_ok("a send", || producer.try_send(Message::numbered("orders", COUNT)));
    let [pulling, bystander] = ["pulling", "bystander"].map(|name| driver.push_consumer(group(name)));
    let again = pulling.wait_for_numbers(0..=COUNT);
    assert!(again.iter().all(|it| it.topic == "orders" && it.reconsume_times == 0), "{again:?}");
    assert!(again.iter().any(|it| it.msg_id == id && it.size == 10_000), "{again:?}");
    assert!(!bystander.wait_for_numbers(0..=COUNT).iter().any(|it| (stored..end).contains(&it.offset)));
    for (group, expected) in [("leasing", stored..end), ("sdk-bystander", 0..stored)] {
        let consumer = sdk.simple_consumer(group, "orders", Filter::All);
        let mut missing = BTreeSet::from_iter(expected.clone().chain([end]));
        while !missing.is_empty() {
            for delivery in consumer.receive(32, 30) {
                assert!(expected.contains(&delivery.offset) || delivery.offset >= end, "{group} got {delivery:?}");
                consumer.ack(&delivery);
                missing.remove(&delivery.offset);
            }
        }
    }
    api.wait_for_fates(&id, "pulling:consumed leasing:consumed bystander:consumed sdk-bystander:consumed");
    assert_eq!(GROUPS.map(|group| dead(&api, group)), [0, 0]);
}
