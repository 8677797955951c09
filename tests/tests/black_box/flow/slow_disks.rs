//! A disk whose syncs are slow holds up nobody else.

use ferrymq_tests::{Client, Cluster, Load, Message, Produce, acknowledged, wait};

use crate::holdings::Holdings;

#[test]
fn a_follower_with_slow_syncs_keeps_up_and_can_stand_in_for_the_other() {
    let cluster = Cluster::serve().with_disk_faults().start();
    cluster.create_topic("orders", 4);
    let leader = cluster.leader();
    let [slow, fast] = cluster.others(leader)[..] else { panic!("a group of three") };
    cluster.steer_to(leader);
    let producer = cluster.driver(Client::Java4).producer_with(Produce::group("shop").retries(0));
    let load = producer.start_load(Load::new(Message::template("orders"), 0..1_000_000).rate(1000).threads(16));
    load.wait_for(100);
    cluster.slow_syncs(slow, 300);

    // It lacks what came during a few of its syncs. With a fixed number of entries a sync it would lack most of these.
    let end = |node| cluster.metric(node, "log_next_index").unwrap();
    let start = end(leader);
    wait::until("it to lack under a third of the entries since it became slow", || {
        let lag = cluster.metric(leader, &format!("member_lag_entries{{member=\"{slow}\"}}"));
        let written = end(leader) - start;
        written >= 2000 && lag.is_some_and(|lag| lag < written / 3)
    });
    cluster.kill(&[fast]);
    load.wait_for_more(50);
    let outcomes = load.stop();
    assert_eq!(acknowledged(&outcomes).len(), outcomes.len(), "a send has failed");
}

#[test]
fn a_leader_with_slow_syncs_hands_over_and_is_reported() {
    let cluster = Cluster::serve().trimming_often().set("segment_size", "1MiB").with_disk_faults().start();
    let (holdings, slow) = (Holdings::new(&cluster, 1), cluster.leader());
    let other = cluster.others(slow)[0];
    let doctor = || cluster.try_run(other, "doctor").unwrap_or_else(|findings| findings);
    holdings.under_load(&cluster.raw_to(other), || {
        cluster.slow_syncs(slow, 700);
        wait::until("it to hand over", || cluster.log(slow).contains("disk is slow; handing over"));
        wait::until("another node to lead", || cluster.leader() != slow);
        wait::until("a finding", || doctor().contains(&format!("the disk of node {slow} takes")));
        cluster.slow_syncs(slow, 0);
        wait::until("the finding to go", || !doctor().contains("slow-disk"));
    });
    holdings.assert_served_by(&cluster, slow);
}
