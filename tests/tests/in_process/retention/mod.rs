//! Messages expire by age and by size, and pending ones outlive both.

mod clocks;
mod gaps;

use std::fs;

use ferrymq_tests::frames::{HALF, IN_FIVE_HOURS, PLACE_BITS, bodies, commit, position, send, view};
use ferrymq_tests::reports::{finding, findings, log_len, missed, wait_for_logs_below};
use ferrymq_tests::{Cluster, ClusterBuilder, NodeId, Raw, wait};
use ferrymq_wire::{Frame, request, response};
use serde_json::json;

use crate::harness::{Stubs, in_process};

const KIB: u64 = 1024;

/// Nothing expires until the test steps the clocks.
fn keeping_an_hour() -> ClusterBuilder {
    in_process().trimming_often().with_own_clocks().set("retention.age", "1h")
}

/// Steps the clocks, and waits until that has emptied the first queue of `topic` on each of `nodes`.
#[track_caller]
fn expire(cluster: &Cluster, nodes: &[NodeId], hours: i32, topic: &str) {
    let end = cluster.raw_to(nodes[0]).max_offset(topic, 0);
    cluster.set_clocks(&cluster.nodes(), hours);
    for raw in nodes.iter().map(|&node| cluster.raw_to(node)) {
        wait::for_value("the first offset", end, || raw.min_offset(topic, 0));
    }
}

#[test]
fn old_messages_expire_and_parked_ones_outlive_them_and_the_leader() {
    let cluster = keeping_an_hour().set("transaction.max_age", "1d").set("transaction.max_checks", 1000).start();
    let (raw, page) = (cluster.raw(), "x".repeat(8 * KIB as usize));
    for topic in ["orders", "later", "payments"] {
        raw.create_topic(topic, 1);
    }
    let first = raw.ask(send("orders", "first", ""));
    let [timer, recalled] = ["timer", "recalled"].map(|body| raw.ask(send("later", body, IN_FIVE_HOURS)));
    let half = raw.ask(send("payments", "half", HALF));
    (0..128).for_each(|_| drop(raw.ask(send("orders", &page, ""))));
    raw.ask(Raw::offset_request("billing", "orders", 0, 100));
    let end = raw.max_offset("orders", 0);
    assert_eq!(view(&raw, &first).as_deref(), Some("first"));
    assert!(log_len(&cluster, cluster.leader()) > 1024 * KIB);

    expire(&cluster, &cluster.nodes(), 2, "orders");
    wait_for_logs_below(&cluster, 400 * KIB);
    wait::for_value("the count in the warnings", end - 100, || missed(&cluster, "billing", "orders"));
    for node in cluster.nodes() {
        assert_eq!(cluster.metric(node, "expired_unconsumed_total"), Some(end - 100));
    }
    assert_eq!((view(&raw, &first), raw.committed("billing", "orders", 0)), (None, Some(end)));
    let moved = raw.call(Raw::pull_request("orders", 0, 0));
    assert_eq!((moved.code, moved.fields.require("nextBeginOffset")), (response::PULL_OFFSET_MOVED, Ok(end)));

    // The next leader carries the copies on.
    raw.ask(send("orders", "marker", ""));
    let survivors = cluster.others(cluster.kill_leader());
    cluster.wait_ready();
    expire(&cluster, &survivors, 4, "orders");
    for raw in survivors.iter().map(|&node| cluster.raw_to(node)) {
        assert_eq!([&timer, &half].map(|sent| view(&raw, sent).unwrap()), ["timer", "half"]);
    }
    let handle: String = recalled.fields.require("recallHandle").unwrap();
    raw.ask(Frame::request(request::RECALL_MESSAGE).with("topic", "later").with("recallHandle", handle));
    raw.call(commit(&half));
    wait::for_value("the commit", vec!["half".to_owned()], || bodies(raw.pull("payments", 0, 0)));

    cluster.set_clocks(&cluster.nodes(), 6);
    wait::for_value("the timer", vec!["timer".to_owned()], || bodies(raw.pull("later", 0, 0)));
}

#[test]
fn an_idle_group_does_not_keep_rewriting_its_timers() {
    let cluster =
        in_process().trimming_often().nodes(1).set("retention.interval", "20ms").set("retention.age", "100ms").start();
    let raw = cluster.raw();
    raw.create_topic("orders", 1);
    let timer = raw.ask(send("orders", "timer", IN_FIVE_HOURS));
    raw.ask(send("orders", "twenty ages later", "TIMER_DELAY_SEC\x012\x02"));
    wait::until("its release to expire", || raw.min_offset("orders", 0) > 0);
    let entries = (position(&raw.ask(send("orders", "last", ""))) >> PLACE_BITS) - (position(&timer) >> PLACE_BITS);
    assert!(entries <= 12, "{entries} entries were written");
    assert_eq!(view(&raw, &timer).as_deref(), Some("timer"));
}

#[test]
fn the_first_decision_stands_after_the_entry_of_its_half_has_gone() {
    let cluster = keeping_an_hour().nodes(1).set("transaction.max_age", "1d").start();
    let (raw, stubs) = (cluster.raw(), Stubs::of(&cluster));
    raw.create_topic("payments", 1);
    // Over gRPC, a topic is its own producer group.
    let half = raw.ask(send("payments", "half", &HALF.replace("raw", "payments")));
    raw.ask(send("payments", "marker", ""));
    expire(&cluster, &[1], 2, "payments");

    let end = |resolution| {
        let (topic, id) = (json!({"name": "payments"}), position(&half).to_string());
        let request = json!({"topic": topic, "message_id": "01", "transaction_id": id, "resolution": resolution});
        stubs.call("EndTransaction", request)["status"]["code"].clone()
    };
    assert_eq!(end("COMMIT"), "OK");
    wait::for_value("the commit", vec!["half".to_owned()], || bodies(raw.pull("payments", 0, 1)));
    assert_eq!(["COMMIT", "ROLLBACK"].map(end), ["OK", "INVALID_TRANSACTION_ID"]);
}

#[test]
fn a_timer_whose_body_is_damaged_holds_the_floor_by_name_and_is_dropped_once_recover_has_blanked_it() {
    let cluster = keeping_an_hour().nodes(1).start();
    let raw = cluster.raw();
    raw.create_topic("orders", 1);
    let doomed = raw.ask(send("orders", "the doomed timer", IN_FIVE_HOURS));
    raw.ask(send("orders", "the sound timer", IN_FIVE_HOURS));
    (0..32).for_each(|_| drop(raw.ask(send("orders", &"x".repeat(8 * KIB as usize), ""))));
    cluster.stop(&[1]);
    for path in fs::read_dir(cluster.data_dir(1).join("log")).unwrap().map(|file| file.unwrap().path()) {
        let mut bytes = fs::read(&path).unwrap();
        if let Some(place) = bytes.windows(6).position(|window| window == b"doomed") {
            bytes[place] ^= 1;
            fs::write(&path, bytes).unwrap();
        }
    }
    cluster.set_clocks(&[1], 2);
    cluster.restart(&[1]);
    cluster.wait_ready();
    finding(&cluster, "held-floor", &format!("entry {} holds a message", position(&doomed) >> PLACE_BITS));

    cluster.stop(&[1]);
    cluster.run(1, "recover --data-dir node-1 --force");
    cluster.restart(&[1]);
    cluster.wait_ready();
    finding(&cluster, "lost-messages", "1 in all");
    let raw = cluster.raw();
    wait::for_value("the first offset", 32, || raw.min_offset("orders", 0));
    assert_eq!(cluster.metric(1, "timers"), Some(1));
    cluster.set_clocks(&[1], 6);
    wait::for_value("the timer", vec!["the sound timer".to_owned()], || bodies(raw.pull("orders", 0, 32)));
}

#[test]
fn commits_that_change_nothing_write_nothing() {
    let cluster = in_process().start();
    let raw = cluster.raw_to(cluster.others(cluster.leader())[0]);
    raw.create_topic("orders", 1);
    let next_entry = || position(&raw.ask(send("orders", "marker", ""))) >> PLACE_BITS;
    let commit = |offset| Raw::offset_request("billing", "orders", 0, offset);
    next_entry();
    raw.ask(commit(1));
    raw.ask(send("orders", "soon", "TIMER_DELAY_SEC\x011\x02"));
    let first = next_entry();
    // Until the timer fires, which is for many rounds of coalescing.
    wait::until("the timer", || {
        raw.ask(commit(1));
        // A pull carries a commit that nobody waits for.
        raw.call(
            Raw::pull_request("orders", 0, 1)
                .with("consumerGroup", "billing")
                .with("sysFlag", 5)
                .with("commitOffset", 1),
        );
        raw.max_offset("orders", 0) == 3
    });
    assert_eq!(next_entry() - first, 2, "only the timer and the marker were written");
    raw.ask(commit(2));
    raw.ask(commit(1));
    assert_eq!(raw.committed("billing", "orders", 0), Some(1));
}

#[test]
fn one_nodes_short_retention_destroys_nothing_and_a_rolling_restart_changes_it() {
    let hasty = |launch: &mut ferrymq_tests::Launch| {
        launch.set("retention.age", "100ms");
        launch.set("retention.size", "16KiB");
        launch.set("transaction.max_age", "1s");
    };
    let cluster = in_process().trimming_often().set("retention.age", "30d").set("transaction.first_check", "100ms");
    let cluster = cluster.set("transaction.check_interval", "100ms").set("transaction.max_checks", 100_000);
    let cluster = cluster
        .configure(move |node, launch| {
            if node == 3 {
                hasty(launch)
            }
        })
        .start();
    cluster.make_leader(3);
    let raw = cluster.raw_to(3);
    ["orders", "later"].into_iter().for_each(|topic| raw.create_topic(topic, 1));
    cluster.raw().ask(send("orders", "half", HALF));
    (0..10).for_each(|_| drop(raw.ask(send("orders", &"x".repeat(8 * KIB as usize), ""))));
    finding(&cluster, "differing-settings", "retention.size: unset on nodes 1 and 2");
    finding(&cluster, "differing-settings", "transaction.max_age");

    // The others are two to one, and the one that keeps most is down.
    cluster.stop(&[2]);
    cluster.configure(2, hasty);
    cluster.restart(&[2]);
    cluster.wait_ready();
    cluster.stop(&[1]);
    raw.ask(send("later", "soon", "TIMER_DELAY_SEC\x012\x02"));
    wait::until("the timer", || raw.max_offset("later", 0) == 1);
    assert_eq!((raw.min_offset("orders", 0), cluster.metric(3, "open_transactions")), (0, Some(1)));

    cluster.configure(1, hasty);
    cluster.restart(&[1]);
    wait::for_value("what is left", (10, Some(0)), || {
        (raw.min_offset("orders", 0), cluster.metric(3, "open_transactions"))
    });
    wait::for_value("the findings", Vec::new(), || findings(&cluster));
}
