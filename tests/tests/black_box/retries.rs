//! What a consumer fails on comes back later, and in the end becomes a dead letter.

use std::time::Duration;

use ferrymq_tests::{
    Client, Cluster, Consume, Delivery, Driver, Load, Message, NAME_PORT, Raw, acknowledged, for_clients, numbers, wait,
};
use ferrymq_wire::{Frame, request};
use serde_json::json;

const ALWAYS: u32 = 1000;

/// The deliveries of one message, first to last.
fn attempts(deliveries: &[Delivery], number: u64) -> Vec<&Delivery> {
    Vec::from_iter(deliveries.iter().filter(|delivery| delivery.number == Some(number)))
}

#[track_caller]
fn assert_retried_after(attempts: &[&Delivery], delays_ms: &[u64]) {
    let counts = Vec::from_iter(attempts.iter().map(|attempt| attempt.reconsume_times as usize));
    assert_eq!(counts, Vec::from_iter(0..=delays_ms.len()), "{attempts:?}");
    for (pair, delay_ms) in attempts.windows(2).zip(delays_ms) {
        assert!(pair[1].received_ms >= pair[0].received_ms + delay_ms, "sooner than {delay_ms} ms: {pair:?}");
    }
}

/// Waits until the one queue of a topic, which may not exist yet, has `count` messages.
#[track_caller]
fn wait_for_stored(cluster: &Cluster, topic: &str, count: u64) {
    Raw::connect((cluster.address(), NAME_PORT)).wait_for_route(topic, Cluster::GROUP);
    let raw = cluster.raw();
    wait::until(&format!("{count} messages in {topic}"), || raw.max_offset(topic, 0) >= count);
}

/// Reads a group's only dead letter with a stock consumer.
#[track_caller]
fn dead_letter(cluster: &Cluster, driver: &Driver, group: &str) -> Delivery {
    let topic = format!("%DLQ%{group}");
    wait_for_stored(cluster, &topic, 1);
    let letter = driver.push_consumer(Consume::group(&format!("{group}-operator")).topic(&topic)).wait_for(1).remove(0);
    assert_eq!(cluster.raw().max_offset(&topic, 0), 1);
    assert!(letter.intact, "{letter:?}");
    letter
}

for_clients!(a_failed_message_comes_back_until_the_limit);
fn a_failed_message_comes_back_until_the_limit(client: Client) {
    // A level that must not be used is an hour, so that using it fails the test.
    let cluster = Cluster::dev().set("timer.levels", "1h,1h,300ms,900ms,1h,400ms,1h").start();
    cluster.create_topic("orders", 2);
    let driver = cluster.driver(client);
    let group = |name| Consume::group(name).topic("orders");
    let limited = driver.push_consumer(group("limited").fail_first(ALWAYS).max_reconsume_times(2));
    let patient = driver.push_consumer(group("patient").fail_first(2));
    let choosy = driver.push_consumer(group("choosy").fail_first(3).next_delay_level(6));
    let hasty = driver.push_consumer(group("hasty").fail_first(ALWAYS).next_delay_level(-1));
    let content = driver.push_consumer(group("content"));

    let order = Message::numbered("orders", 0).size(10_000).tag("new").key("o-7").property("shop", "east");
    let sent = driver.producer().send(order);

    let deliveries = patient.wait_for_numbers([0]);
    assert_retried_after(&attempts(&deliveries, 0), &[300, 900]);
    assert_retried_after(&attempts(&choosy.wait_for_numbers([0]), 0), &[400, 400, 400]);
    let letters = ["limited", "hasty"].map(|name| dead_letter(&cluster, &driver, name));
    assert_retried_after(&attempts(&limited.wait_for(3), 0), &[300, 900]);
    assert_eq!((hasty.wait_for(1).len(), content.wait_for(1).len()), (1, 1));
    assert_eq!(cluster.assert_replicas_agree("%RETRY%patient").numbers(), [0, 0]);

    assert!(deliveries.iter().all(|delivery| delivery.topic == "orders"), "{deliveries:?}");
    assert_eq!(letters.each_ref().map(|letter| letter.reconsume_times), [3, 1]);
    for copy in deliveries[1..].iter().chain(&letters) {
        assert_eq!((&copy.msg_id, copy.born_ms), (&sent.msg_id, deliveries[0].born_ms));
        assert_eq!((copy.tag.as_deref(), &*copy.keys[0], &*copy.properties["shop"]), (Some("new"), "o-7", "east"));
        assert_eq!(copy.properties["RETRY_TOPIC"], "orders");
        assert_eq!(Some(&copy.properties["ORIGIN_MESSAGE_ID"]), sent.offset_msg_id.as_ref());
    }
}

for_clients!(an_ordered_queue_moves_on_after_the_limit);
fn an_ordered_queue_moves_on_after_the_limit(client: Client) {
    let cluster = Cluster::dev().set("timer.levels", "1h").start();
    cluster.create_topic("orders", 1);
    let driver = cluster.driver(client);
    let producer = driver.producer();
    for (number, failures) in [(0, 1), (1, ALWAYS), (2, 0)] {
        producer.send(Message::numbered("orders", number).fail_first(failures));
    }

    let billing = Consume::group("billing").topic("orders").orderly().suspend(Duration::from_millis(50));
    let deliveries = driver.push_consumer(billing.max_reconsume_times(2)).wait_for_numbers([0, 2]);

    // Java gives up when its count reaches the limit, and Go when it is past it.
    let tries = if client == Client::Go { 4 } else { 3 };
    assert_eq!(numbers(&deliveries), [vec![0, 0], vec![1; tries], vec![2]].concat());
    wait_for_stored(&cluster, "%DLQ%billing", 1);
    let letters = cluster.assert_replicas_agree("%DLQ%billing");
    assert_eq!((letters.numbers(), cluster.raw().max_offset("%RETRY%billing", 0)), (vec![1], 0));
}

#[test]
fn a_consumer_group_has_its_own_policy() {
    const HOUR_MS: u64 = 3_600_000;
    let cluster = Cluster::dev().set("timer.levels", "1h").start();
    cluster.create_topic("orders", 1);
    let driver = cluster.driver(Client::Java5);
    let admin = driver.admin();
    let policies = [
        // Like the levels, a list starts at its third entry.
        ("listed", json!({"type": "CUSTOMIZED", "customizedRetryPolicy": {"next": [HOUR_MS, HOUR_MS, 200, 700]}})),
        (
            "growing",
            json!({"type": "EXPONENTIAL", "exponentialRetryPolicy": {"initial": 1, "multiplier": 300, "max": 800}}),
        ),
    ];
    let consumers = policies.map(|(group, policy)| {
        admin.put_group(json!({"groupName": group, "groupRetryPolicy": policy})).unwrap();
        assert_eq!(admin.group(group).unwrap()["groupRetryPolicy"], policy);
        driver.push_consumer(Consume::group(group).topic("orders").fail_first(4))
    });
    driver.producer().send(Message::numbered("orders", 0));

    for (consumer, delays_ms) in consumers.iter().zip([[200, 700, 700, 700], [1, 300, 800, 800]]) {
        assert_retried_after(&attempts(&consumer.wait_for_numbers([0]), 0), &delays_ms);
    }

    // Stock consumers always name a limit, which overrides the group's.
    admin.put_group(json!({"groupName": "strict", "retryMaxTimes": 0})).unwrap();
    admin.put_group(json!({"groupName": "careless", "retryMaxTimes": 0, "retryQueueNums": 0})).unwrap();
    let position = consumers[0].deliveries()[0].position;
    for group in ["strict", "careless"] {
        let send_back = Frame::request(request::CONSUMER_SEND_MSG_BACK).with("offset", position).with("delayLevel", 0);
        cluster.raw().ask(send_back.with("group", group));
    }
    assert_eq!(dead_letter(&cluster, &driver, "strict").number, Some(0));
    assert!(!admin.topics().unwrap().contains("%DLQ%careless"));
}

#[test]
fn waiting_retries_keep_their_count_through_the_death_of_the_leader() {
    const MESSAGES: u64 = 200;
    let cluster = Cluster::serve().with_own_clocks().set("timer.levels", "1h").start();
    cluster.create_topic("orders", 1);
    let driver = cluster.driver(Client::Java5);
    driver.producer().send_all(Load::new(Message::template("orders"), 0..MESSAGES).threads(4));
    let billing = || Consume::group("billing").topic("orders").fail_first(ALWAYS).max_reconsume_times(1);
    let before = driver.push_consumer(billing());
    before.wait_for(MESSAGES as usize);
    before.close();
    let raw = cluster.raw();
    wait::for_value("the offset", Some(MESSAGES), || raw.committed("billing", "orders", 0));

    cluster.kill_leader();
    cluster.wait_ready();
    cluster.set_clocks(&cluster.nodes(), 2);
    let after = driver.push_consumer(billing());

    wait_for_stored(&cluster, "%DLQ%billing", MESSAGES);
    assert!(after.wait_for(MESSAGES as usize).iter().all(|delivery| delivery.reconsume_times == 1));
    for topic in ["%RETRY%billing", "%DLQ%billing"] {
        cluster.assert_replicas_agree(topic).assert_holds_once(0..MESSAGES);
    }
}

for_clients!(no_failure_is_forgotten_when_the_leader_dies);
fn no_failure_is_forgotten_when_the_leader_dies(client: Client) {
    let cluster = Cluster::dev().set("timer.levels", "200ms").start();
    cluster.create_topic("orders", 4);
    let driver = cluster.driver(client);
    let consumer = driver.push_consumer(Consume::group("billing").topic("orders").fail_first(2).brief());

    let load = driver.producer().start_load(Load::new(Message::template("orders"), 0..1_000_000).threads(4).rate(300));
    consumer.wait_for(1000);
    cluster.kill_leader();
    load.wait_for_more(200);

    // Only a third attempt succeeds.
    consumer.wait_for_numbers(acknowledged(&load.stop()));
}
