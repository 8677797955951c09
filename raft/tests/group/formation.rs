//! How a group comes to be, and which disks it lets in.

use ferrymq_raft::{Error, Options};

use crate::harness::{BRISK, Group, LinkState, wait_for};

#[test]
fn a_group_of_one_serves_and_restarts() {
    let mut group = Group::new(1, |_| {});
    group.start_all();
    assert_eq!([group[1].write(10), group[1].write(11)], [0, 1]);
    assert!(!group[1].hand_over());
    let (replica, incarnation) = (group[1].disk().replica_id(), group[1].disk().incarnation());

    group[1].lose_power(1);
    group.start_all();
    assert_eq!(group[1].commands(), [10, 11], "in touch means up to date");
    assert_eq!(group[1].write(12), 2);
    let disk = group[1].disk();
    assert_eq!((disk.replica_id(), disk.incarnation(), disk.boot()), (replica, incarnation, 2));
}

#[test]
fn a_first_start_survives_a_power_loss_at_any_write() {
    for changes in 0.. {
        let mut group = Group::new(1, |_| {});
        group[1].drive.memory.fail_after(changes);
        let acknowledged = group[1].try_start().is_ok() && group[1].try_write(10).is_ok();
        group[1].lose_power(changes);
        group.start_all();
        group[1].write(11);
        let commands = group[1].commands();
        assert!(commands == [10, 11] || (commands == [11] && !acknowledged), "{commands:?} after {changes} changes");
        if acknowledged {
            break;
        }
    }
}

#[test]
fn a_group_forms_only_once_every_member_has_answered() {
    let mut group = Group::new(3, |_| {});
    group[1].start();
    group[2].start();
    let early = group[2].propose(10);
    group.wait_until("node 1 names the missing member", || group[1].has_logged("node 3 at 127.0.0.1"));
    assert!(group.up().all(|node| node.disk().incarnation().is_none() && node.status().leader.is_none()));

    group.start_all();
    assert_eq!(group[2].block_on(early), Ok(0));
    assert_eq!(group.agreed_commands(), [10]);
    let incarnation = group[1].disk().incarnation();
    assert!(incarnation.is_some() && group.up().all(|node| node.disk().incarnation() == incarnation));
}

#[test]
fn mismatched_settings_are_named_and_can_be_put_right() {
    let mut group = Group::new(3, |_| {});
    let options = [2, 3].map(|id| group[id].options.clone());
    group[2].options.group = "odrers".to_owned();
    group[3].options.peers.remove(&2);
    (1..=3).for_each(|id| group[id].start());
    for words in ["it is node 2 of [1, 2, 3] in group odrers", "it is node 3 of [1, 3] in group orders"] {
        group.wait_until("node 1 names the mismatch", || group[1].has_logged(words));
    }
    assert!(group.up().all(|node| node.disk().incarnation().is_none()));

    for options in options {
        let node = &mut group[options.node_id];
        node.kill();
        node.options = options;
    }
    group.start_all();
    assert_eq!(group[3].write(10), 0);
}

#[test]
fn a_node_must_be_among_its_peers() {
    let mut group = Group::new(3, |_| {});
    group[2].options.peers.remove(&2);
    let error = group[2].try_start().unwrap_err();
    assert!(matches!(error, Error::Settings(_)) && error.to_string().contains("--peers"), "{error}");
}

#[test]
fn a_formed_disk_refuses_other_settings() {
    let mut group = Group::formed(|_| {});
    group[2].kill();
    let right = group[2].options.clone();
    for (name, wrong) in [
        ("--node-id", Options { node_id: 3, ..right.clone() }),
        ("--group", Options { group: "other".to_owned(), ..right.clone() }),
        ("cluster", Options { cluster: "other".to_owned(), ..right.clone() }),
    ] {
        group[2].options = wrong;
        let error = group[2].try_start().unwrap_err();
        assert!(matches!(error, Error::WrongDisk { setting, .. } if setting.starts_with(name)), "{error}");
    }
    group[2].options = right;
    group.start_all();
    assert_eq!(group[2].write(10), 0);
}

#[test]
fn a_wiped_disk_never_votes_as_its_old_self() {
    let mut group = Group::formed(|_| {});
    // Only nodes 1 and 2 have this, so a vote from a wiped node 1 would let node 3 lose it.
    group[3].kill();
    group[1].write(10);
    // Node 3 asks only those for their votes whom it has greeted.
    group.link(1, 3).set(LinkState::Refusing);
    group[3].options.election_timeout = BRISK;
    group[3].start();
    group[3].block_on(group[3].local().poll_members());
    group[2].kill();
    group[1].kill();
    group[1].swap_drive();

    // First it hears nothing of the group, and then it is told.
    group[1].start();
    let asked = |group: &Group| {
        let calls = group.link(3, 1).calls();
        wait_for("node 3 has asked for votes", || (group.link(3, 1).calls() > calls + 2).then_some(()));
        assert!(!group[3].replica().is_leader() && !group[3].status().in_touch);
    };
    asked(&group);
    group.heal();
    group[1].wait_for_trouble("waiting for a leader to let this node in");
    asked(&group);

    group[2].options.election_timeout = BRISK;
    group[2].start();
    group[1].settle();
    assert!(group[1].status().is_voter);
    assert_eq!(group.agreed_commands(), [10]);
}
