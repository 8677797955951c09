//! No wrong clock destroys anything.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use std::time::Duration;

use ferrymq_raft::Change;

use crate::harness::Group;

const YEAR_MILLIS: i64 = 365 * 86_400_000;
/// Far more than any test takes, and far less than a wrong clock is off.
const HOUR_MILLIS: u64 = 3_600_000;

/// Moves the clock of node 1, the first leader, once it is set.
fn skew_first_node(group: &mut Group) -> Arc<AtomicI64> {
    skew_nodes(group, &[1])
}

fn skew_nodes(group: &mut Group, nodes: &[u32]) -> Arc<AtomicI64> {
    let skew = Arc::new(AtomicI64::new(0));
    for &node in nodes {
        let (clock, offset) = (group[node].options.clock.clone(), skew.clone());
        group[node].options.clock = Arc::new(move || clock().saturating_add_signed(offset.load(Ordering::Relaxed)));
    }
    skew
}

fn assert_times_are_true(group: &Group, count: usize) {
    let (items, now) = (group.agreed(), (group[2].options.clock)());
    assert_eq!(items.len(), count);
    assert!(items.iter().all(|item| item.time_millis.abs_diff(now) < HOUR_MILLIS), "{items:?} at {now}");
}

#[test]
fn a_leader_whose_clock_jumps_stamps_the_true_time_and_hands_over() {
    for jump in [YEAR_MILLIS, -YEAR_MILLIS] {
        let mut group = Group::new(3, |options| options.jump_hold = Duration::ZERO);
        let skew = skew_first_node(&mut group);
        group.start_all();
        skew.store(jump, Ordering::Relaxed);
        (1..=3).for_each(|id| _ = group[id].write(id.into()));
        group.leader_of(&[2, 3]);
        (1..=3).for_each(|id| _ = group[id].write(id.into()));
        assert_times_are_true(&group, 6);
    }
}

#[test]
fn a_clock_that_is_ahead_from_the_start_does_not_move_time() {
    let mut group = Group::new(3, |_| {});
    skew_first_node(&mut group).store(YEAR_MILLIS, Ordering::Relaxed);
    group[1].start();
    // It is stamped as soon as there is a leader.
    let first = group[1].propose(10);
    group.start_all();
    assert_eq!(group[1].block_on(first), Ok(0));
    group.leader_of(&[2, 3]);
    assert_times_are_true(&group, 1);
}

#[test]
fn time_goes_on_when_the_leader_dies_and_leaves_a_slow_clock_and_a_true_one() {
    let mut group = Group::new(3, |_| {});
    let clock = group[3].options.clock.clone();
    group[3].options.clock = Arc::new(move || clock().saturating_add_signed(-YEAR_MILLIS));
    group.start_all();
    let leader = group.leader_of(&[1, 2]);
    let other = 3 - leader;
    (1..=3).for_each(|id| group[id].barrier().unwrap());
    group[leader].write(1);
    let first = group[leader].items()[0].time_millis;
    group[leader].kill();
    group.wait_until("a later time in the log", || {
        group[other].try_write(2).is_ok() && group[other].items().last().unwrap().time_millis > first + 100
    });
}

#[test]
fn a_jump_of_all_clocks_waits_for_an_operator_who_can_also_bring_time_back() {
    let mut group = Group::new(3, |_| {});
    let (now, skew) = (group[1].options.clock.clone(), skew_nodes(&mut group, &[1, 2, 3]));
    group.start_all();
    let hours_ahead = |node| {
        group[node].write(0);
        (group[node].items().last().unwrap().time_millis + HOUR_MILLIS / 2 - now()) / HOUR_MILLIS
    };
    let confirm = |may_rewind| group[2].change(Change::ConfirmClock { may_rewind }).unwrap();
    assert_eq!(hours_ahead(1), 0);
    skew.store(5 * HOUR_MILLIS as i64, Ordering::Relaxed);
    assert_eq!([1, 2, 3].map(hours_ahead), [0; 3]);
    confirm(true);
    assert_eq!([1, 2, 3].map(hours_ahead), [5; 3]);

    skew.store(0, Ordering::Relaxed);
    confirm(false);
    assert_eq!(hours_ahead(1), 5);
    let first = group[1].items().last().unwrap().time_millis;
    group.wait_until("time to go on", || {
        hours_ahead(1) == 5 && group[1].items().last().unwrap().time_millis > first + 100
    });
    confirm(true);
    assert_eq!([1, 2, 3].map(hours_ahead), [0; 3]);
}
