//! `ferrymq cluster`: members come, go and move while the group serves.

use ferrymq_tests::{Cluster, NodeId, PEER_PORT, wait};

use crate::holdings::{Holdings, keeping_little};

fn member(cluster: &Cluster, node: NodeId) -> String {
    format!("{node}={}:{PEER_PORT}", cluster.ip(node))
}

/// By node id, with the leader as a voter.
#[track_caller]
fn wait_for_roles(cluster: &Cluster, asked: NodeId, expected: &str) {
    wait::for_value("the roles", expected.to_owned(), || {
        let members = cluster.members(asked).into_iter();
        let roles = members.map(|it| format!("{}={}", it["node_id"], it["role"].as_str().unwrap()));
        Vec::from_iter(roles).join(" ").replace("leader", "voter")
    });
}

#[track_caller]
fn wait_for_routes(cluster: &Cluster, nodes: &[NodeId]) {
    let expected = Vec::from_iter(nodes.iter().map(|&node| cluster.ip(node).to_string()));
    for port in nodes.iter().map(|&node| cluster.name_port(node)) {
        wait::for_value("the route", expected.clone(), || {
            let addresses = port.route("orders").unwrap().broker_datas.remove(0).broker_addrs.into_values();
            let mut hosts = Vec::from_iter(addresses.map(|address| address.split_once(':').unwrap().0.to_owned()));
            hosts.sort();
            hosts
        });
    }
}

#[test]
fn one_node_becomes_three_and_five_and_three_again() {
    let cluster = keeping_little().nodes(1).without_group_address().start();
    let holdings = Holdings::new(&cluster, 100);
    holdings.under_load(&cluster.raw_to(1), || {
        for _ in 2..=3 {
            let node = cluster.add_node(|_| {});
            cluster.wait_for_trouble(node, &format!("ferrymq cluster add {}", member(&cluster, node)));
            cluster.run(1, &format!("cluster add {}", member(&cluster, node)));
        }
        wait_for_routes(&cluster, &[1, 2, 3]);
        for _ in 4..=5 {
            cluster.run(2, &format!("cluster add {}", member(&cluster, cluster.add_node(|_| {}))));
        }
    });
    wait_for_roles(&cluster, 5, "1=voter 2=voter 3=voter 4=voter 5=voter");
    wait_for_routes(&cluster, &[1, 2, 3, 4, 5]);
    assert!(cluster.members(5).iter().all(|it| it["release"] == env!("CARGO_PKG_VERSION") && it["level"] == 3));

    // The first node's --peers still lists only itself.
    cluster.kill(&[1, 2]);
    holdings.add(&cluster.raw_to(4), 10);
    cluster.assert_refuses(4, "cluster remove 3 --force", "no majority");
    std::fs::remove_dir_all(cluster.data_dir(1)).unwrap();
    cluster.restart(&[1]);
    cluster.make_leader(1);
    holdings.assert_served_by(&cluster, 1);
    cluster.assert_refuses(4, "cluster remove 2", "--force");
    cluster.assert_refuses(4, "cluster remove 9 --force", "node 9 is not a member");
    holdings.under_load(&cluster.raw_to(4), || {
        cluster.run(4, "cluster remove 2 --force");
        cluster.run(4, "cluster remove 1 --force");
    });
    wait_for_roles(&cluster, 5, "3=voter 4=voter 5=voter");
    wait_for_routes(&cluster, &[3, 4, 5]);
    cluster.wait_for_trouble(1, "not a member");
    cluster.kill(&[1, 3]);
    holdings.assert_complete_on(&cluster, 5);
}

#[test]
fn a_non_voter_gets_everything_holds_up_nothing_and_can_be_promoted() {
    let cluster = keeping_little().nodes(1).without_group_address().start();
    let holdings = Holdings::new(&cluster, 10);
    cluster.run(1, &format!("cluster add {} --non-voter", member(&cluster, cluster.add_node(|_| {}))));
    wait_for_roles(&cluster, 1, "1=voter 2=non-voter");
    wait_for_routes(&cluster, &[1]);
    cluster.assert_refuses(1, "cluster transfer 2", "not a voter");

    cluster.pause(&[2]);
    holdings.add(&cluster.raw_to(1), 100);
    cluster.resume(&[2]);
    holdings.assert_served_by(&cluster, 2);
    cluster.run(1, "cluster promote 2");
    wait_for_roles(&cluster, 1, "1=voter 2=voter");
    holdings.assert_complete_on(&cluster, 2);
}

#[test]
fn a_dead_member_is_replaced_and_another_moves() {
    let cluster = keeping_little().without_group_address().start();
    let holdings = Holdings::new(&cluster, 10);
    holdings.under_load(&cluster.raw_to(1), || {
        cluster.kill(&[2]);
        cluster.assert_refuses(1, &format!("cluster replace 2 {} --force", member(&cluster, 3)), "a member already");
        cluster.run(1, &format!("cluster replace 2 {} --force", member(&cluster, cluster.add_node(|_| {}))));
        wait_for_roles(&cluster, 4, "1=voter 3=voter 4=voter");

        // Only its own settings change.
        let (old, ip) = (cluster.ip(3), cluster.sandbox().addresses(1)[0]);
        cluster.kill(&[3]);
        cluster.configure(3, |it| (it.ip, it.peers) = (ip, it.peers.replace(&old.to_string(), &ip.to_string())));
        cluster.restart(&[3]);
        cluster.wait_ready();
        assert_eq!(cluster.members(1)[1]["address"], format!("{ip}:{PEER_PORT}"));
    });
    wait_for_routes(&cluster, &[1, 4, 3]);
    cluster.kill(&[1]);
    holdings.assert_complete_on(&cluster, 3);
}
