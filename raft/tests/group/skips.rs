//! An entry on which apply fails. These nodes have real files, which the offline command needs.

use ferrymq_raft::NodeId;
use ferrymq_raft::offline::StoredBatch;

use crate::harness::{BRISK, Group, LinkState, ListMachine};

const POISON: u64 = 666;

/// Commands 0 to 2 are applied, and then the nodes in `buggy` fail on the next. Returns its index.
fn poisoned(buggy: &[NodeId], prepare: impl FnOnce(&mut Group)) -> (Group, u64) {
    let mut group = Group::new(3, |options| options.election_timeout = BRISK);
    (1..=3).for_each(|id| group[id].use_real_files());
    buggy.iter().for_each(|&id| group[id].panics_at = Some(POISON));
    group.start_all();
    (0..3).for_each(|command| _ = group[1].write(command));
    group.agreed();
    prepare(&mut group);
    drop(group[1].propose(POISON));
    let mut index = 0;
    for &id in buggy {
        // One whose leader has died first learns that the entry is committed only once it has a majority again.
        let cause = crate::harness::wait_for("apply has failed", || {
            for &other in buggy.iter().filter(|&&other| other != id) {
                if !group[other].is_up() || group[other].has_stopped() {
                    group[other].kill();
                    group[other].launch().unwrap();
                }
            }
            group[id].has_stopped().then(|| group[id].cause_of_stop().to_string())
        });
        assert!(cause.contains("cannot be applied") && cause.contains("ferrymq skip-entry"), "{cause}");
        assert!(group[id].has_logged("a bug at command 666"), "only the hook runs in a release build");
        index = cause.split_once("entry ").unwrap().1.split(' ').next().unwrap().parse().unwrap();
    }
    buggy.iter().for_each(|&id| group[id].kill());
    (group, index)
}

fn read(group: &Group, id: NodeId, index: Option<u64>) -> StoredBatch {
    StoredBatch::read(group[id].dir(), index, &mut ListMachine::mark_in, &|_| {}).unwrap()
}

/// Sees all of the nodes through to being in touch, since each may need the others to start again.
fn settle(group: &mut Group, ids: &[NodeId]) {
    for &id in ids {
        if !group[id].is_up() {
            group[id].launch().unwrap();
        }
    }
    crate::harness::wait_for("all are in touch", || {
        ids.iter().for_each(|&id| group[id].until(|_| true).unwrap());
        ids.iter().all(|&id| group[id].status().in_touch && !group[id].has_stopped()).then_some(())
    });
}

#[test]
fn a_majority_skips_the_entry_and_so_does_every_replica_that_comes_later() {
    let (mut group, index) = poisoned(&[1, 2], |group| group[3].kill());
    let stored = read(&group, 1, None);
    assert_eq!((stored.index, stored.origin), (index, Some(1)));
    assert_eq!(Vec::from_iter(stored.batch().commands().map(|it| it.bytes)), [POISON.to_be_bytes()]);
    drop(stored);
    assert!(read(&group, 1, Some(index - 1)).order_skip().is_err(), "that one was acknowledged");
    read(&group, 1, None).order_skip().unwrap();

    group[1].launch().unwrap();
    group[1].wait_for_trouble("a majority of the voters has to agree");
    // Unless its last start has ended before it got there, node 2 would second the order by itself.
    if read(&group, 2, Some(index)).found.failure.is_none() {
        read(&group, 2, Some(index)).order_skip().unwrap();
    }
    settle(&mut group, &[1, 2]);
    group[1].write(3);
    // Node 3 was not told, and could apply the entry.
    settle(&mut group, &[3]);
    assert_eq!(group.agreed_commands(), [0, 1, 2, 3]);

    // One replays the log from its start, and one fetches a snapshot.
    group[2].kill();
    std::fs::remove_dir_all(group[2].dir().join("index")).unwrap();
    settle(&mut group, &[2]);
    group[3].kill();
    std::fs::remove_dir_all(group[3].dir()).unwrap();
    settle(&mut group, &[3]);
    group[3].write(4);
    assert_eq!(group.agreed_commands(), [0, 1, 2, 3, 4]);
}

#[test]
fn a_replica_that_has_applied_the_entry_unbeknown_to_the_others_is_rebuilt() {
    let (mut group, index) = poisoned(&[1, 2], |_| {});
    crate::harness::wait_for("node 3 has applied it", || {
        for id in [1, 2] {
            if !group[id].is_up() || group[id].has_stopped() {
                group[id].kill();
                group[id].launch().unwrap();
            }
        }
        group[3].commands().contains(&POISON).then_some(())
    });
    for id in [1, 2] {
        group[id].kill();
        read(&group, id, Some(index)).order_skip().unwrap();
    }
    group[1].launch().unwrap();
    group[1].wait_for_trouble("node 3 has applied it");

    group[3].shut_down().unwrap();
    group.isolate(3, LinkState::Refusing);
    settle(&mut group, &[1, 2]);
    group[2].write(3);
    group.heal();
    settle(&mut group, &[3]);
    assert_eq!(group.agreed_commands(), [0, 1, 2, 3]);
}

#[test]
fn an_order_from_a_minority_takes_nothing_from_the_group() {
    let (mut group, _) = poisoned(&[3], |_| {});
    group[1].write(3);
    read(&group, 3, None).order_skip().unwrap();
    settle(&mut group, &[3]);
    assert_eq!(group.agreed_commands(), [0, 1, 2, POISON, 3]);
}
