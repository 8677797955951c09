//! Volumes that fill up on all nodes at once, and the bound on a data directory.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use ferrymq_tests::frames::{IN_FIVE_HOURS, bodies, send};
use ferrymq_tests::reports::finding;
use ferrymq_tests::{Cluster, ClusterBuilder, Process, Raw, Sandbox, now_ms, programs, wait};
use ferrymq_wire::record::BatchEntry;
use ferrymq_wire::{Frame, response};

use super::KIB;

const MIB: u64 = KIB * KIB;
const MOUNT: &str = r#"for node in 1 2 3; do mkdir $node && mount -t tmpfs -o "size=$1" volume $node; done && touch mounted && exec cat"#;

/// A volume for each node that outlasts its restarts, for as long as the process runs.
fn on_volumes(mebibytes: u64) -> (Process, ClusterBuilder) {
    let sandbox = Arc::new(Sandbox::new());
    let (folder, words) = (sandbox.folder("volumes"), programs::unshare_with("--mount", MOUNT));
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]).arg(format!("{mebibytes}m")).current_dir(&folder);
    let holder = Process::spawn(&mut command, &folder.join("holder.log"));
    wait::until("the volumes", || folder.join("mounted").exists());
    let volumes = PathBuf::from(format!("/proc/{}/cwd", holder.id()));
    let builder = Cluster::serve().within(&sandbox);
    (holder, builder.configure(move |node, launch| launch.data_dir = Some(volumes.join(node.to_string()).join("data"))))
}

/// Sends so many at once, and returns how many were taken.
fn burst(raw: &Raw, topic: &str, body: &str, properties: &str, count: usize) -> usize {
    let calls = Vec::from_iter((0..count).map(|_| raw.start_call(send(topic, body, properties))));
    calls.into_iter().filter_map(|answer| answer().ok()).filter(|answer| answer.code == response::SUCCESS).count()
}

/// Sends until that is refused, and returns how many were taken.
fn fill(raw: &Raw, topic: &str, body: &str, properties: &str, count_max: usize) -> usize {
    let is_taken = |_: &usize| burst(raw, topic, body, properties, 1) == 1;
    (0..count_max).take_while(is_taken).count()
}

fn send_when_there_is_room(raw: &Raw, topic: &str, body: &str) -> Frame {
    wait::for_ok("room", || Some(raw.call(send(topic, body, ""))).filter(|it| it.code == response::SUCCESS).ok_or(()))
}

#[test]
fn room_is_made_from_what_is_consumed_and_only_then_are_sends_refused() {
    let (_volumes, cluster) = on_volumes(32);
    let cluster = cluster.start();
    let (raw, page) = (cluster.raw(), "x".repeat(256 << 10));
    ["orders", "%DLQ%billing", "unread"].into_iter().for_each(|topic| raw.create_topic(topic, 1));
    raw.ask(send("%DLQ%billing", "letter", ""));
    raw.ask(send("unread", "note", ""));
    // Twice the volume, with a consumer that keeps up.
    for number in 1..=256 {
        send_when_there_is_room(&raw, "orders", &page);
        raw.ask(Raw::offset_request("billing", "orders", 0, number));
    }
    assert_eq!(["%DLQ%billing", "unread"].map(|topic| bodies(raw.pull(topic, 0, 0)).concat()), ["letter", "note"]);

    // Now it stops.
    wait::until("the consumed messages to go, and the volumes to fill", || {
        fill(&raw, "orders", &page, "", 64) == 0 && raw.min_offset("orders", 0) == 256
    });
    finding(&cluster, "held-floor", "most of the log is not consumed");
    let end = raw.max_offset("orders", 0);
    assert!(end > 256 + 64, "only {} messages fit", end - 256);
    assert_eq!((raw.min_offset("orders", 0), cluster.metric(1, "expired_unconsumed_total")), (256, Some(0)));
    raw.ask(Raw::offset_request("billing", "orders", 0, end));
    send_when_there_is_room(&raw, "orders", &page);
    assert_eq!(bodies(raw.pull("%DLQ%billing", 0, 0)), ["letter"]);
}

#[test]
fn a_filling_disk_is_no_fault_while_room_can_be_made() {
    let (_volumes, cluster) = on_volumes(32);
    // As on a large volume, the reserve is a small share.
    let cluster = cluster.nodes(1).set("disk.reserve", "1MiB").start();
    let (raw, page) = (cluster.raw(), "x".repeat(64 << 10));
    raw.create_topic("orders", 1);
    assert_eq!(fill(&raw, "orders", &page, "", 372), 372);
    finding(&cluster, "filling-disk", "sends stop");
    raw.ask(Raw::offset_request("billing", "orders", 0, 372));
    let said = wait::for_ok("a healthy group", || cluster.try_run(1, "doctor"));
    assert!(said.contains("NOTICE: filling-disk"), "{said}");
}

#[test]
fn one_nodes_large_reserve_neither_takes_messages_nor_stops_sends() {
    let (_volumes, cluster) = on_volumes(64);
    let cluster = cluster.start();
    let (raw, page) = (cluster.raw_to(1), "x".repeat(256 << 10));
    raw.create_topic("orders", 1);
    assert_eq!(fill(&raw, "orders", &page, "", 96), 96);
    raw.ask(Raw::offset_request("billing", "orders", 0, 96));
    for reserve in ["20MiB", "10GiB"] {
        cluster.stop(&[3]);
        cluster.configure(3, |launch| launch.set("disk.reserve", reserve));
        cluster.restart(&[3]);
        cluster.wait_ready();
        finding(&cluster, "differing-settings", reserve);
        assert_eq!((fill(&raw, "orders", &page, "", 8), raw.min_offset("orders", 0)), (8, 0));
    }
}

#[test]
fn timers_that_fall_due_on_full_volumes_leave_room_for_a_start_and_a_trim() {
    let (_volumes, cluster) = on_volumes(64);
    let cluster = cluster.with_own_clocks().start();
    let (raw, page) = (cluster.raw(), "x".repeat(512 << 10));
    ["orders", "later"].into_iter().for_each(|topic| raw.create_topic(topic, 1));
    let due = format!("TIMER_DELIVER_MS\x01{}\x02", now_ms() + 3_600_000);
    // The backlog in front keeps the room of the fired timers from being freed.
    assert_eq!((fill(&raw, "orders", &page, "", 60), fill(&raw, "later", &page, &due, 32)), (60, 32));
    // One at a time, since a burst can take half of so small a reserve before it is noticed, and no timer would fire.
    wait::until("the volumes to fill", || fill(&raw, "orders", &page, "", 1) == 0);

    cluster.set_clocks(&cluster.nodes(), 2);
    wait::until("the timers to wait", || cluster.log(1).contains("room=\"LOW\""));
    raw.ask(Raw::offset_request("billing", "orders", 0, 0));
    assert!(cluster.nodes().into_iter().all(|node| !cluster.log(node).contains("unready until its disk works")));

    cluster.kill(&cluster.nodes());
    cluster.nodes().into_iter().for_each(|node| cluster.configure(node, |launch| launch.set("retention.age", "1s")));
    cluster.restart(&cluster.nodes());
    cluster.wait_ready();
    let raw = cluster.raw();
    send_when_there_is_room(&raw, "orders", "again");
    wait::for_value("every timer", 32, || raw.max_offset("later", 0));
}

/// What the files take on the disk, without the reserve. A file may go while it is being counted.
fn dir_len(dir: &Path) -> u64 {
    let (mut dirs, mut files) = (vec![dir.to_owned()], BTreeMap::new());
    while let Some(dir) = dirs.pop() {
        for entry in fs::read_dir(dir).into_iter().flatten().flatten().filter(|it| it.file_name() != "reserve") {
            match entry.metadata() {
                Ok(found) if found.is_dir() => dirs.push(entry.path()),
                Ok(found) => drop(files.insert(found.ino(), found.len())),
                Err(_) => {}
            }
        }
    }
    files.values().sum()
}

/// One send of many messages of 64 bytes.
fn small_batch(count: usize) -> Frame {
    let (entry, mut body) =
        (BatchEntry { flag: 0, body: vec![b'x'; 64].into(), properties: "".into() }, Default::default());
    (0..count).for_each(|_| entry.encode(&mut body).unwrap());
    Raw::send_request("orders", 0, body).with("batch", true)
}

#[test]
fn the_size_counts_the_index_of_small_messages_and_of_timers() {
    const SIZE: u64 = 4 * MIB;
    let cluster = Cluster::serve().nodes(1).set("retention.size", SIZE).set("segment_size", "128KiB");
    let cluster = cluster.set("flush_interval", "200ms").start();
    let raw = cluster.raw();
    raw.create_topic("orders", 1);
    let timers = (0..10).map(|_| burst(&raw, "orders", "t", IN_FIVE_HOURS, 500) as u64).sum::<u64>();
    assert!((1000..SIZE / 4 / 256).contains(&timers), "{timers} timers were taken");
    (0..100).for_each(|_| drop(raw.ask(small_batch(1000))));
    assert_eq!(raw.max_offset("orders", 0), 100_000);
    wait::for_ok("the directory to be within the size and four segments", || {
        let (len, index_len) = (dir_len(&cluster.data_dir(1)), dir_len(&cluster.data_dir(1).join("index")));
        // Between compactions the index can be over three quarters of so small a size, and the log keeps a quarter.
        if len < SIZE.max(index_len + SIZE / 4) + 4 * 128 * KIB { Ok(()) } else { Err((len, index_len)) }
    });
    assert_eq!(cluster.metric(1, "timers"), Some(timers));
}
