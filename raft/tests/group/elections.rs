//! When leadership changes, and when it must not. Unless a test sets an election timeout, none ever runs out.

use crate::harness::{BRISK, Group, LinkState, Load};

#[test]
fn a_dead_leader_is_replaced_without_an_election_timeout() {
    let mut group = Group::formed(|_| {});
    let load = Load::on_all(&group);
    for _ in 0..6 {
        load.wait_for_progress(&group, &[1, 2, 3]);
        let leader = group.leader();
        group[leader].kill();
        load.wait_for_progress(&group, &group.others(leader));
        group[leader].start();
        load.add(&group[leader]);
    }
    load.finish(&group);
    assert_eq!(load.failures(), 0);
}

#[test]
fn the_survivor_with_the_longer_log_takes_over() {
    for (behind, ahead) in [(2, 3), (3, 2)] {
        let mut group = Group::formed(|_| {});
        group.link(1, behind).set(LinkState::Silent);
        group[1].write(10);
        group[1].kill();
        assert_eq!(group.leader(), ahead);
        assert_eq!(group.agreed_commands(), [10]);
    }
}

#[test]
fn a_false_alarm_does_not_unseat_a_healthy_leader() {
    let group = Group::formed(|_| {});
    let (before, calls) = (group[1].status(), group.link(2, 3).calls());
    // Its log is as long as any, so only the leases of the others stand in its way.
    group.link(2, 1).set(LinkState::Refusing);
    group.wait_until("node 2 has campaigned", || group.link(2, 3).calls() > calls + 5);
    group.heal();
    group[2].write(10);
    assert_eq!(group.agreed_commands(), [10]);
    assert!(group.up().all(|node| (node.status().term, node.status().leader) == (before.term, Some(1))));
}

#[test]
fn a_cut_off_follower_does_not_raise_the_term() {
    let mut group = Group::new(3, |_| {});
    group[2].options.election_timeout = BRISK;
    group.start_all();
    let (before, calls) = (group[1].status(), group.link(2, 3).calls());
    group.link(1, 2).set(LinkState::Silent);
    group.link(2, 1).set(LinkState::Silent);
    group.wait_until("node 2 has campaigned", || group.link(2, 3).calls() > calls + 3);
    group.heal();
    group[2].write(10);
    assert_eq!(group.agreed_commands(), [10]);
    assert!(group.up().all(|node| (node.status().term, node.status().leader) == (before.term, Some(1))));
}

#[test]
fn a_hand_over_fails_no_write() {
    let group = Group::formed(|_| {});
    let load = Load::on_all(&group);
    for _ in 0..6 {
        load.wait_for_progress(&group, &[1, 2, 3]);
        let leader = group.leader();
        group.wait_until("another node leads", || group[leader].hand_over());
        assert_ne!(group.leader(), leader);
    }
    load.finish(&group);
    assert_eq!(load.failures(), 0);
}

#[test]
fn a_leader_whose_disk_hangs_hands_over() {
    let group = Group::formed(|_| {});
    let load = Load::on_all(&group);
    group[1].drive.hang_syncs();
    group.leader_of(&[2, 3]);
    load.wait_for_progress(&group, &[2, 3]);
    group[1].drive.resume_syncs();
    load.finish(&group);
    assert_eq!(load.failures(), 0);
}
