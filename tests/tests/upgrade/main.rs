//! The last release beside this one. `make upgrade` runs it.

mod traffic;

use std::env;
use std::path::PathBuf;

use ferrymq_tests::{BROKER_PORT, Caller, Cluster, ClusterBuilder, HTTP_PORT, NodeId, Raw, programs, wait};
use ferrymq_wire::response;

use crate::traffic::Traffic;

const OLD_LEVEL: u64 = 2;
const LEVEL: u64 = 3;

fn old_binary() -> Option<PathBuf> {
    let path = env::var_os("FERRYMQ_OLD_BIN").expect("FERRYMQ_OLD_BIN must name the last release; run `make upgrade`");
    Some(programs::repository().join(path))
}

fn of_the_last_release() -> ClusterBuilder {
    Cluster::serve().configure(|_, launch| launch.binary = old_binary())
}

/// `None` is the binary under test.
fn restart_with(cluster: &Cluster, node: NodeId, binary: Option<PathBuf>) {
    cluster.stop(&[node]);
    cluster.configure(node, |launch| launch.binary = binary);
    cluster.restart(&[node]);
    cluster.wait_ready();
}

/// As the administrator sees it.
fn metric(cluster: &Cluster, node: NodeId, name: &str) -> Option<u64> {
    let (_, body) = cluster.operator().get((cluster.ip(node), HTTP_PORT), "/metrics").ok()?;
    body.lines().find_map(|line| line.strip_prefix(&format!("ferrymq_{name} "))?.parse().ok())
}

/// Waits until every node takes a send of the user, or until none does.
#[track_caller]
fn wait_for_access(groups: &[&Cluster], user: &Caller, is_granted: bool) {
    for ip in groups.iter().flat_map(|group| group.nodes().into_iter().map(|node| group.ip(node))) {
        wait::for_value(&format!("the access of {} at {ip}", user.name()), Some(is_granted), || {
            let answer = Raw::connect_as(user, (ip, BROKER_PORT)).try_call(Raw::send_request("logins", 0, "hello"));
            answer.ok().map(|answer| answer.code == response::SUCCESS)
        });
    }
}

#[test]
fn a_group_upgrades_node_by_node_under_load_and_nothing_is_lost_repeated_or_stalled() {
    let cluster = Traffic::settings(of_the_last_release().with_administrator()).start();
    // It stays on the last release until the end, and gets the users from the first group.
    let other = of_the_last_release().with_administrator().beside(&cluster).group("broker-b").nodes(1);
    let other = other.set("control", cluster.control_addresses()).start();
    let groups = [&cluster, &other];
    groups.iter().for_each(|group| _ = group.create_topic("logins", 1));
    let mut traffic = Traffic::start(&cluster);
    let mut users = vec![cluster.create_user("user-0", &["publish topic:logins"])];

    let mut step = |what: &str, level: u64, change: &dyn Fn()| {
        println!("{what}");
        traffic.across(change);
        for node in cluster.nodes() {
            wait::for_value("the level of commands", Some(level), || metric(&cluster, node, "command_level"));
            // Every release has to lead the other, and to do the leader's duties.
            cluster.make_leader(node);
            traffic.wait_for_progress();
        }
        users.push(cluster.create_user(&format!("user-{}", users.len()), &["publish topic:logins"]));
        users.iter().for_each(|user| wait_for_access(&groups, user, true));
        wait_for_access(&groups, &Caller::user("stranger"), false);
    };
    let replace_disk = |node| {
        cluster.wipe(node);
        cluster.restart(&[node]);
        cluster.wait_ready();
    };
    step("node 1 is upgraded", OLD_LEVEL, &|| restart_with(&cluster, 1, None));
    step("node 1 goes back", OLD_LEVEL, &|| restart_with(&cluster, 1, old_binary()));
    step("node 2 is upgraded", OLD_LEVEL, &|| restart_with(&cluster, 2, None));
    step("node 2 gets its data from the last release", OLD_LEVEL, &|| replace_disk(2));
    step("node 3 is upgraded", OLD_LEVEL, &|| restart_with(&cluster, 3, None));
    step("node 1 gets its data from this release", OLD_LEVEL, &|| replace_disk(1));
    step("node 1 is upgraded, as the last", LEVEL, &|| restart_with(&cluster, 1, None));
    step("the other group is upgraded", LEVEL, &|| restart_with(&other, 1, None));
    traffic.finish();

    cluster.run(1, "user delete user-0 --force");
    wait_for_access(&groups, &users[0], false);
    cluster.run(1, "doctor --wait 60s");
    for node in cluster.nodes() {
        let log = cluster.log(node);
        assert!(!log.contains("panicked") && !log.contains("must not vote again"), "node {node}");
    }
}

#[test]
fn a_backup_of_the_last_release_is_restored_and_becomes_a_generation() {
    let cluster = of_the_last_release().start();
    cluster.create_topic("orders", 1);
    cluster.raw().ask(Raw::send_request("orders", 0, "before"));
    cluster.raw().ask(Raw::offset_request("billing", "orders", 0, 1));
    assert_eq!(cluster.raw().committed("billing", "orders", 0), Some(1));
    cluster.run(1, "backup daily/latest");
    for node in cluster.nodes() {
        cluster.wipe(node);
        cluster.configure(node, |launch| launch.binary = None);
    }
    cluster.run(1, &format!("restore daily/latest --data-dir node-1 --node-id 1 --peers {}", cluster.launch(1).peers));
    cluster.restart(&cluster.nodes());
    cluster.wait_ready();
    cluster.raw().ask(Raw::send_request("orders", 0, "after"));
    let bodies = Vec::from_iter(cluster.assert_replicas_agree("orders").0.into_values().map(|record| record.body));
    assert_eq!(bodies, ["before", "after"]);
    assert_eq!(cluster.raw().committed("billing", "orders", 0), Some(1));

    cluster.run(1, "backup daily --keep 1");
    let held = std::fs::read_dir(cluster.data_dir(1).with_file_name("daily")).unwrap();
    assert_eq!(held.flatten().filter(|entry| entry.path().join("backup").exists()).count(), 2);
}

#[test]
fn a_group_forms_from_both_releases() {
    for new in [1, 2] {
        let mixed = of_the_last_release().configure(move |node, launch| _ = launch.binary.take_if(|_| node == new));
        let cluster = mixed.start();
        cluster.create_topic("orders", 1);
        cluster.raw().ask(Raw::send_request("orders", 0, "hello"));
        assert_eq!(cluster.assert_replicas_agree("orders").0.len(), 1);
    }
}

#[test]
fn users_that_the_last_release_has_written_stay_apart_until_their_group_is_adopted() {
    let single = || of_the_last_release().with_administrator().nodes(1);
    let cluster = single().start();
    let other = single().beside(&cluster).group("broker-b").start();
    let shop = cluster.create_user("shop", &["publish topic:logins"]);
    let tester = other.create_user("tester", &["publish topic:logins", "observe *", "subscribe topic:logins"]);
    other.configure(1, |launch| launch.set("control", cluster.control_addresses()));
    for group in [&cluster, &other] {
        group.create_topic("logins", 1);
        restart_with(group, 1, None);
    }
    wait::until("the finding", || cluster.try_run(1, "doctor").is_err_and(|said| said.contains("foreign-users")));
    wait_for_access(&[&cluster], &shop, true);
    wait_for_access(&[&cluster], &tester, false);

    wait::for_ok("the adoption", || cluster.try_run(1, "cluster adopt --group broker-b --force"));
    wait_for_access(&[&cluster, &other], &shop, true);
    wait_for_access(&[&cluster, &other], &tester, false);
}
