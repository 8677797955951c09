//! An acknowledgement means that a majority has the message.

use ferrymq_tests::{Cluster, NodeId, Raw, wait};
use ferrymq_wire::response;

use crate::harness::in_process;

#[test]
fn a_leader_whose_followers_are_dead_acknowledges_nothing() {
    a_leader_alone_acknowledges_nothing(Cluster::kill, Cluster::restart);
}

#[test]
fn a_leader_whose_followers_are_silent_acknowledges_nothing() {
    a_leader_alone_acknowledges_nothing(Cluster::pause, Cluster::resume);
}

fn a_leader_alone_acknowledges_nothing(lose: fn(&Cluster, &[NodeId]), regain: fn(&Cluster, &[NodeId])) {
    let cluster = in_process().without_group_address().start();
    cluster.create_topic("orders", 1);
    let leader = cluster.leader();
    let send = |body: &'static str| Raw::send_request("orders", 0, body);
    let raw = cluster.raw_to(leader);
    raw.ask(send("before"));

    lose(&cluster, &cluster.others(leader));
    let assert_unacknowledged = |raw: &Raw| {
        let answer = raw.try_call(send("alone"));
        assert!(!answer.as_ref().is_ok_and(|answer| answer.code == response::SUCCESS), "acknowledged: {answer:?}");
    };
    // Once while it still takes itself for the leader, and once after it has found out.
    assert_unacknowledged(&raw);
    wait::until("the lone node to turn unready", || cluster.health(leader).is_some_and(|health| !health.ready));
    assert_eq!(cluster.http(leader, "/health/leader").unwrap().0, 503);
    assert_unacknowledged(&cluster.raw_to(leader));

    regain(&cluster, &cluster.others(leader));
    cluster.wait_ready();
    cluster.raw_to(leader).ask(send("after"));
    // A send that had no answer may or may not have been stored.
    let mut bodies = Vec::from_iter(cluster.assert_replicas_agree("orders").0.into_values().map(|record| record.body));
    bodies.retain(|body| body != "alone");
    bodies.dedup();
    assert_eq!(bodies, ["before", "after"]);
}
