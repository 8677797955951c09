//! Disks whose syncs are slow.

use std::time::Duration;

use ferrymq_raft::{Change, NodeId, SLOW_SYNC};

use crate::harness::{BRISK, Group, Load};

fn wait_until_reported_slow(group: &Group, to: NodeId, slow: &[NodeId]) {
    group.wait_until("the slow disks are reported", || {
        let members = group[to].local().members().into_iter();
        members.filter(|it| it.sync_time >= Some(SLOW_SYNC)).map(|it| it.node_id).eq(slow.iter().copied())
    });
}

#[test]
fn a_follower_takes_all_that_waits_in_one_sync() {
    const ENTRIES: u64 = 1000;
    let group = Group::formed(|options| options.segment_len = 1 << 20);
    group[3].drive.hang_syncs();
    (0..ENTRIES).for_each(|command| _ = group[1].write(command));
    let before = group[3].drive.sync_count();
    group[3].drive.slow_syncs(100);
    group.wait_until("it has caught up", || group[3].commands().len() as u64 == ENTRIES);
    // The log has one that hung, one for what Raft had taken in by then, and one for the rest. The probe has others.
    let syncs = group[3].drive.sync_count() - before;
    assert!(syncs <= 10, "{ENTRIES} entries took {syncs} syncs");
}

#[test]
fn a_slow_follower_makes_a_majority_with_either_other_node() {
    for dies_leading in [false, true] {
        let mut group = Group::formed(|options| (options.election_timeout, options.segment_len) = (BRISK, 1 << 20));
        let leader = group.leader();
        let [slow, fast] = group.others(leader);
        group[slow].drive.slow_syncs(100);
        let load = Load::on_all(&group);
        load.wait_for_progress(&group, &[1, 2, 3]);
        let dead = if dies_leading { leader } else { fast };
        group[dead].kill();
        load.wait_for_progress(&group, &group.others(dead));
        load.finish(&group);
        assert_eq!(load.failures(), 0);
    }
}

#[test]
fn a_slow_leader_hands_over_to_the_faster_follower() {
    let group = Group::formed(|options| options.segment_len = 1 << 20);
    group[1].drive.slow_syncs(700);
    group[2].drive.slow_syncs(400);
    let load = Load::on_all(&group);
    group.wait_until("node 3 leads", || group[3].status().leader == Some(3));
    wait_until_reported_slow(&group, 3, &[1, 2]);
    let refusal = group[3].change(Change::Lead(Some(1))).unwrap_err().to_string();
    assert!(refusal.contains("node 1 has a slow disk"), "{refusal}");

    group.up().for_each(|node| node.drive.resume_syncs());
    load.finish(&group);
    assert_eq!(load.failures(), 0);
}

#[test]
fn leadership_stays_put_when_all_disks_are_slow() {
    let group = Group::formed(|options| options.segment_len = 1 << 20);
    let (term, load) = (group[1].status().term, Load::on_all(&group));
    // The leader's is the slowest, but not by enough.
    [(1, 300), (2, 200), (3, 200)].into_iter().for_each(|(id, millis)| group[id].drive.slow_syncs(millis));
    wait_until_reported_slow(&group, 1, &[1, 2, 3]);
    load.wait_for_progress(&group, &[1, 2, 3]);
    group.up().for_each(|node| node.drive.resume_syncs());
    wait_until_reported_slow(&group, 1, &[]);
    load.finish(&group);
    assert_eq!(group[1].status().term, term);
}

#[test]
fn slow_disks_elect_a_leader_although_a_vote_takes_longer_than_the_election_timeout() {
    let mut group = Group::formed(|options| (options.election_timeout, options.segment_len) = (BRISK, 1 << 20));
    group.up().for_each(|node| node.drive.slow_syncs(200));
    group[1].write(10);
    let dead = group.leader();
    group[dead].kill();
    let [first, second] = group.others(dead);
    group[first].write(11);

    // What a slow disk has stored in place of its vote does for a start.
    group[second].lose_power(1);
    group[first].drive.resume_syncs();
    group.start_all();
    assert_eq!(group.agreed_commands(), [10, 11]);
}

#[test]
fn heartbeats_do_not_wait_for_syncs() {
    let group =
        Group::formed(|options| (options.heartbeat, options.segment_len) = (Duration::from_millis(200), 1 << 20));
    group[1].write(10);
    [2, 3].into_iter().for_each(|id| group[id].drive.slow_syncs(900));
    // Only heartbeats can confirm the leader while a write waits for the followers' disks.
    group.wait_until("a barrier is passed before an earlier write is committed", || {
        let log_end = |id| group[id].block_on(group[id].local().disk_stats()).log_end;
        let (index, write) = (log_end(1), group[1].propose(11));
        group.wait_until("the followers have got it", || log_end(2) > index && log_end(3) > index);
        let overtakes = group[1].barrier().is_ok() && group[1].replica().applied_index() < Some(index);
        group[1].block_on(write).unwrap();
        overtakes
    });
}
