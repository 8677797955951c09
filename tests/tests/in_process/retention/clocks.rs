//! Clocks that are all wrong alike, as those of one host's containers are.

use ferrymq_tests::frames::{bodies, send};
use ferrymq_tests::reports::{finding, findings};
use ferrymq_tests::{Raw, now_ms, wait};
use ferrymq_wire::record::Record;
use ferrymq_wire::{Frame, request, response};

use crate::harness::in_process;

const MONTH_HOURS: i32 = 30 * 24;
const HOUR_MILLIS: i64 = 3_600_000;

fn delay(seconds: u32) -> String {
    format!("TIMER_DELAY_SEC\x01{seconds}\x02")
}

fn wait_for_bodies(raw: &Raw, topic: &str, expected: &[&str]) {
    wait::for_value(topic, expected.join(" "), || bodies(raw.pull(topic, 0, 0)).join(" "));
}

/// Leases the first message that is visible.
fn pop(raw: &Raw, invisible_millis: u64) -> Vec<String> {
    let pop = Frame::request(request::POP_MESSAGE).with("consumerGroup", "billing").with("topic", "orders");
    let pop = pop.with("queueId", 0).with("maxMsgNums", 1).with("invisibleTime", invisible_millis).with("pollTime", 0);
    bodies(Record::decode_all(raw.call(pop.with("bornTime", now_ms()).with("initMode", 0)).body).unwrap())
}

/// How many hours from now the next message is stored.
fn hours_ahead(raw: &Raw) -> i64 {
    let offset = raw.ask(send("probes", "probe", "")).fields.require("queueOffset").unwrap();
    (raw.pull("probes", 0, offset)[0].store_timestamp - now_ms() as i64 + HOUR_MILLIS / 2).div_euclid(HOUR_MILLIS)
}

#[test]
fn a_jump_of_all_clocks_fires_and_expires_nothing() {
    let cluster = in_process().set("retention.age", "1d").set("retention.interval", "100ms");
    let cluster = cluster.set("retention.grace", "0s").start();
    let raw = cluster.raw();
    ["orders", "later", "probes"].into_iter().for_each(|topic| raw.create_topic(topic, 1));
    raw.ask(send("orders", "order", ""));
    raw.ask(send("later", "in an hour", &delay(3600)));

    cluster.set_clocks(&cluster.nodes(), MONTH_HOURS);
    let jump = finding(&cluster, "clock-jump", "node 3 has jumped 30days ahead");
    assert!(jump["critical"] == true && jump["fix"].as_str().unwrap().contains("confirm-clock"), "{jump}");
    raw.ask(send("later", "soon", &delay(1)));
    wait_for_bodies(&raw, "later", &["soon"]);
    assert_eq!((hours_ahead(&raw), raw.min_offset("orders", 0)), (0, 0));

    cluster.set_clocks(&cluster.nodes(), 0);
    wait::for_value("the findings", Vec::new(), || findings(&cluster));
    raw.ask(send("later", "again", &delay(1)));
    wait_for_bodies(&raw, "later", &["soon", "again"]);
    assert_eq!(raw.min_offset("orders", 0), 0);
}

#[test]
fn a_jump_that_has_lasted_counts_and_is_followed_by_a_grace() {
    let cluster = in_process().nodes(1).set("clock.jump_hold", "1s").set("retention.age", "1d");
    let cluster = cluster.set("retention.interval", "50ms").start();
    let raw = cluster.raw();
    ["orders", "later"].into_iter().for_each(|topic| raw.create_topic(topic, 1));
    raw.ask(send("orders", "order", ""));
    raw.ask(send("later", "in an hour", &delay(3600)));
    cluster.set_clocks(&[1], MONTH_HOURS);
    wait_for_bodies(&raw, "later", &["in an hour"]);
    raw.ask(send("later", "soon", &delay(1)));
    wait_for_bodies(&raw, "later", &["in an hour", "soon"]);
    assert_eq!(raw.min_offset("orders", 0), 0);
}

#[test]
fn a_named_time_stands_while_a_step_back_is_held() {
    let cluster = in_process().nodes(1).start();
    let raw = cluster.raw();
    raw.create_topic("later", 1);
    let name = |body, millis: u64| raw.ask(send("later", body, &format!("TIMER_DELIVER_MS\x01{millis}\x02")));
    // The step is the fault, and the sender's clock is right.
    cluster.set_clocks(&[1], -MONTH_HOURS);
    finding(&cluster, "clock-jump", "node 1 has jumped");
    name("past", now_ms() - 60_000);
    wait_for_bodies(&raw, "later", &["past"]);

    // The step is the correction.
    cluster.set_clocks(&[1], MONTH_HOURS);
    cluster.run(1, "cluster confirm-clock --force");
    cluster.set_clocks(&[1], 0);
    finding(&cluster, "clock-jump", "node 1 has jumped");
    name("in an hour", now_ms() + 3_600_000);
    name("soon", now_ms() + 2000);
    wait_for_bodies(&raw, "later", &["past", "soon"]);
}

#[test]
fn time_that_is_ahead_freezes_nothing_and_is_brought_back() {
    let cluster = in_process().start();
    let raw = cluster.raw();
    ["orders", "later", "probes"].into_iter().for_each(|topic| raw.create_topic(topic, 1));
    cluster.set_clocks(&cluster.nodes(), MONTH_HOURS);
    cluster.assert_refuses(2, "cluster confirm-clock", "--force");
    assert!(cluster.run(2, "cluster confirm-clock --force").contains("goes by its clocks"));
    assert_eq!(hours_ahead(&raw), i64::from(MONTH_HOURS));

    // The nodes start again with their clocks put right.
    cluster.kill(&cluster.nodes());
    cluster.set_clocks(&cluster.nodes(), 0);
    cluster.restart(&cluster.nodes());
    cluster.wait_ready();
    finding(&cluster, "time-ahead", "ahead of its nodes' clocks");
    let raw = cluster.raw();
    raw.ask(send("later", "named", &format!("TIMER_DELIVER_MS\x01{}\x02", now_ms() + 3_600_000)));
    raw.ask(send("later", "soon", &delay(1)));
    raw.ask(send("orders", "order", ""));
    assert_eq!(pop(&raw, 500), ["order"]);
    wait::until("the lease to end", || pop(&raw, 8000) == ["order"]);
    wait_for_bodies(&raw, "later", &["soon"]);

    let recalled = raw.ask(send("later", "recalled", &delay(8)));
    raw.ask(send("later", "across", &delay(8)));
    let handle: String = recalled.fields.require("recallHandle").unwrap();
    raw.ask(Frame::request(request::RECALL_MESSAGE).with("topic", "later").with("recallHandle", handle));
    let far = raw.ask(send("later", "far", &delay(3600)));
    assert!(cluster.run(2, "cluster confirm-clock --force").contains("was brought back by"));
    let has_started_again =
        |node| cluster.log(node).split_once("starting again").is_some_and(|it| it.1.contains(" ready "));
    wait::until("the nodes to start again", || cluster.nodes().into_iter().all(has_started_again));
    cluster.wait_ready();

    let raw = cluster.raw();
    assert_eq!((hours_ahead(&raw), findings(&cluster)), (0, Vec::new()));
    assert!(raw.pull("probes", 0, 0)[0].store_timestamp <= now_ms() as i64);
    wait::until("the lease to end", || pop(&raw, 60_000) == ["order"]);
    wait_for_bodies(&raw, "later", &["soon", "across"]);
    let handle: String = far.fields.require("recallHandle").unwrap();
    let recall = Frame::request(request::RECALL_MESSAGE).with("topic", "later").with("recallHandle", handle);
    assert_eq!((raw.call(recall).code, cluster.metric(cluster.leader(), "timers")), (response::SUCCESS, Some(1)));
}
