//! An acknowledgement means that a majority has the message.

use ferrymq_tests::{Client, Cluster, Load, Message, NodeId, Outcome, Producer};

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
