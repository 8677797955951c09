//! An acknowledgement means that a majority has the message.

use ferrymq_tests::{Client, Cluster, Load, Message, NodeId, Outcome, Producer, Raw, wait};
use ferrymq_wire::response;

const ROUND: u64 = 1_000_000;

/// Kills the nodes that `choose` picks, given the leader, in the middle of a load.
fn kill_under_load(
    cluster: &Cluster,
    producer: &Producer,
    round: u64,
    choose: impl Fn(NodeId) -> Vec<NodeId>,
) -> (Vec<NodeId>, Vec<Outcome>) {
    let numbers = round * ROUND..(round + 1) * ROUND;
    let load = producer.start_load(Load::new(Message::template("orders").size(1024), numbers).threads(16).rate(5000));
    load.wait_for(1000);
    let victims = choose(cluster.leader());
    cluster.kill(&victims);
    (victims, load.stop())
}

#[test]
fn killing_any_two_nodes_loses_nothing() {
    let cluster = Cluster::serve().start();
    cluster.create_topic("orders", 4);
    let producer = cluster.driver(Client::Java5).producer();

    let mut outcomes = Vec::new();
    for round in 0..3 {
        // The survivor is the leader, and then each follower.
        let (victims, new) = kill_under_load(&cluster, &producer, round, |leader| {
            cluster.others([vec![leader], cluster.others(leader)].concat()[round as usize])
        });
        outcomes.extend(new);
        // One of them completes a majority, which must already have everything.
        for victim in victims {
            cluster.restart(&[victim]);
            cluster.assert_replicas_agree("orders").assert_holds(&outcomes);
        }
    }
}

#[test]
fn killing_all_three_nodes_loses_nothing() {
    let cluster = Cluster::serve().start();
    cluster.create_topic("orders", 4);
    let producer = cluster.driver(Client::Java5).producer();

    let mut outcomes = Vec::new();
    for round in 0..3 {
        let (leader_first, new) =
            kill_under_load(&cluster, &producer, round, |leader| [vec![leader], cluster.others(leader)].concat());
        outcomes.extend(new);
        // Any two must have everything between them, even the two that were not leading.
        let late = leader_first[round as usize];
        for nodes in [cluster.others(late), vec![late]] {
            cluster.restart(&nodes);
            cluster.assert_replicas_agree("orders").assert_holds(&outcomes);
        }
    }
}

#[test]
fn a_leader_whose_followers_are_dead_acknowledges_nothing() {
    a_leader_alone_acknowledges_nothing(Cluster::kill, Cluster::restart);
}

#[test]
fn a_leader_whose_followers_are_silent_acknowledges_nothing() {
    a_leader_alone_acknowledges_nothing(Cluster::pause, Cluster::resume);
}

fn a_leader_alone_acknowledges_nothing(lose: fn(&Cluster, &[NodeId]), regain: fn(&Cluster, &[NodeId])) {
    let cluster = Cluster::serve().without_group_address().start();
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
