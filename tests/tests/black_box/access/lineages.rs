//! A group that has users of its own is attached to a cluster.

use ferrymq_tests::{Caller, Cluster, wait};
use ferrymq_wire::{request, response};

use super::{broker_port, frame, guarded, may_publish, name_port};

/// With a user `tester`, and more edits than the cluster has had.
fn tried_out(beside: &Cluster) -> (Cluster, Caller) {
    let group = guarded().beside(beside).group("broker-b").start();
    group.create_topic("orders", 1);
    let tester = group.create_user("tester", &["publish topic:*", "subscribe topic:*", "observe *", "all group:*"]);
    (group, tester)
}

fn attach(group: &Cluster, control: &Cluster) {
    // After a crash, it may hear of the cluster's users before it has replayed its own.
    group.kill(&[1]);
    group.configure(1, |launch| launch.set("control", control.control_addresses()));
    group.restart(&[1]);
    group.wait_ready();
}

fn wait_for_finding(cluster: &Cluster, foreign: &str) {
    wait::for_ok("the finding", || match cluster.try_run(1, "doctor") {
        Err(said) if said.contains("foreign-users") && said.contains(&format!("adopt --group {foreign}")) => Ok(()),
        other => Err(other),
    });
}

fn let_in(cluster: &Cluster, callers: [&Caller; 2]) -> [bool; 2] {
    callers.map(|caller| may_publish(&broker_port(cluster, caller), "orders"))
}

#[test]
fn a_group_keeps_its_users_to_itself_until_it_is_adopted() {
    let a = guarded().start();
    a.create_topic("orders", 1);
    let shop = a.create_user("shop", &["publish topic:orders topic:refunds"]);
    let (b, tester) = tried_out(&a);
    attach(&b, &a);
    wait_for_finding(&a, "broker-b");
    wait_for_finding(&b, "broker-a");

    // No change crosses in either direction, and neither does a request of the admin API.
    b.run(1, "user grant tester all topic:more");
    a.assert_refuses(1, "user revoke shop publish topic:refunds", "group broker-b has users and settings of its own");
    a.assert_refuses(1, "cluster home --group broker-b --force", "of its own");
    let read = b.try_run_as(&tester, 1, "topic describe orders --group broker-a");
    assert!(read.as_ref().is_err_and(|said| said.contains("users of its own")), "{read:?}");
    assert_eq!([&a, &b].map(|group| let_in(group, [&shop, &tester])), [[true, false], [false, true]]);

    a.assert_refuses(1, "cluster adopt --group broker-b", "--force");
    wait::for_ok("the adoption", || a.try_run(1, "cluster adopt --group broker-b --force"));
    assert_eq!([&a, &b].map(|group| let_in(group, [&shop, &tester])), [[true, false]; 2]);
    wait::for_ok("a healthy cluster", || b.try_run(1, "doctor"));

    // It is in the group's log.
    [&a, &b].iter().for_each(|group| group.kill(&[1]));
    b.restart(&[1]);
    b.wait_ready();
    assert_eq!(let_in(&b, [&shop, &tester]), [true, false]);
}

#[test]
fn a_cluster_with_only_its_admin_key_takes_no_users_either() {
    let a = guarded().start();
    a.create_topic("orders", 1);
    wait::until("a document", || a.run(1, "cluster status --json").contains(r#""home": "broker-a""#));
    let (b, tester) = tried_out(&a);
    attach(&b, &a);
    wait_for_finding(&a, "broker-b");
    assert_eq!([&a, &b].map(|group| may_publish(&broker_port(group, &tester), "orders")), [false, true]);
}

#[test]
fn a_name_node_that_restarts_goes_by_the_clusters_users_again() {
    let names = guarded().start_name_nodes();
    let a = guarded().beside(&names).set("control", names.control_addresses()).start();
    a.create_topic("orders", 1);
    let shop = a.create_user("shop", &["publish topic:orders"]);
    let route = |caller| name_port(&names, caller).call(frame(request::GET_ROUTEINFO_BY_TOPIC, "topic=orders")).code;
    wait::for_value("the shop's route", response::SUCCESS, || route(&shop));
    let (b, tester) = tried_out(&names);
    attach(&b, &names);
    wait_for_finding(&b, "broker-a");

    // The attached group is the first to connect.
    a.pause(&[1]);
    names.kill(&[1]);
    names.restart(&[1]);
    name_port(&names, names.operator()).wait_for_route("orders", "broker-b");
    a.resume(&[1]);
    wait_for_finding(&names, "broker-b");
    assert_eq!([&shop, &tester].map(route), [response::SUCCESS, response::NO_PERMISSION]);

    wait::for_ok("the adoption", || names.try_run(1, "cluster adopt --group broker-b --force"));
    assert_eq!(let_in(&b, [&shop, &tester]), [true, false]);
}
