//! A replica that is behind what the group still holds.

use std::sync::atomic::{AtomicBool, Ordering};

use ferrymq_commitlog::FileSystem;
use ferrymq_raft::{Change, Error};

use crate::harness::{BRISK, Group, LinkState, TRIM};

/// Node 3 is down, and has missed commands 10 to 49. The others have deleted most of those before 30.
fn left_behind() -> Group {
    let mut group = Group::formed(|_| {});
    group[1].fill(0..10);
    group.agreed();
    group[3].kill();
    group[1].fill(10..50);
    group[1].trim_before(30);
    group.wait_until("both have trimmed", || group.up().all(|node| node.log_start() > 20));
    group
}

fn assert_can_lead(group: &Group, id: u32, retained: std::ops::Range<u64>) {
    group[id].change(Change::Lead(Some(id))).unwrap();
    group[id].write(1000);
    assert_eq!(group.leader(), id);
    assert_eq!(group.agreed_commands()[..50], Vec::from_iter(0..50));
    assert!(group[id].holds(retained));
}

#[test]
fn trimming_deletes_files_and_survives_a_power_loss() {
    let mut group = left_behind();
    assert!(group[2].holds(30..50) && !group[2].holds(10..11));
    let files = group[2].drive.list(&group[2].dir().join("log")).unwrap();
    assert!(files.iter().filter(|name| name.ends_with(".log")).count() <= 5, "{files:?}");
    group[2].lose_power(1);
    group[2].settle();
    assert!(group[2].holds(30..50) && group[2].log_start() > 20);
}

#[test]
fn a_floor_past_the_applied_entries_does_not_stall_a_followers_trim() {
    let group = Group::formed(|_| {});
    group[1].fill(0..30);
    group[1].write(TRIM + 1_000_000);
    group.wait_until("all have trimmed", || group.up().all(|node| node.log_start() > 20));
}

#[test]
fn a_replica_that_was_down_past_the_floor_keeps_its_identity_and_can_lead() {
    let mut group = left_behind();
    group[3].start();
    let replica = group[3].disk().replica_id();
    group[3].settle();
    assert_eq!(group[3].disk().replica_id(), replica);
    assert_can_lead(&group, 3, 30..50);

    // It can serve a snapshot in its turn.
    group[1].kill();
    group[2].kill();
    group[2].swap_drive();
    group[2].options.peers.remove(&1);
    group[1].start();
    group[2].settle();
    assert_can_lead(&group, 2, 30..50);
}

#[test]
fn a_power_loss_at_any_write_of_a_snapshot_leaves_a_node_that_starts() {
    let mut group = left_behind();
    let (dir, log_dir) = (group[3].dir().to_owned(), group[3].dir().join("log"));
    group[3].launch().unwrap();
    assert!(matches!(group[3].cause_of_stop(), Error::Restart(_)));
    group[3].kill();
    group[3].drive.memory.lose_power(0);
    let before = group[3].drive.memory.fork();
    for changes in 0.. {
        group[3].drive.memory = before.fork();
        // Each round puts it back to an older copy. So the leader must not hear from it, and its source must forget.
        [(1, 3), (3, 1), (2, 3)].into_iter().for_each(|(from, to)| group.link(from, to).set(LinkState::Refusing));
        group[2].shut_down().unwrap();
        group[2].drive.remove_if_there(&group[2].dir().join("witnessed")).unwrap();
        group[2].start();
        group[3].drive.memory.fail_after(changes);
        let is_through = group[3].try_start().is_ok();
        group[3].lose_power(changes);

        group[3].start();
        assert!(group[3].holds(30..50), "after {changes} changes");
        group[3].kill();
        if is_through {
            assert!(changes > 40, "{changes}");
            break;
        }
    }
    group.heal();
    group[3].settle();
    assert_can_lead(&group, 3, 30..50);
    group.wait_until("one checkpoint is left", || group[3].drive.list(&dir.join("checkpoints")).unwrap().len() == 1);
    assert!(group[3].drive.list(&log_dir).unwrap().len() < 14);
}

#[test]
fn an_interrupted_snapshot_goes_on_where_it_was_and_from_another_peer() {
    let mut group = left_behind();
    group[3].options.snapshot_rate = 40 << 10;
    group[3].launch().unwrap();
    group[3].until(|node| node.local().progress().is_some_and(|progress| progress.done >= 3)).unwrap();
    let shown = || group[1].local().members().into_iter().find_map(|member| member.progress);
    assert_eq!(group.wait_for("the leader hears of the progress", shown).step, "entries");
    group[3].kill();

    group.isolate(1, LinkState::Silent);
    group[3].launch().unwrap();
    let first = crate::harness::wait_for("it goes on", || group[3].local().progress());
    assert!(first.done > 3, "{first:?}");
    group[3].kill();
    group[3].options.snapshot_rate = u64::MAX;
    group[3].start();
    assert!(group[3].holds(30..50));
}

#[test]
fn a_snapshot_catches_up_with_a_floor_that_keeps_moving() {
    let (mut group, is_done) = (left_behind(), AtomicBool::new(false));
    let mut third = group.take(3);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for round in (5..10_000).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                group[1].fill(10 * round..10 * round + 10);
                group[1].trim_before(10 * round - 20);
            }
        });
        third.options.election_timeout = BRISK * 100;
        third.settle();
        is_done.store(true, Ordering::Relaxed);
    });
    third.barrier().unwrap();
    assert_eq!(third.commands(), group[1].commands());
}
