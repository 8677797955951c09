//! `skip-entry`, after a command that no replica can apply has got into the log.

use std::sync::{Arc, mpsc};

use ferrymq_commitlog::{CommitLog, Options, OsFs, Record};
use ferrymq_proto::raft::entry_meta::{Batch, Kind};
use ferrymq_proto::raft::{EntryMeta, LogId, Origin};
use ferrymq_proto::state as pb;
use ferrymq_tests::frames::bodies;
use ferrymq_tests::{Cluster, Raw, wait};
use prost::Message;
use serde_json::Value;

/// Ends the logs of the stopped nodes alike, with a command that deletes `orders` and one that is garbled. Returns
/// the index of their entry.
fn append_bad_entry(cluster: &Cluster) -> u64 {
    let options = Options { segment_len: 8 << 20, cache_len: 0 };
    let open = |node| CommitLog::open(Arc::new(OsFs), &cluster.data_dir(node).join("log"), options).unwrap();
    let logs = Vec::from_iter(cluster.nodes().into_iter().map(open));
    let longest = logs.iter().max_by_key(|log| log.range().end).unwrap();
    let (index, read) = (longest.range().end, |index| longest.read(index).unwrap().unwrap());
    let id = LogId { index, ..EntryMeta::decode(read(index - 1).meta).unwrap().id.unwrap() };
    let batch = Batch { origin: Some(Origin { replica: 7, boot: 1, sequence: 0 }), ..Default::default() };
    let meta = EntryMeta { id: Some(id), kind: Some(Kind::Batch(batch)) }.encode_to_vec();
    let delete = pb::command::Kind::DeleteTopic(pb::DeleteTopic { name: "orders".to_owned() });
    let commands = [pb::Command { kind: Some(delete), level: 0 }.encode_length_delimited_to_vec(), vec![0xff; 3]];
    let data = commands.map(|command| [&(command.len() as u32).to_le_bytes()[..], &command].concat()).concat();
    let entry = Record { meta: meta.into(), data: data.into() };
    for log in &logs {
        let (done, result) = mpsc::channel();
        let records = (log.range().end..index).map(read).chain([entry.clone()]).collect();
        log.append(records, move |outcome| done.send(outcome).unwrap());
        result.recv().unwrap().unwrap();
    }
    index
}

#[test]
fn one_command_gets_every_replica_and_every_backup_past_the_entry() {
    let cluster = Cluster::serve().start();
    cluster.create_topic("orders", 1);
    cluster.raw().ask(Raw::send_request("orders", 0, "before"));
    cluster.assert_replicas_agree("orders");
    cluster.kill(&cluster.nodes());
    let index = append_bad_entry(&cluster);

    // Node 3 never meets the entry before it is skipped.
    let has_failed = |node| cluster.log(node).contains(&format!("entry {index} cannot be applied"));
    wait::until("nodes 1 and 2 to name the entry", || {
        cluster.restart(&Vec::from_iter([1, 2].into_iter().filter(|&node| cluster.pid(node).is_none())));
        has_failed(1) && has_failed(2)
    });
    cluster.kill(&Vec::from_iter([1, 2].into_iter().filter(|&node| cluster.pid(node).is_some())));
    assert!(cluster.log(1).contains("ferrymq skip-entry --data-dir node-1"));
    cluster.assert_refuses(1, "skip-entry --data-dir node-3", "records no entry on which apply has failed");

    let printed = cluster.run(1, "skip-entry --data-dir node-1 --dry-run");
    for part in [&format!("{index}, of term"), "1. DeleteTopic", "orders", "2. 3 bytes that are no command", "ffffff"] {
        assert!(printed.contains(part), "{printed}");
    }
    cluster.assert_refuses(1, "skip-entry --data-dir node-1", "nothing was changed");
    cluster.run(1, "skip-entry --data-dir node-1 --force");
    cluster.restart(&[1]);
    cluster.wait_for_trouble(1, &format!("waiting to skip entry {index}"));
    cluster.restart(&[2]);
    cluster.wait_ready();
    cluster.raw().ask(Raw::send_request("orders", 0, "after"));
    cluster.restart(&[3]);
    let skipped = cluster.assert_replicas_agree("orders").0;
    assert_eq!(bodies(skipped.values().cloned().collect()), ["before", "after"]);

    let backup: Value = serde_json::from_str(&cluster.run(1, "backup last --json")).unwrap();
    assert_eq!(backup["skips"], serde_json::json!([index]));
    cluster.nodes().into_iter().for_each(|node| cluster.wipe(node));
    cluster.run(1, &format!("restore last --data-dir node-2 --node-id 2 --peers {}", cluster.launch(2).peers));
    cluster.restart(&cluster.nodes());
    assert!(cluster.assert_replicas_agree("orders").0 == skipped);
}
