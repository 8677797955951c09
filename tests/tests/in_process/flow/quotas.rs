//! Rates by topic, consumer group and user.

use std::time::Instant;

use ferrymq_tests::frames::{accepted, numbered};
use ferrymq_tests::grpc::requests::{assert_status, merged, message, messages, receive};
use ferrymq_tests::reports::refusals;
use ferrymq_tests::{BROKER_PORT, Cluster, Raw, wait};
use ferrymq_wire::record::Record;
use ferrymq_wire::{Frame, response};
use serde_json::json;

use super::{NODE, one_node};
use crate::harness::Stubs;

/// Each quota here comes to so many messages a second.
const RATE: u64 = 32;
const BODY_BYTES: usize = 1024;
const FLOOD: u64 = 10 * RATE;
/// In messages: a second's burst, and a second's debt.
const ADVANCE: u64 = 2 * RATE;
/// Of a pull or a receive. The last one is not paid for before it is answered.
const BATCH: u64 = 4;
/// As many as a consumer reads in a little over a second.
const BACKLOG: u64 = 2 * RATE + 2 * BATCH;

#[track_caller]
fn assert_within_rate(count: u64, advance: u64, since: Instant) {
    let elapsed = since.elapsed();
    assert!(count <= advance + (RATE as f64 * elapsed.as_secs_f64()).ceil() as u64, "{count} in {elapsed:?}");
}

/// The numbers of those that are acknowledged.
#[track_caller]
fn flood(raw: &Raw, topic: &str) -> Vec<u64> {
    let calls = Vec::from_iter((0..FLOOD).map(|number| raw.start_call(numbered(topic, number, BODY_BYTES))));
    accepted(calls.into_iter().map(|answer| answer().unwrap()), "quota")
}

#[track_caller]
fn assert_flood_is_cut(cluster: &Cluster, raw: &Raw, topic: &str) {
    let (start, refused_before) = (Instant::now(), refusals(cluster, "quota"));
    let acknowledged = flood(raw, topic);
    let count = acknowledged.len() as u64;
    assert!(count >= RATE / 2, "only {count} sends are let through");
    assert_within_rate(count, ADVANCE + 1, start);
    assert_eq!(refusals(cluster, "quota") - refused_before, FLOOD - count);
    assert_eq!(cluster.assert_replicas_agree(topic).numbers(), acknowledged);
}

#[track_caller]
fn assert_pulls_are_paced(raw: &Raw, group: &str, topic: &str) {
    let pull = Raw::pull_request(topic, 0, 0).with("consumerGroup", group).with("maxMsgNums", BATCH);
    let (start, mut offset) = (Instant::now(), 0);
    while offset < BACKLOG {
        let answer: Frame = wait::for_some("messages", || {
            let answer = raw.call(pull.clone().with("queueOffset", offset));
            // A consumer that is told of an error pauses for seconds.
            let may_be_empty = matches!(answer.code, response::PULL_NOT_FOUND | response::PULL_RETRY_IMMEDIATELY);
            assert!(answer.code == response::SUCCESS || may_be_empty, "{answer:?}");
            (!may_be_empty).then_some(answer)
        });
        offset += Record::decode_all(answer.body).unwrap().len() as u64;
    }
    assert_within_rate(offset, RATE + BATCH, start);
}

#[test]
fn a_topic_s_producers_are_slowed_and_then_refused() {
    let cluster = one_node().start();
    for topic in ["counted", "weighed", "free"] {
        cluster.create_topic(topic, 1);
    }
    cluster.run(NODE, "quota set topic:counted --produce-messages 32");
    cluster.run(NODE, "quota set topic:weighed --produce-bytes 32KiB");
    let raw = cluster.raw();
    assert_flood_is_cut(&cluster, &raw, "weighed");
    assert_flood_is_cut(&cluster, &raw, "counted");
    assert_eq!(flood(&raw, "free").len() as u64, FLOOD);

    // One that waits for each answer is never refused.
    let start = Instant::now();
    (0..ADVANCE).for_each(|number| _ = raw.ask(numbered("counted", number, BODY_BYTES)));
    assert_within_rate(ADVANCE, RATE + 1, start);

    cluster.run(NODE, "quota delete topic:counted");
    assert_eq!(flood(&raw, "counted").len() as u64, FLOOD);
    let listed = cluster.run(NODE, "quota list --json");
    assert!(listed.contains("weighed") && !listed.contains("counted"), "{listed}");
}

#[test]
fn consumers_are_paced_by_topic_and_by_group() {
    let cluster = one_node().start();
    let raw = cluster.raw();
    for topic in ["orders", "weighed"] {
        cluster.create_topic(topic, 1);
        flood(&raw, topic);
    }
    cluster.run(NODE, "quota set group:billing --consume-messages 32");
    cluster.run(NODE, "quota set topic:weighed --consume-bytes 32KiB");
    assert_pulls_are_paced(&raw, "billing", "orders");
    assert_pulls_are_paced(&raw, "shipping", "weighed");
}

#[test]
fn quotas_hold_over_grpc() {
    let cluster = one_node().start();
    cluster.create_topic("orders", 1);
    let stubs = Stubs::of(&cluster);
    let receive = merged(receive("orders"), json!({"batch_size": BATCH}));
    // A new group starts at the end.
    stubs.stream("ReceiveMessage", merged(receive.clone(), json!({"long_polling_timeout": "0.01s"})));
    flood(&cluster.raw(), "orders");

    cluster.run(NODE, "quota set group:orders --consume-messages 32");
    let (start, mut count) = (Instant::now(), 0);
    wait::until("the backlog", || {
        count += messages(&stubs.stream("ReceiveMessage", receive.clone())).len() as u64;
        count >= BACKLOG
    });
    assert_within_rate(count, RATE + BATCH, start);

    // This leaves a debt of hours.
    cluster.run(NODE, "quota set topic:orders --produce-bytes 1");
    cluster.raw().ask(numbered("orders", FLOOD, 10_000));
    let refusal = stubs.call("SendMessage", json!({"messages": [message("orders", "over")]}));
    assert_status(&refusal, "TOO_MANY_REQUESTS", "quota");
    assert_eq!(cluster.raw().max_offset("orders", 0), FLOOD + 1);
}

#[test]
fn a_user_s_quota_binds_that_user_alone() {
    let cluster = one_node().with_administrator().start();
    cluster.create_topic("orders", 1);
    let shop =
        cluster.create_user("shop", &["publish topic:orders", "subscribe topic:orders", "subscribe group:billing"]);
    cluster.run(NODE, "quota set user:shop --produce-messages 32 --consume-messages 32");
    let raw = Raw::connect_as(&shop, (cluster.ip(NODE), BROKER_PORT));
    assert_flood_is_cut(&cluster, &raw, "orders");
    assert_eq!(flood(&cluster.raw(), "orders").len() as u64, FLOOD);
    assert_pulls_are_paced(&raw, "billing", "orders");
}
