//! Nodes that are behind: after a pause, a broken link, a long absence or a lost disk.

use std::net::SocketAddr;
use std::sync::Arc;

use ferrymq_tests::grpc::Forwarder;
use ferrymq_tests::{Cluster, NodeId, PEER_PORT, Sandbox, wait};

use crate::holdings::{Holdings, keeping_little};

fn replica_ids(cluster: &Cluster, node: NodeId) -> Vec<String> {
    let log = cluster.log(node);
    let mut ids = Vec::from_iter(log.split("the log is open replica=").skip(1).map(|rest| rest[..16].to_owned()));
    ids.dedup();
    ids
}

#[track_caller]
fn wait_for_no_lag(cluster: &Cluster, node: NodeId) {
    wait::for_value("the lag", Some(0), || lag(cluster, node));
}

fn lag(cluster: &Cluster, node: NodeId) -> Option<u64> {
    cluster.metric(cluster.leader(), &format!("member_lag_entries{{member=\"{node}\"}}"))
}

/// Leaves node 3 down, and the others without the entries that it lacks.
fn leave_behind(cluster: &Cluster, holdings: &Holdings) {
    let end = cluster.metric(3, "log_next_index").unwrap();
    cluster.kill(&[3]);
    holdings.add(&cluster.raw(), 100);
    wait::until("the others to trim", || {
        [1, 2].iter().all(|&node| cluster.metric(node, "log_first_index") > Some(end))
    });
}

#[test]
fn a_follower_that_was_down_past_retention_can_lead() {
    let cluster = keeping_little().start();
    let holdings = Holdings::new(&cluster, 10);
    leave_behind(&cluster, &holdings);
    wait::until("the lag to show", || lag(&cluster, 3) >= Some(100));
    holdings.under_load(&cluster.raw(), || {
        cluster.restart(&[3]);
        cluster.wait_ready();
    });
    wait_for_no_lag(&cluster, 3);
    assert!(cluster.log(3).contains("fetching a snapshot"));
    assert_eq!(replica_ids(&cluster, 3).len(), 1);
    cluster.kill(&[1]);
    holdings.assert_complete_on(&cluster, 3);
}

#[test]
fn every_disk_can_be_replaced_in_turn() {
    let cluster = keeping_little().start();
    let holdings = Holdings::new(&cluster, 100);
    holdings.under_load(&cluster.raw(), || {
        for node in cluster.nodes() {
            cluster.wipe(node);
            cluster.restart(&[node]);
            // The next node is wiped at once, so the group ends here unless this one votes.
            cluster.wait_ready();
            assert_eq!(replica_ids(&cluster, node).len(), 2);
        }
    });
    wait_for_no_lag(&cluster, 3);
    assert_eq!(cluster.members(1).len(), 3);
    holdings.assert_complete_on(&cluster, 3);
}

#[test]
fn a_wiped_node_makes_no_majority_with_one_that_lacks_messages() {
    let cluster = keeping_little().start();
    let holdings = Holdings::new(&cluster, 10);
    cluster.kill(&[3]);
    holdings.add(&cluster.raw(), 10);
    cluster.kill(&[2]);
    cluster.wipe(1);
    cluster.restart(&[1, 3]);
    cluster.wait_for_trouble(1, "waiting for a leader");
    cluster.wait_for_trouble(3, "out of touch");
    assert!(cluster.run(3, "cluster status").contains("NO LEADER"));
    cluster.restart(&[2]);
    cluster.wait_ready();
    holdings.assert_complete_on(&cluster, 1);
}

#[test]
fn a_snapshot_shows_its_progress_and_goes_on_after_each_kill() {
    let cluster = keeping_little().start();
    let holdings = Holdings::new(&cluster, 10);
    leave_behind(&cluster, &holdings);
    let start_at = |rate: &str| {
        cluster.configure(3, |launch| launch.set("snapshot.rate", rate));
        cluster.restart(&[3]);
    };
    let done = || cluster.metric(3, "snapshot_done").filter(|&done| done > 0);

    start_at("128KiB");
    // Progress counts from the start of the source's log, and the next source may have trimmed further.
    let first = || cluster.metric(3, "log_first_index");
    let before = wait::for_some("some progress", || Some(first()? + done().filter(|&done| done >= 10)?));
    wait::until("the others to see it", || cluster.members(1)[2]["progress"]["step"] == "entries");
    cluster.kill(&[3]);
    start_at("128KiB");
    let after = wait::for_some("the snapshot to go on", || Some(done()? + first()?));
    assert!(after >= before, "it had reached entry {before}, and goes on at {after}");
    cluster.kill(&[3]);

    // At each step that takes no time, as soon as it is logged.
    for words in ["fetching a snapshot", "installing a snapshot", "the log is open"] {
        let from = cluster.log(3).len();
        start_at("1GiB");
        wait::until(words, || cluster.log(3)[from..].contains(words) || cluster.health(3).is_some_and(|it| it.ready));
        cluster.kill(&[3]);
    }
    cluster.restart(&[3]);
    cluster.wait_ready();
    holdings.assert_complete_on(&cluster, 3);
}

#[test]
fn a_node_that_is_catching_up_cannot_win() {
    let cluster = keeping_little().start();
    let holdings = Holdings::new(&cluster, 10);
    cluster.kill(&[3]);
    for node in [1, 2, 1, 2, 1] {
        cluster.make_leader(node);
        holdings.add(&cluster.raw(), 5);
    }
    // It learns of the newest term, and then misses more.
    cluster.restart(&[3]);
    let term = cluster.health(1).unwrap().term;
    wait::until("it to hear of the leader", || cluster.health(3).is_some_and(|health| health.term >= term));
    cluster.pause(&[3]);
    cluster.kill(&[2]);
    cluster.restart(&[2]);
    holdings.add(&cluster.raw_to(1), 10);
    cluster.kill(&[1, 3]);
    let from = cluster.log(3).len();
    cluster.restart(&[3]);
    cluster.wait_ready();
    let log = cluster.log(3).split_off(from);
    let (catching_up, _) = log.split_once("in touch with a majority, and up to date").unwrap();
    assert!(catching_up.contains("leader=2"), "{catching_up}");
    holdings.assert_complete_on(&cluster, 3);
}

#[test]
fn a_transfer_to_a_frozen_node_does_no_harm() {
    let cluster = keeping_little().start();
    let (holdings, leader) = (Holdings::new(&cluster, 10), cluster.leader());
    let target = cluster.others(leader)[0];
    holdings.under_load(&cluster.raw_to(leader), || {
        // The leader has just heard from it, so it begins.
        cluster.pause(&[target]);
        cluster.assert_refuses(leader, &format!("cluster transfer {target}"), &format!("node {target}"));
        holdings.wait_for_more(10);
        cluster.resume(&[target]);
        cluster.wait_ready();
    });
    wait_for_no_lag(&cluster, target);
    holdings.assert_complete_on(&cluster, target);
}

#[test]
fn a_follower_whose_connections_keep_breaking_catches_up() {
    let sandbox = Arc::new(Sandbox::new());
    let front = SocketAddr::from((sandbox.addresses(1)[0], PEER_PORT));
    let cluster = Cluster::serve().trimming_often().within(&sandbox).configure(move |_, launch| {
        launch.peers = format!("{},3={front}", launch.peers.split_once(",3=").unwrap().0);
    });
    let cluster = cluster.spawn();
    let link = Forwarder::at(front, [(cluster.ip(3), PEER_PORT).into()], b"");
    cluster.wait_ready();
    cluster.make_leader(1);
    let holdings = Holdings::new(&cluster, 1);
    holdings.under_load(&cluster.raw_to(1), || {
        for round in 0..30 {
            wait::until("a connection to cut", || link.cut() > 0);
            holdings.wait_for_more(1 + round % 8);
        }
    });
    wait_for_no_lag(&cluster, 3);
    cluster.wait_ready();
    holdings.assert_served_by(&cluster, 3);
}

#[test]
fn a_replaced_disk_catches_up_under_load_on_a_volume_with_little_to_spare() {
    let cluster =
        Cluster::serve().trimming_often().set("segment_size", "256KiB").set("retention.size", "6MiB").with_volumes(14);
    // Less than the load.
    let cluster = cluster.set("snapshot.rate", "256KiB").start();
    let holdings = Holdings::new(&cluster, 750);
    // Its volume goes with it.
    cluster.kill(&[3]);
    holdings.under_load(&cluster.raw_to(1), || {
        cluster.restart(&[3]);
        cluster.wait_ready();
    });
    let log = cluster.log(3);
    assert!(log.contains("fetching a snapshot") && !log.contains("the disk is full"), "{log}");
    holdings.assert_served_by(&cluster, 3);
}
