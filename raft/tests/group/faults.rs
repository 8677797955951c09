//! A replica that cannot trust its disk or its state stops, says why, and leaves the others to go on.

use std::time::Duration;

use ferrymq_raft::{NodeId, ProposeError};

use crate::harness::{BRISK, Group, Node};

/// Its process lingers, so the others get no hint from its port.
fn assert_stops_alone(group: &Group, victim: NodeId, cause: &str) {
    let error = group[victim].cause_of_stop().to_string();
    assert!(error.contains(cause), "{error}");
    let status = group[victim].status();
    assert!(!status.in_touch && status.leader.is_none() && !group[victim].replica().is_leader());
    assert_eq!(group[victim].try_write(99), Err(ProposeError::NotSent));
    group.others(victim).iter().for_each(|&id| _ = group[id].write(id.into()));
}

fn break_disk(of_leader: bool, fail: fn(&Node), cause: &str) {
    let mut group = Group::formed(|options| options.election_timeout = BRISK);
    group[1].write(10);
    let leader = group.leader();
    let victim = if of_leader { leader } else { group.others(leader)[0] };
    fail(&group[victim]);
    assert!(matches!(group[victim].try_write(11), Err(ProposeError::Unknown | ProposeError::NotSent)));
    assert_stops_alone(&group, victim, cause);

    group[victim].lose_power(1);
    group.start_all();
    let mut commands = group.agreed_commands();
    commands.retain(|&command| command != 11);
    let [first, second] = group.others(victim);
    assert_eq!(commands, [10, first.into(), second.into()]);
}

#[test]
fn a_failed_write_stops_the_replica() {
    for of_leader in [true, false] {
        break_disk(of_leader, |node| node.drive.memory.fail_after(0), "injected disk failure");
    }
}

#[test]
fn a_failed_sync_stops_the_replica() {
    for of_leader in [true, false] {
        break_disk(of_leader, |node| node.drive.fail_syncs(), "injected sync failure");
    }
}

#[test]
fn a_failed_flush_stops_the_replica_and_is_not_retried() {
    let mut group = Group::formed(|options| {
        (options.election_timeout, options.flush_interval) = (BRISK, Duration::from_millis(10));
    });
    let leader = group.leader();
    group[leader].list().fail_next_flush = true;
    group[group.others(leader)[0]].write(10);
    assert_stops_alone(&group, leader, "injected flush failure");
    let error = group[leader].shut_down().unwrap_err().to_string();
    assert!(error.contains("injected flush failure"), "{error}");

    group.start_all();
    assert_eq!(group.agreed_commands().len(), 3);
}

#[test]
fn a_command_that_cannot_be_applied_is_never_skipped() {
    let mut group = Group::formed(|_| {});
    group[3].list().unknown_command = Some(11);
    group[1].write(10);
    group[1].write(11);
    assert_stops_alone(&group, 3, "command 11 is unknown");
    assert!(group[3].shut_down().is_err(), "a flush would record the command as applied");

    group.start_all();
    assert_eq!(group.agreed_commands(), [10, 11, 1, 2]);
}
