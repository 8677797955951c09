//! `backup`, `restore`, `inspect` and `recover`.

use std::fs;

use ferrymq_tests::{Cluster, NodeId, PEER_PORT, wait};
use serde_json::Value;

use crate::holdings::{Holdings, keeping_little};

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
    cluster.kill(&[2, 3]);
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
    fs::remove_dir_all(cluster.data_dir(2)).unwrap();
    cluster.restart(&[2]);
    cluster.wait_ready();
    cluster.kill(&[3]);
    holdings.assert_complete_on(&cluster, 2);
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
