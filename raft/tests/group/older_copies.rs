//! A node that is started on an older copy of its disk.

use ferrymq_commitlog::MemoryFs;
use ferrymq_raft::{Error, NodeId, ReplicaId};

use crate::harness::{BRISK, Group, LinkState};

/// Ends the node, and copies its disk.
fn copy_of(group: &mut Group, id: NodeId) -> (MemoryFs, ReplicaId) {
    let replica = group[id].disk().replica_id();
    group[id].kill();
    (group[id].drive.memory.fork(), replica)
}

/// Returns once `observer` has heard how far the node has come.
fn wait_until_seen(group: &Group, observer: NodeId) {
    group.agreed();
    let node = &group[observer];
    group.wait_until("all have been heard", || node.block_on(node.local().poll_members()).iter().all(|it| it.is_ready));
}

#[track_caller]
fn assert_found_out(group: &mut Group, id: NodeId, replica: ReplicaId, proof: &str) {
    group[id].launch().unwrap();
    let stop = group[id].cause_of_stop();
    let is_explained = |cause: &String| cause.contains("is an older copy") && cause.contains(proof);
    assert!(matches!(&stop, Error::Restart(cause) if is_explained(cause)), "{stop}");
    assert_ne!(group[id].disk().replica_id(), replica);
}

#[test]
fn a_reused_boot_count_is_proof_even_after_every_node_has_restarted() {
    let mut group = Group::formed(|options| options.election_timeout = BRISK);
    let (copy, replica) = copy_of(&mut group, 3);
    group[3].settle();
    group[3].write(10);
    wait_until_seen(&group, 1);
    (1..=3).for_each(|id| group[id].shut_down().unwrap());

    group[3].drive.memory = copy;
    group[1].start();
    assert_found_out(&mut group, 3, replica, "boot 2 has run before");
    group[2].start();
    group[3].settle();
    group[3].write(11);
    assert_eq!(group.agreed_commands(), [10, 11]);
}

#[test]
fn a_copy_of_a_running_node_elects_nobody_who_lacks_what_it_has_acknowledged() {
    let mut group = Group::formed(|_| {});
    let (copy, replica) = (group[3].drive.memory.fork(), group[3].disk().replica_id());
    // Only nodes 1 and 3 get this, but node 2 hears that they have.
    group.link(1, 2).set(LinkState::Refusing);
    group[3].write(10);
    group[2].block_on(group[2].local().poll_members());
    for id in [1, 3] {
        group[id].kill();
    }
    group[2].shut_down().unwrap();

    group[3].drive.memory = copy;
    group.heal();
    (1..=3).for_each(|id| group[id].options.election_timeout = BRISK);
    // Starts that nobody sees use up boot counts, and prove nothing.
    for _ in 0..2 {
        group[3].start();
        group[3].kill();
    }
    group[2].start();
    assert_found_out(&mut group, 3, replica, "which it had applied, as node 2 has seen");
    group[3].wait_for_trouble("waiting for a leader to let this node in");
    assert!(!group[2].replica().is_leader());

    group[1].start();
    group[3].settle();
    assert_eq!(group.agreed_commands(), [10]);
}

#[test]
fn the_log_is_proof_where_no_peer_remembers() {
    let mut group = Group::formed(|options| options.election_timeout = BRISK);
    let (copy, replica) = copy_of(&mut group, 3);
    group[3].settle();
    group[3].write(10);
    group.agreed();
    for id in 1..=3 {
        group[id].kill();
        ferrymq_commitlog::FileSystem::remove_if_there(&group[id].drive, &group[id].dir().join("witnessed")).unwrap();
    }

    group[3].drive.memory = copy;
    (1..=2).for_each(|id| group[id].start());
    assert_found_out(&mut group, 3, replica, "the log shows that boot 2 has run before");
    group[3].settle();
    assert_eq!(group.agreed_commands(), [10]);
}
