//! `backup`, `restore`, `inspect` and `recover`.

use std::fs;
use std::process::Command;

use ferrymq_tests::{Cluster, NodeId, PEER_PORT, wait};
use serde_json::Value;

use crate::holdings::{Holdings, keeping_little};

const SECRET: &str = "0123456789abcdef0123456789abcdef";

fn inspect(cluster: &Cluster, dir: &str) -> Value {
    serde_json::from_str(&cluster.run(1, &format!("inspect {dir} --json"))).unwrap()
}

fn flags(cluster: &Cluster, node: NodeId) -> String {
    format!("--data-dir node-{node} --node-id {node} --peers {}", cluster.launch(node).peers)
}

#[test]
fn a_backup_of_a_live_group_brings_it_back_on_empty_disks() {
    let cluster = keeping_little().start();
    let (holdings, raw) = (Holdings::new(&cluster, 100), cluster.raw());
    holdings.under_load(&raw, || cluster.run(1, "backup busy"));
    cluster.run(1, "backup last");
    cluster.assert_refuses(1, "backup last", "holds a backup already");
    cluster.assert_refuses(1, "inspect node-1", "in use");
    let (busy, last) = (inspect(&cluster, "busy"), inspect(&cluster, "last"));
    let sent =
        |found: &Value| found["index"]["retained"].as_u64().unwrap() + found["index"]["expired"].as_u64().unwrap();
    assert!(sent(&busy) >= 100 && sent(&last) == raw.max_offset("orders", 0), "{busy} {last}");
    assert_eq!([&busy["index"]["timers"], &busy["index"]["open_transactions"]], [1, 1]);

    cluster.nodes().into_iter().for_each(|node| cluster.wipe(node));
    let spoiled = fs::read_dir(cluster.data_dir(1).with_file_name("busy/log")).unwrap().map(|it| it.unwrap().path());
    let spoiled = spoiled
        .filter(|path| path.extension().is_some_and(|it| it == "log"))
        .max_by_key(|it| fs::metadata(it).unwrap().len());
    fs::File::options().write(true).open(spoiled.unwrap()).unwrap().set_len(20_000).unwrap();
    cluster.assert_refuses(1, &format!("restore busy {}", flags(&cluster, 2)), "busy/log");
    cluster.run(1, &format!("restore last {}", flags(&cluster, 2)));
    cluster.assert_refuses(1, &format!("restore last {}", flags(&cluster, 2)), "not empty");
    cluster.restart(&cluster.nodes());
    cluster.wait_ready();
    holdings.add(&raw, 10);
    cluster.kill(&[2]);
    holdings.assert_complete_on(&cluster, 1);
}

#[test]
fn one_survivor_is_made_a_group_after_a_statement_of_what_may_be_lost() {
    let cluster = keeping_little().start();
    let holdings = Holdings::new(&cluster, 100);
    holdings.assert_served_by(&cluster, 3);
    cluster.assert_refuses(3, "recover --data-dir node-3 --force", "in use");
    cluster.kill(&[3]);
    cluster.wait_ready();
    cluster.assert_refuses(3, "recover --data-dir node-3 --force", "the group is running");
    cluster.kill(&[2]);
    cluster.wipe(1);

    let before = inspect(&cluster, "node-3");
    assert_eq!((&before["node_id"], before["members"].as_array().unwrap().len()), (&3.into(), 3));
    let statement = cluster.try_run(3, "recover --data-dir node-3").unwrap_err();
    let loss = format!("acknowledged from entry {} on", before["log"]["next_index"]);
    assert!(statement.contains(&loss) && statement.contains("nothing was changed"), "{statement}");
    assert_eq!(inspect(&cluster, "node-3"), before);

    cluster.run(3, "recover --data-dir node-3 --force");
    cluster.restart(&[3]);
    holdings.add(&cluster.raw_to(3), 10);
    // A member that was not gone after all keeps its data, and stays out.
    cluster.restart(&[1, 2]);
    wait::until("the old member to refuse", || cluster.pid(2).is_none());
    assert!(cluster.log(2).contains("has been recovered without the data in node-2"));
    cluster.kill(&[1, 3]);
    cluster.restart(&[2]);
    wait::until("it to remember", || cluster.pid(2).is_none());
    fs::remove_dir_all(cluster.data_dir(2)).unwrap();
    cluster.restart(&[1, 2, 3]);
    cluster.wait_ready();
    cluster.kill(&[3]);
    holdings.assert_complete_on(&cluster, 2);
}

#[test]
fn no_survivor_is_recovered_beside_a_member_that_may_be_running_or_that_holds_more() {
    let cluster = keeping_little().set("peer.secret", SECRET).start();
    cluster.kill(&[3]);
    cluster.wait_ready();
    let holdings = Holdings::new(&cluster, 10);
    holdings.assert_served_by(&cluster, 2);
    let recover = "recover --data-dir node-3 --force";
    cluster.assert_refuses(3, recover, "the group may be running");
    cluster.kill(&[1]);
    cluster.wait_for_trouble(2, "out of touch");
    cluster.assert_refuses(3, &format!("{recover} --set peer.secret={SECRET}"), "recover it instead");
    cluster.run(3, &format!("{recover} --assume-stopped"));
}

#[test]
fn a_node_on_a_snapshot_of_its_volume_says_so_and_rejoins_as_another() {
    let cluster = keeping_little().start();
    let (holdings, dir) = (Holdings::new(&cluster, 10), cluster.data_dir(3));
    cluster.pause(&[3]);
    assert!(Command::new("cp").arg("-a").args([&dir, &dir.with_extension("copy")]).status().unwrap().success());
    cluster.resume(&[3]);
    cluster.wait_ready();
    holdings.add(&cluster.raw_to(3), 10);
    // This has node 1 greet the others. After the stop, no leader is left that has node 3's acknowledgements.
    cluster.try_run(1, "doctor").ok();
    cluster.stop(&cluster.nodes());
    let before = inspect(&cluster, "node-3");

    fs::remove_dir_all(&dir).unwrap();
    fs::rename(dir.with_extension("copy"), &dir).unwrap();
    cluster.restart(&[1, 3]);
    cluster.wait_for_trouble(3, "waiting for a leader to let this node in");
    let log = cluster.log(3);
    assert!(log.contains("node-3 is an older copy of this node's data") && !log.contains("panicked"));
    cluster.restart(&[2]);
    cluster.wait_ready();
    holdings.assert_complete_on(&cluster, 3);
    cluster.stop(&[3]);
    assert_ne!(inspect(&cluster, "node-3")["replica"], before["replica"]);
}

#[test]
fn the_copy_in_another_site_takes_over() {
    let cluster = keeping_little().nodes(1).without_group_address().start();
    let copy = cluster.add_node(|_| {});
    cluster.run(1, &format!("cluster add 2={}:{PEER_PORT} --non-voter", cluster.ip(copy)));
    let holdings = Holdings::new(&cluster, 100);
    holdings.assert_served_by(&cluster, copy);
    cluster.kill(&[1, copy]);
    cluster.run(copy, "recover --data-dir node-2 --force");
    cluster.restart(&[copy]);
    holdings.assert_complete_on(&cluster, copy);
}

#[test]
fn restoring_on_two_nodes_makes_no_two_ready_groups() {
    let cluster = keeping_little().nodes(2).without_group_address().start();
    let copy = cluster.add_node(|_| {});
    cluster.run(1, &format!("cluster add 3={}:{PEER_PORT} --non-voter", cluster.ip(copy)));
    let holdings = Holdings::new(&cluster, 10);
    cluster.run(1, "backup last");
    for node in cluster.nodes() {
        cluster.wipe(node);
        cluster.configure(node, |launch| launch.peers = cluster.launch(copy).peers);
    }
    for node in [1, 2] {
        cluster.run(1, &format!("restore last {}", flags(&cluster, node)));
    }
    cluster.restart(&[1, 2]);
    for node in [1, 2] {
        // Each leads its own group, and first changes the membership by itself.
        let changes = || cluster.log(node).rsplit("the log is open").next().unwrap().contains("its present settings");
        wait::until("the node to record its settings", changes);
        cluster.wait_for_trouble(node, "another group of this name");
    }
    cluster.wipe(2);
    cluster.restart(&[2, 3]);
    cluster.wait_ready();
    assert_eq!(cluster.members(1)[2]["role"], "non-voter");
    holdings.assert_complete_on(&cluster, 2);
}

#[test]
fn a_survivors_term_is_that_of_its_log_however_it_has_voted() {
    let cluster = keeping_little().start();
    cluster.make_leader(1);
    let holdings = Holdings::new(&cluster, 10);
    holdings.assert_served_by(&cluster, 3);
    cluster.kill(&[3]);
    let before = inspect(&cluster, "node-3");
    cluster.make_leader(2);
    cluster.stop(&[1, 2]);
    fs::copy(cluster.data_dir(2).join("vote"), cluster.data_dir(3).join("vote")).unwrap();
    assert_eq!(inspect(&cluster, "node-3")["term"], before["term"]);
    assert!(inspect(&cluster, "node-2")["term"].as_u64() > before["term"].as_u64());
}
