//! Delayed messages: each arrives once, and never early.

use ferrymq_tests::frames::send;
use ferrymq_tests::{Cluster, NodeId, Raw, now_ms, property, wait};

use crate::harness::in_process;
use crate::harness::load::{kill_leader_during, order, send_all, start_sends};

const HOUR_MILLIS: u64 = 3_600_000;
const YEAR_HOURS: i32 = 365 * 24;

/// Returns once every timer that is due within so many milliseconds has fired, since timers fire in order.
fn wait_out(cluster: &Cluster, millis: u64) {
    cluster.create_topic("markers", 1);
    let raw = cluster.raw();
    let before = raw.max_offset("markers", 0);
    raw.ask(send("markers", "marker", &format!("TIMER_DELAY_MS\x01{millis}\x02")));
    wait::until("the marker's timer", || raw.max_offset("markers", 0) > before);
}

/// Returns the sorted numbers in `orders`, once everything that is due has fired.
fn fired(cluster: &Cluster) -> Vec<u64> {
    wait_out(cluster, 1);
    let mut numbers = cluster.assert_replicas_agree("orders").numbers();
    numbers.sort_unstable();
    numbers
}

fn in_hours(hours: u64) -> String {
    format!("TIMER_DELAY_MS={}", hours * HOUR_MILLIS)
}

#[test]
fn the_largest_message_can_be_delayed() {
    let cluster = in_process().start();
    cluster.create_topic("orders", 1);
    let raw = cluster.raw();
    let properties = format!("TIMER_DELAY_MS\x01100\x02UNIQ_KEY\x01o-7\x02note\x01{}", "x".repeat(32_730));
    assert_eq!(properties.len(), 32_767);

    raw.ask(Raw::send_request("orders", 0, vec![7; 4 << 20]).with("properties", properties));

    let record = wait::for_some("the message", || raw.pull("orders", 0, 0).pop());
    assert!(record.body == vec![7; 4 << 20]);
    assert_eq!(property(&record, "note").map(str::len), Some(32_730));
}

#[test]
fn timers_fire_once_through_three_deaths_of_the_leader() {
    const ROUND: u64 = 2500;
    const CUT_SHORT: u64 = 32;
    let cluster = in_process().set("timer.levels", "500ms,2s").start();
    cluster.create_topic("orders", 4);
    let delays = [(500, "DELAY=1"), (2000, "DELAY=2"), (1000, "TIMER_DELAY_SEC=1"), (50, "TIMER_DELAY_MS=50")];
    let timer = |number: u64| {
        let (millis, delay) = delays[number as usize % 4];
        order(number, (number / 4 % 4) as u32, &format!("delay_ms={millis} {delay}"))
    };

    let (mut acknowledged, mut next) = (Vec::new(), 0);
    for _ in 0..3 {
        acknowledged.extend(send_all(&cluster, next..next + ROUND, &timer).into_keys());
        next += ROUND;
        let (dead, answers) = kill_leader_during(&cluster, next..next + CUT_SHORT, &timer);
        acknowledged.extend(answers.into_keys());
        next += CUT_SHORT;
        cluster.restart(&[dead]);
        cluster.wait_ready();
    }
    acknowledged.extend(send_all(&cluster, next..next + ROUND, &timer).into_keys());
    wait_out(&cluster, 2000);

    let orders = cluster.assert_replicas_agree("orders");
    orders.assert_holds_once(acknowledged);
    for record in orders.0.values() {
        let delay_ms: i64 = property(record, "delay_ms").unwrap().parse().unwrap();
        assert!(record.store_timestamp >= record.born_timestamp + delay_ms, "early: {record:?}");
    }
}

/// Leaves `node` as the only one that can win an election.
fn make_leader(cluster: &Cluster, node: NodeId) {
    wait::until(&format!("node {node} to lead"), || {
        let leader = cluster.leader();
        if leader != node {
            let third = cluster.others(node).into_iter().find(|&other| other != leader).unwrap();
            cluster.kill(&[third]);
            cluster.raw_to(node).create_topic("missed-by-the-third", 1);
            cluster.kill(&[leader]);
            cluster.restart(&[third]);
            cluster.wait_ready();
            cluster.restart(&[leader]);
            cluster.wait_ready();
        }
        leader == node
    });
}

#[test]
fn timers_that_only_a_lone_leader_had_never_fire() {
    let cluster = in_process().with_own_clocks().start();
    cluster.create_topic("orders", 1);
    let timer = |number| order(number, 0, &in_hours(1));
    send_all(&cluster, 0..100, &timer);

    let lone = cluster.leader();
    let (raw, others) = (cluster.raw_to(lone), cluster.others(lone));
    cluster.kill(&others);
    assert_eq!(start_sends(&raw, 1000..1100, &timer)().len(), 0);
    cluster.kill(&[lone]);
    cluster.restart(&others);
    cluster.wait_ready();
    // These take the indexes in the log that the lost timers had.
    wait_out(&cluster, 1);
    send_all(&cluster, 100..200, &|number| order(number, 0, "").with_body(vec![b'x'; 100]));
    send_all(&cluster, 200..300, &timer);
    cluster.restart(&[lone]);
    cluster.wait_ready();
    make_leader(&cluster, lone);

    assert_eq!(fired(&cluster), Vec::from_iter(100..200));
    cluster.set_clocks(&cluster.nodes(), 2);
    assert_eq!(fired(&cluster), Vec::from_iter(0..300));
}

#[test]
fn timers_outlast_an_outage_and_steps_of_the_clock() {
    let cluster = in_process().with_own_clocks().start();
    let all = cluster.nodes();
    cluster.create_topic("orders", 4);
    for (numbers, hours) in [(0..1000, 1), (1000..1100, 5), (1100..1200, 100)] {
        send_all(&cluster, numbers, &|number| order(number, number as u32 % 4, &in_hours(hours)));
    }

    // One wrong clock neither fires a timer nor holds one up, even if it is the leader's.
    for hours in [YEAR_HOURS, -YEAR_HOURS] {
        let wrong = cluster.leader();
        cluster.set_clocks(&[wrong], hours);
        assert_eq!(fired(&cluster), [0; 0]);
        wait::until("another leader", || cluster.leader() != wrong);
        assert_eq!(fired(&cluster), [0; 0]);
        cluster.set_clocks(&[wrong], 0);
    }

    cluster.kill(&all);
    cluster.set_clocks(&all, 2);
    cluster.restart(&all);
    cluster.wait_ready();
    assert_eq!(fired(&cluster), Vec::from_iter(0..1000));

    // When all clocks go back, the log's time stays ahead of them. Nothing fires again.
    cluster.set_clocks(&all, 0);
    send_all(&cluster, 2000..2001, &|number| order(number, 0, ""));
    cluster.assert_replicas_agree("orders").assert_holds_once((0..1000).chain([2000]));
    cluster.set_clocks(&all, 6);
    assert_eq!(fired(&cluster), Vec::from_iter((0..1100).chain([2000])));
}

#[test]
fn timers_that_are_a_millisecond_apart_fire_in_that_order() {
    let cluster = in_process().with_own_clocks().start();
    cluster.create_topic("orders", 1);
    let (raw, due) = (cluster.raw(), now_ms() + HOUR_MILLIS);
    for number in (0..20).rev() {
        raw.ask(order(number, 0, &format!("TIMER_DELIVER_MS={}", due + number)));
    }
    cluster.set_clocks(&cluster.nodes(), 2);
    wait_out(&cluster, 1);
    assert_eq!(cluster.assert_replicas_agree("orders").numbers(), Vec::from_iter(0..20));
}
