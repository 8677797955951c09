//! What a replica finds when it starts again.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_commitlog::OsFs;
use ferrymq_raft::{Error, ProposeError};

use crate::harness::{BRISK, Group, LinkState, ListMachine, Load, NEVER};

#[test]
fn a_restarted_leader_does_not_resume_its_term() {
    let mut group = Group::formed(|_| {});
    group[1].write(10);
    let term = group[1].status().term;
    // The followers commit these without the leader's disk.
    group[1].drive.hang_syncs();
    assert_eq!([group[2].write(11), group[3].write(12)], [1, 2]);
    assert_eq!(group[1].commands(), [10]);
    let unsynced = group[2].items()[1];

    // Each follower alone cannot elect, so both still follow the old term when its leader is back.
    group.link(2, 3).set(LinkState::Refusing);
    group.link(3, 2).set(LinkState::Refusing);
    group.isolate(1, LinkState::Refusing);
    group[1].lose_power(1);
    group[1].options.election_timeout = BRISK;
    group[1].start();
    assert!(group[1].disk().read_data(unsynced.index, 0..1).is_err(), "the tail is lost");
    let write = group[1].propose(13);
    for id in [2, 3] {
        group.link(1, id).set(LinkState::Open);
    }
    // It asks for votes, where a resumed leader would reuse the ids of the lost entries.
    let calls = group.link(1, 2).calls();
    group.wait_until("the old leader calls", || group.link(1, 2).calls() > calls + 1);
    assert!(!group[1].replica().is_leader());
    group.link(2, 3).set(LinkState::Open);
    group.link(3, 2).set(LinkState::Open);
    group.wait_until("a follower leads", || group[2].status().term > term);
    group.heal();

    assert_eq!(group[1].block_on(write), Ok(3));
    assert_eq!(group.agreed_commands(), [10, 11, 12, 13]);
    assert!(group[1].status().term > term);
}

#[test]
fn a_power_loss_on_all_nodes_loses_nothing_acknowledged() {
    let mut group = Group::formed(|options| {
        (options.election_timeout, options.flush_interval) = (BRISK, Duration::from_millis(50));
    });
    let load = Load::on_all(&group);
    for round in 0..6 {
        load.wait_for_progress(&group, &[1, 2, 3]);
        group.up().for_each(|node| node.drive.freeze());
        (1..=3).for_each(|id| group[id].lose_power(10 * round + u64::from(id)));
        // Any two must have it all.
        let late = 1 + round as u32 % 3;
        for id in group.others(late) {
            group[id].start();
            load.add(&group[id]);
        }
        load.wait_for_progress(&group, &group.others(late));
        group[late].start();
        load.add(&group[late]);
    }
    load.finish(&group);
}

#[test]
fn a_restart_replays_only_the_unflushed_tail() {
    let mut group = Group::new(3, |_| {});
    group[2].options.flush_interval = Duration::from_millis(10);
    group.start_all();
    (0..5).for_each(|command| _ = group[2].write(command));
    group.wait_until("node 2 has flushed", || group[2].list().flushed == 5);

    group[2].options.flush_interval = NEVER;
    group[2].lose_power(1);
    group.start_all();
    assert_eq!(group[2].list().applied, 0);
    (5..8).for_each(|command| _ = group[2].write(command));
    group[2].lose_power(2);
    group.start_all();
    assert_eq!(group[2].list().applied, 3);

    group[2].shut_down().unwrap();
    group.start_all();
    assert_eq!(group[2].list().applied, 0);
    assert_eq!(group.agreed_commands(), Vec::from_iter(0..8));
}

#[test]
fn a_shutdown_answers_every_proposal() {
    let group = Group::formed(|_| {});
    group.isolate(2, LinkState::Silent);
    let held = group[2].propose(10);
    group[2].block_on(group[2].replica().shut_down()).unwrap();
    assert!(matches!(group[2].block_on(held), Err(ProposeError::Unknown | ProposeError::NotSent)));
    assert_eq!(group[2].try_write(11), Err(ProposeError::NotSent));
}

#[test]
fn an_index_ahead_of_the_log_is_refused() {
    let mut group = Group::new(1, |_| {});
    group.start_all();
    group[1].write(10);
    group[1].kill();
    let log_dir = group[1].dir().join("log");
    let backup = group[1].drive.back_up(&log_dir);
    group.start_all();
    group[1].write(11);
    let index = group[1].items()[1].index;
    group[1].shut_down().unwrap();
    group[1].drive.restore(&log_dir, backup);

    let error = group[1].try_start().unwrap_err();
    assert!(matches!(&error, Error::Unrepairable(cause) if cause.contains(&format!("lost entry {index}"))), "{error}");
}

#[tokio::test]
async fn the_stores_pass_the_storage_suite_of_openraft() {
    let root = tempfile::tempdir().unwrap();
    ferrymq_raft::testing::storage_suite(root.path(), |dir| ListMachine::open(Arc::new(OsFs), dir)).await.unwrap();
}
