//! Changes to who is in the group.

use std::collections::BTreeSet;

use bytes::Bytes;
use ferrymq_raft::{Change, ChangeError, NodeId, Role};

use crate::harness::{BRISK, Group, LinkState, Load};

fn add(group: &Group, node: NodeId, non_voter: bool) -> Change {
    Change::Add { node, address: group[node].options.peers[&node].clone(), non_voter }
}

fn voters(group: &Group, asked: NodeId) -> Vec<NodeId> {
    group[asked]
        .replica()
        .members()
        .nodes
        .into_iter()
        .filter(|(_, member)| member.is_voter)
        .map(|(node, _)| node)
        .collect()
}

#[track_caller]
fn assert_refused(result: Result<(), ChangeError>, words: &str) {
    assert!(matches!(&result, Err(ChangeError::Refused(cause)) if cause.contains(words)), "{result:?}");
}

#[test]
fn one_node_grows_to_five_and_shrinks_again_under_load() {
    let mut group = Group::founded_by(1, 5, |options| options.election_timeout = BRISK);
    let load = Load::on_all(&group);
    group[2].launch().unwrap();
    group[2].wait_for_trouble("node 2 is not a member");
    for node in 2..=5 {
        group[node - 1].change(add(&group, node, false)).unwrap();
        group[node].settle();
        load.add(&group[node]);
    }
    assert_eq!(voters(&group, 5), [1, 2, 3, 4, 5]);
    load.wait_for_progress(&group, &[1, 2, 3, 4, 5]);
    load.finish(&group);

    let leader = group.leader();
    let asked = if leader == 5 { 4 } else { 5 };
    group[asked].change(Change::Remove(leader)).unwrap();
    group[leader].wait_for_trouble("is not a member");
    group[leader].kill();
    for node in (1..=5).filter(|&node| node != leader && node != asked).take(2) {
        group[node].kill();
        group[asked].change(Change::Remove(node)).unwrap();
    }
    group[asked].write(7);
    assert_eq!(voters(&group, asked).len(), 2);
}

#[test]
fn a_non_voter_follows_without_counting_until_it_is_promoted() {
    let mut group = Group::founded_by(1, 2, |_| {});
    group[1].change(add(&group, 2, true)).unwrap();
    group[2].settle();
    group[2].write(10);
    assert!(!group[2].status().is_voter);
    assert_refused(group[1].change(Change::Lead(Some(2))), "not a voter");

    group[2].kill();
    group[1].write(11);
    group[2].swap_drive();
    group[2].settle();
    assert_eq!(group[2].local().members()[1].role, Role::NonVoter);
    group[2].change(Change::Promote(2)).unwrap();
    group.wait_until("it votes", || group[2].status().is_voter);
    group[2].change(Change::Lead(Some(2))).unwrap();
    assert_eq!((group.leader(), group.agreed_commands()), (2, vec![10, 11]));
}

#[test]
fn a_change_that_makes_no_sense_or_loses_the_majority_is_refused() {
    let mut group = Group::formed(|_| {});
    let address = |node: NodeId| group[node].options.peers[&node].clone();
    let add = |node, address| group[2].change(Change::Add { node, address, non_voter: false });
    add(3, address(3)).unwrap();
    assert_refused(add(3, "127.0.0.1:1".to_owned()), "node 3 is already a member");
    assert_refused(add(4, address(3)), "node 3 is already a member");
    assert_refused(add(4, "no port".to_owned()), "HOST:PORT");
    assert_refused(group[2].change(Change::Promote(4)), "node 4 is not a member");

    group[3].kill();
    assert_refused(group[1].change(Change::Remove(2)), "only 1 of 2 voters");
    for node in [3, 2] {
        group[1].change(Change::Remove(node)).unwrap();
    }
    assert_refused(group[1].change(Change::Remove(1)), "the only voter");
    group[1].write(10);
}

#[test]
fn a_member_that_moves_is_found_by_peers_with_old_settings() {
    let mut group = Group::founded_by(3, 4, |_| {});
    group[3].kill();
    group[1].write(10);
    // Its new address is that of the fourth node, which never runs.
    (1..=2).for_each(|id| group.link(id, 3).set(LinkState::Refusing));
    let moved = group[4].options.peers[&4].clone();
    group[3].options.peers.insert(3, moved.clone());
    let links = group.take(4).into_links();
    group[3].serve_on(links);
    group[3].settle();
    group.wait_until("the move is recorded", || group[2].local().members()[2].address == moved);

    group[2].kill();
    group[1].write(11);
    group[2].settle();
    group[2].change(Change::Lead(Some(3))).unwrap();
    assert_eq!(group.agreed_commands(), [10, 11]);
}

#[test]
fn a_level_counts_once_every_member_has_announced_it() {
    let mut group = Group::formed(|options| options.election_timeout = BRISK);
    for node in 1..=3 {
        assert!(group.up().all(|node| node.replica().level() == 1));
        group[node].kill();
        group[node].options.level = 2;
        group[node].settle();
        group.wait_until("it is recorded", || group[node].local().members()[node as usize - 1].level == 2);
    }
    group.wait_until("all use the new level", || group.up().all(|node| node.replica().level() == 2));

    group[3].kill();
    group[3].swap_drive();
    group[3].options.level = 1;
    group[3].launch().unwrap();
    group[3].wait_for_trouble("use a later release");
    assert_eq!(group[1].replica().level(), 2);
}

/// The distinct settings that `asked` takes node 3 to be running with.
fn settings_of_third(group: &Group, asked: NodeId) -> BTreeSet<Bytes> {
    group[asked].replica().announcements().into_iter().filter(|it| it.node_id == 3).map(|it| it.settings).collect()
}

fn formed_with_settings() -> Group {
    Group::formed(|options| options.settings = format!("first of {}", options.node_id).into())
}

#[test]
fn announced_settings_count_before_the_log_is_replayed() {
    let mut group = formed_with_settings();
    (1..=3).for_each(|id| group[id].kill());
    group[1].start();
    assert_eq!((group[1].replica().applied_index(), voters(&group, 1)), (None, vec![]));
    assert_eq!(settings_of_third(&group, 1), ["first of 3".into()].into());
}

#[test]
fn announced_settings_count_until_their_replacement_is_committed() {
    let mut group = formed_with_settings();
    (2..=3).for_each(|id| group[id].kill());
    // The leader hears the new settings, and cannot replicate the membership that records them.
    group.link(1, 3).set(LinkState::Refusing);
    (group[3].options.settings, group[3].options.level) = ("second of 3".into(), 2);
    group[3].start();
    let is_recorded = || group[1].local().members()[2].level == 2;
    group.wait_until("the leader has appended the membership", is_recorded);
    group[3].kill();
    group[1].shut_down().unwrap();

    group[1].start();
    assert_eq!(settings_of_third(&group, 1), ["first of 3".into(), "second of 3".into()].into());
}
