//! Damage, and what the peers can do about it.

use std::time::Duration;

use ferrymq_commitlog::FileSystem;
use ferrymq_raft::{Error, ReplicaId};

use crate::harness::{BRISK, Group, LinkState, Node};

/// Node 3 is down, with all of its 30 commands flushed.
fn stopped() -> (Group, ReplicaId) {
    let mut group = Group::formed(|_| {});
    group[1].fill(0..30);
    group.agreed();
    let replica = group[3].disk().replica_id();
    group[3].shut_down().unwrap();
    (group, replica)
}

fn segments(node: &Node) -> Vec<std::path::PathBuf> {
    let dir = node.dir().join("log");
    node.drive.list(&dir).unwrap().iter().filter(|name| name.ends_with(".log")).map(|name| dir.join(name)).collect()
}

fn assert_whole(group: &mut Group) {
    group[3].settle();
    group.wait_until("node 3 holds everything", || group[3].holds(0..30));
    assert_eq!(group.agreed_commands(), Vec::from_iter(0..30));
    assert!(group[3].status().is_voter);
}

#[test]
fn entries_and_the_index_are_repaired_under_the_same_identity() {
    let harms: [fn(&Node); 6] = [
        |node| node.rot(2),
        |node| node.rot(29),
        |node| node.drive.remove(&segments(node)[0]).unwrap(),
        |node| segments(node)[1..3].iter().for_each(|path| node.drive.remove(path).unwrap()),
        |node| node.drive.open(&segments(node)[1]).unwrap().shrink(1000).unwrap(),
        |node| node.drive.open(&node.dir().join("index/list")).unwrap().write_at(b"rot", 50).unwrap(),
    ];
    let (mut group, replica) = stopped();
    for (number, harm) in harms.into_iter().enumerate() {
        harm(&group[3]);
        assert_whole(&mut group);
        assert_eq!(group[3].disk().replica_id(), replica, "harm {number}");
        group[3].shut_down().unwrap();
    }
}

#[test]
fn a_replica_that_may_have_lost_a_promise_rejoins_as_another() {
    let harms: [fn(&Node); 6] = [
        |node| node.drive.remove(&node.dir().join("vote")).unwrap(),
        |node| node.drive.open(&node.dir().join("vote")).unwrap().write_at(b"rot", 17).unwrap(),
        |node| node.drive.remove(&node.dir().join("identity")).unwrap(),
        |node| node.drive.remove(segments(node).last().unwrap()).unwrap(),
        |node| node.drive.open(segments(node).last().unwrap()).unwrap().write_at(b"rot", 20).unwrap(),
        |node| node.drive.remove_dir(&node.dir().join("log")).unwrap(),
    ];
    let (mut group, mut replica) = stopped();
    for (number, harm) in harms.into_iter().enumerate() {
        harm(&group[3]);
        assert_whole(&mut group);
        assert_ne!(std::mem::replace(&mut replica, group[3].disk().replica_id()), replica, "harm {number}");
        group[3].shut_down().unwrap();
    }
    assert_eq!(group[1].replica().members().nodes.len(), 3);
}

#[test]
fn a_disk_that_loses_its_vote_and_then_its_identity_is_not_taken_for_a_new_one() {
    let (mut group, replica) = stopped();
    group.isolate(3, LinkState::Silent);
    group[3].drive.remove(&group[3].dir().join("vote")).unwrap();
    group[3].launch().unwrap();
    group[3].kill();

    group[3].drive.remove(&group[3].dir().join("identity")).unwrap();
    group[3].launch().unwrap();
    group[3].wait_for_trouble("waiting for a peer that knows the group");
    group[3].kill();
    group.heal();
    assert_whole(&mut group);
    assert_ne!(group[3].disk().replica_id(), replica);
}

#[test]
fn an_old_copy_of_a_disk_is_found_out() {
    let (mut group, replica) = stopped();
    let copy = group[3].drive.memory.fork();
    group[3].settle();
    group[2].kill();
    group[1].write(30);
    group[3].kill();
    group[2].settle();

    group[3].drive.memory = copy;
    group[3].settle();
    assert_ne!(group[3].disk().replica_id(), replica);
    assert_eq!(group.agreed_commands(), Vec::from_iter(0..31));
}

#[test]
fn an_entry_that_only_a_stopped_peer_holds_whole_is_waited_for() {
    let mut group = Group::formed(|options| options.election_timeout = BRISK);
    group[3].kill();
    group[1].fill(0..3);
    group.agreed();
    let replica = group[1].disk().replica_id();
    (1..=2).for_each(|id| group[id].kill());
    group[1].rot(1);

    group[1].launch().unwrap();
    group[3].start();
    group[1].wait_for_trouble("waiting for a peer that holds entry");
    let calls = group.link(3, 1).calls();
    group.wait_until("node 3 has campaigned", || group.link(3, 1).calls() > calls + 3);
    assert!(!group[3].replica().is_leader() && !group[1].is_running());

    group[2].start();
    group[1].settle();
    assert_eq!((group.agreed_commands(), group[1].disk().replica_id()), (vec![0, 1, 2], replica));
    assert!(group.up().all(|node| node.holds(0..3)));
}

#[test]
fn a_damaged_entry_that_was_never_committed_does_not_keep_its_node_out() {
    let mut group = Group::formed(|options| options.election_timeout = BRISK);
    let leader = group.leader();
    group.isolate(leader, LinkState::Silent);
    let lone = u64::from_be_bytes(*b"all mine");
    drop(group[leader].propose(lone));
    let log_dir = group[leader].dir().join("log");
    group.wait_until("it is on the disk", || {
        group[leader]
            .drive
            .back_up(&log_dir)
            .iter()
            .any(|(_, bytes)| bytes.windows(8).any(|window| window == b"all mine"))
    });
    group[leader].kill();
    assert!(group[leader].drive.rot(&log_dir, b"all mine"));

    group.heal();
    group[group.others(leader)[0]].write(10);
    group[leader].settle();
    assert!(group.agreed_commands().ends_with(&[10]));
}

#[test]
fn the_scrub_finds_what_nobody_reads() {
    let mut group = Group::formed(|options| options.scrub_interval = Duration::from_millis(50));
    group[1].fill(0..30);
    group.agreed();
    let replica = group[3].disk().replica_id();
    for command in [3, 29] {
        group[3].rot(command);
    }
    group[3].drive.remove(&group[3].dir().join("vote")).unwrap();
    group.wait_until("all three are repaired", || group[3].block_on(group[3].local().disk_stats()).repairs == 3);
    group[3].shut_down().unwrap();
    group[3].settle();
    assert!(group[3].holds(0..30));

    group[3].drive.open(&group[3].dir().join("index/list")).unwrap().write_at(b"rot", 50).unwrap();
    assert!(matches!(group[3].cause_of_stop(), Error::Restart(_)));
    assert_whole(&mut group);
    assert_eq!(group[3].disk().replica_id(), replica);
}

#[test]
fn a_group_of_one_rebuilds_its_index_and_names_any_other_damaged_file() {
    let mut group = Group::new(1, |_| {});
    group.start_all();
    group[1].fill(0..30);
    group[1].trim_before(20);
    group.wait_until("it has trimmed", || group[1].log_start() > 0);
    group[1].fill(30..32);
    group[1].shut_down().unwrap();
    group[1].drive.open(&group[1].dir().join("index/list")).unwrap().write_at(b"rot", 50).unwrap();
    group[1].settle();
    assert!(group[1].holds(20..32) && group[1].commands().len() == 33);

    group[1].shut_down().unwrap();
    group[1].rot(31);
    for _ in 0..2 {
        let error = group[1].try_start().unwrap_err().to_string();
        assert!(error.contains(segments(&group[1]).last().unwrap().to_str().unwrap()), "{error}");
    }
}

#[test]
fn a_leader_whose_disk_hangs_hands_over_even_when_idle_and_is_not_chosen_again() {
    let group = Group::formed(|_| {});
    group[1].drive.hang_syncs();
    let leader = group.leader_of(&[2, 3]);
    group.wait_until("it says why", || group[1].local().trouble().is_some_and(|why| why.contains("the disk")));
    assert!(group[leader].hand_over());
    assert_ne!(group.leader_of(&[2, 3]), leader);
    group[2].write(10);
    group[1].drive.resume_syncs();
    assert_eq!(group.agreed_commands(), [10]);
}
