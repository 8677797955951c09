//! A group that starts after days off, or from an old backup.

use ferrymq_tests::frames::{HALF, send};
use ferrymq_tests::reports::doctor;
use ferrymq_tests::{Cluster, ClusterBuilder, Raw, wait};

use crate::harness::in_process;

const FOUR_DAYS: i32 = 96;

fn with_a_deadline() -> ClusterBuilder {
    let builder = in_process().trimming_often().set("retention.age", "3d").set("clock.jump_hold", "0s");
    let builder = builder.set("transaction.max_checks", 100_000);
    builder.set("transaction.first_check", "100ms").set("transaction.check_interval", "100ms")
}

fn fill(cluster: &Cluster) {
    let raw = cluster.raw();
    ["orders", "%DLQ%billing", "payments", "later"].into_iter().for_each(|topic| raw.create_topic(topic, 1));
    raw.ask(Raw::offset_request("billing", "orders", 0, 0));
    for topic in ["orders", "orders", "%DLQ%billing"] {
        raw.ask(send(topic, "unconsumed", ""));
    }
    raw.ask(send("payments", "half", HALF));
}

/// The first offsets of the backlog and of the dead letters, and the number of open transactions.
fn holdings(cluster: &Cluster) -> [u64; 3] {
    let (raw, open) = (cluster.raw(), cluster.metric(cluster.leader(), "open_transactions").unwrap());
    [raw.min_offset("orders", 0), raw.min_offset("%DLQ%billing", 0), open]
}

fn assert_all_stays_for_a_day(cluster: &Cluster) {
    // Several rounds of retention and of checks pass before this timer fires.
    let raw = cluster.raw();
    raw.ask(send("later", "soon", "TIMER_DELAY_SEC\x011\x02"));
    wait::until("the timer", || raw.max_offset("later", 0) == 1);
    assert_eq!(holdings(cluster), [0, 0, 1]);
    let notices = doctor(cluster)["notices"].to_string();
    assert!(notices.contains("out of service for") && notices.contains("for another 23h 59m"), "{notices}");

    // It holds under any leader, for as long as one voter's setting allows it.
    for node in cluster.nodes() {
        cluster.stop(&[node]);
        cluster.configure(node, |launch| launch.set("retention.grace", "0s"));
        if cluster.nodes().len() > 1 {
            cluster.wait_ready();
            assert_eq!(holdings(cluster), [0, 0, 1]);
        }
        cluster.restart(&[node]);
        cluster.wait_ready();
    }
    wait::for_value("what is left", [2, 1, 0], || holdings(cluster));
}

#[test]
fn nothing_expires_or_is_abandoned_for_a_day_after_a_long_stop() {
    let cluster = with_a_deadline().start();
    fill(&cluster);
    cluster.kill(&cluster.nodes());
    cluster.set_clocks(&cluster.nodes(), FOUR_DAYS);
    cluster.restart(&cluster.nodes());
    cluster.wait_ready();
    assert_all_stays_for_a_day(&cluster);
}

#[test]
fn restore_says_what_would_expire_and_it_is_kept() {
    let cluster = with_a_deadline().nodes(1).start();
    cluster.wipe(1);
    cluster.set_clocks(&[1], -FOUR_DAYS);
    cluster.restart(&[1]);
    cluster.wait_ready();
    fill(&cluster);
    cluster.run(1, "backup old");
    cluster.wipe(1);

    let said = cluster
        .run(1, &format!("restore old --data-dir node-1 --peers {} --set retention.age=3d", cluster.launch(1).peers));
    for words in
        ["Older than 3days: 3 messages", "kept for 1day after the start; then they expire", "1 open transaction"]
    {
        assert!(said.contains(words), "{said}");
    }
    cluster.set_clocks(&[1], 0);
    cluster.restart(&[1]);
    cluster.wait_ready();
    assert_all_stays_for_a_day(&cluster);
}
