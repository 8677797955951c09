//! Nothing is acknowledged or read as current without a majority.

use std::time::Duration;

use ferrymq_raft::{NoMajority, ProposeError};
use futures::FutureExt;

use crate::harness::{BRISK, Group, LinkState};

#[test]
fn a_leader_without_a_majority_acknowledges_nothing_and_turns_out_of_touch() {
    // Its lease never ends, so only the missing answers hold it back.
    let group = Group::formed(|options| options.hold = Duration::from_millis(500));
    group.isolate(1, LinkState::Silent);
    assert!(matches!(group[1].try_write(10), Err(ProposeError::Unknown | ProposeError::NotSent)));
    assert_eq!(group[1].barrier(), Err(NoMajority));
    group.wait_until("all are out of touch", || group.up().all(|node| !node.status().in_touch));
    assert!(group.up().all(|node| node.commands().is_empty()));

    group.heal();
    group.wait_until("all are in touch again", || group.up().all(|node| node.status().in_touch));
    group.wait_until("a write is acknowledged", || group[1].try_write(11).is_ok());
}

#[test]
fn nothing_is_acknowledged_before_a_majority_has_synced() {
    let group = Group::formed(|_| {});
    [2, 3].iter().for_each(|&id| group[id].drive.hang_syncs());
    let mut write = group[1].propose(10);
    // Followers whose disks hang stop answering heartbeats, which takes far longer to notice than a write takes.
    group.wait_until("the leader is out of touch", || !group[1].status().in_touch);
    assert_eq!((&mut write).now_or_never(), None);
    assert!(group.up().all(|node| node.commands().is_empty()));

    group[3].drive.resume_syncs();
    assert_eq!(group[1].block_on(write), Ok(0));
    assert!(group[2].commands().is_empty(), "a node applies only what it has synced itself");
}

#[test]
fn a_deposed_leader_passes_no_barrier_until_it_has_caught_up() {
    let mut group = Group::formed(|_| {});
    group.isolate(1, LinkState::Silent);
    let lost = group[1].propose(10);
    for id in [2, 3] {
        group[id].kill();
        group[id].options.election_timeout = BRISK;
        group[id].start();
    }
    group[2].write(11);
    assert!(group[1].replica().is_leader(), "it has not heard of its successor");

    let replica = group[1].replica().clone();
    let barrier = group[1].spawn(async move { replica.barrier().await });
    group.wait_until("the old leader is out of touch", || !group[1].status().in_touch);
    assert!(!barrier.is_finished());
    group.heal();
    assert_eq!(group[1].block_on(barrier).unwrap(), Ok(()));
    assert_eq!(group[1].commands().first(), Some(&11));
    assert_eq!(group[1].block_on(lost), Ok(1), "its own entry was overwritten, and proposed again");
    assert_eq!(group.agreed_commands(), [11, 10]);
}

#[test]
fn a_lagging_follower_passes_a_barrier_only_once_it_has_caught_up() {
    let group = Group::formed(|_| {});
    // It can still ask the leader what is committed.
    group.link(1, 3).set(LinkState::Silent);
    group[2].write(10);
    let replica = group[3].replica().clone();
    let barrier = group[3].spawn(async move { replica.barrier().await });
    group.wait_until("the follower is out of touch", || !group[3].status().in_touch);
    assert!(!barrier.is_finished() && group[3].commands().is_empty());

    group.heal();
    assert_eq!(group[3].block_on(barrier).unwrap(), Ok(()));
    assert_eq!(group[3].commands(), [10]);
}

#[test]
fn a_barrier_covers_every_write_that_was_acknowledged_before_it() {
    let group = Group::formed(|_| {});
    for node in group.up() {
        // Keeps a round in flight, which a later reader must not join.
        let replica = node.replica().clone();
        node.spawn(async move { while replica.barrier().await.is_ok() {} });
    }
    for command in 0..90 {
        let (writer, reader) = (1 + command % 3, 1 + command / 3 % 3);
        let index = group[writer].write(command.into());
        group[reader].barrier().unwrap();
        assert_eq!(group[reader].commands().get(index), Some(&command.into()));
    }
}
