//! Generations of backups, and a group that forms anew after it has lost every disk.

use std::fs;

use ferrymq_tests::{Cluster, PEER_PORT, Raw, wait};
use serde_json::Value;

/// How many messages `latest` holds, and then each of the backups, in rising order.
fn held(cluster: &Cluster) -> (u64, Vec<u64>) {
    let retained = |name: &str| {
        let found: Value = serde_json::from_str(&cluster.run(1, &format!("inspect daily/{name} --json"))).unwrap();
        found["index"]["retained"].as_u64().unwrap()
    };
    let entries = fs::read_dir(cluster.data_dir(1).with_file_name("daily")).unwrap().flatten();
    let backups = entries.filter(|entry| entry.path().is_dir());
    let mut all = Vec::from_iter(backups.map(|entry| retained(entry.file_name().to_str().unwrap())));
    all.sort_unstable();
    (retained("latest"), all)
}

fn send(cluster: &Cluster) {
    cluster.create_topic("orders", 1);
    cluster.raw().ask(Raw::send_request("orders", 0, "hello"));
}

fn doctor(cluster: &Cluster) -> String {
    let (Ok(said) | Err(said)) = cluster.try_run(1, "doctor");
    assert!(said.contains("Nothing is wrong") || said.contains("Fix: "), "{said}");
    said
}

fn form_anew(cluster: &Cluster) {
    cluster.wipe(1);
    cluster.restart(&[1]);
    cluster.wait_ready();
}

#[test]
fn a_group_that_forms_anew_is_loud_and_replaces_no_backup() {
    let cluster = Cluster::serve().nodes(1).start();
    for _ in 0..3 {
        send(&cluster);
        cluster.run(1, "backup daily --keep 2");
    }
    assert_eq!(held(&cluster), (3, vec![2, 3]));
    let formed = cluster.metric(1, "group_formed_timestamp_seconds");

    form_anew(&cluster);
    let warnings = cluster.log(1).lines().filter(|it| it.contains("WARN") && it.contains("and is empty")).count();
    assert_eq!(warnings, 2);
    assert!(doctor(&cluster).contains("NOTICE: new-group in broker-a"));
    assert!(cluster.metric(1, "group_formed_timestamp_seconds") > formed);
    for topic in ["first", "second", "third"] {
        cluster.create_topic(topic, 1);
        cluster.assert_refuses(1, "backup daily --keep 2", "daily/latest is kept as it is");
    }
    assert_eq!(held(&cluster), (3, vec![0, 0, 2, 3]));

    cluster.wipe(1);
    let flags = format!("--data-dir node-1 --peers {}", cluster.launch(1).peers);
    cluster.assert_refuses(1, &format!("restore daily {flags}"), "such as daily/latest");
    cluster.run(1, &format!("restore daily/latest {flags}"));
    cluster.restart(&[1]);
    cluster.wait_ready();
    assert!(!doctor(&cluster).contains("new-group"));
    send(&cluster);
    cluster.run(1, "backup daily --keep 2");
    assert_eq!(held(&cluster), (4, vec![0, 0, 2, 3, 4]));
}

#[track_caller]
fn wait_for_finding(cluster: &Cluster, words: &str) {
    wait::for_ok("the finding", || match cluster.try_run(1, "doctor") {
        Err(said) if said.contains("CRITICAL: formed-anew in broker-a") && said.contains(words) => Ok(()),
        other => Err(other),
    });
}

#[test]
fn another_group_knows_that_there_was_one_of_that_name() {
    let other = Cluster::serve().nodes(1).group("broker-b").start();
    let cluster = Cluster::serve().nodes(1).beside(&other).set("control", other.control_addresses()).start();
    send(&cluster);
    other.name_port(1).wait_for_route("orders", Cluster::GROUP);
    cluster.run(1, "backup last --group broker-a");
    assert!(!doctor(&other).contains("formed-anew"));

    form_anew(&cluster);
    [&cluster, &other].into_iter().for_each(|asked| wait_for_finding(asked, "has taken the place of"));
    assert!(other.log(1).lines().any(|line| line.contains("ERROR") && line.contains("formed anew")));

    cluster.wipe(1);
    cluster.run(1, &format!("restore last --data-dir node-1 --peers {}", cluster.launch(1).peers));
    cluster.restart(&[1]);
    wait::until("the finding to end", || !doctor(&other).contains("formed-anew"));
}

#[test]
fn a_member_that_was_not_listed_knows_it_too() {
    let cluster = Cluster::serve().nodes(1).without_group_address().start();
    let copy = cluster.add_node(|_| {});
    cluster.run(1, &format!("cluster add 2={}:{PEER_PORT} --non-voter", cluster.ip(copy)));
    cluster.wait_ready();
    cluster.kill(&[copy]);
    form_anew(&cluster);
    cluster.restart(&[copy]);
    wait_for_finding(&cluster, "node 2 still has the data");
}
