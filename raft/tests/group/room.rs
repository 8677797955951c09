//! No follower, transfer or backlog makes a log's files outgrow what retention keeps.

use std::sync::atomic::{AtomicBool, Ordering};

use ferrymq_commitlog::FileSystem;
use ferrymq_proto::raft as pb;
use ferrymq_proto::raft::peer_client::PeerClient;
use prost::Message;
use tonic::metadata::BinaryMetadataValue;

use crate::harness::{Group, LinkState, Node};

/// A segment holds seven of the commands that `fill` writes.
const PER_SEGMENT: u64 = 7;

fn segments(node: &Node) -> u64 {
    let files = node.drive.list(&node.dir().join("log")).unwrap_or_default();
    files.iter().filter(|name| name.ends_with(".log")).count() as u64
}

/// Writes 200 commands and keeps the last 20, which touch four segments. One more may be kept for a reader.
fn assert_trims(group: &Group, id: u32, mut meanwhile: impl FnMut()) {
    for round in 1..=10 {
        group[1].fill(20 * round..20 * round + 20);
        group[1].trim_before(20 * round);
        group.wait_until("the files follow the floor", || {
            meanwhile();
            segments(&group[id]) <= 5
        });
    }
}

#[test]
fn a_follower_with_a_slow_link_does_not_hold_the_leaders_files() {
    let mut group = Group::formed(|_| {});
    group.link(1, 3).set(LinkState::Slow);
    let mut third = group.take(3);
    assert_trims(&group, 1, || {});
    assert!(third.commands().len() < 100, "the link has kept up");
    group.heal();
    third.until(|node| node.is_running() && node.holds(200..220)).unwrap();
}

#[test]
fn a_follower_whose_disk_hangs_does_not_hold_the_leaders_files() {
    let mut group = Group::formed(|_| {});
    let mut third = group.take(3);
    third.drive.hang_syncs();
    assert_trims(&group, 1, || {});
    third.drive.resume_syncs();
    third.until(|node| node.is_running() && node.holds(200..220)).unwrap();
}

#[test]
fn a_reader_that_lingers_keeps_its_checkpoint_but_not_the_log() {
    let group = Group::formed(|_| {});
    group[1].fill(0..20);
    let (source, address) = (&group[2], group.link(3, 2).address().to_string());
    let (incarnation, recipient) = (source.disk().incarnation().unwrap(), source.disk().replica_id().0);
    let envelope = BinaryMetadataValue::from_bytes(
        &pb::Envelope { version: 1, incarnation, recipient, sender: 0 }.encode_to_vec(),
    );
    let channel = source.block_on(async { ferrymq_raft::peer_endpoint(&address).unwrap().connect().await }).unwrap();
    let mut reader = PeerClient::with_interceptor(channel, move |mut request: tonic::Request<()>| {
        request.metadata_mut().insert_bin("ferrymq-envelope-bin", envelope.clone());
        Ok(request)
    });
    let opened = source.block_on(reader.open_snapshot(pb::OpenSnapshotRequest { id: None, current: true, reader: 7 }));
    let pb::Snapshot { id, files, .. } = opened.unwrap().into_inner();

    let chunk = pb::ReadSnapshotRequest { id, file: files[0].name.clone(), offset: 0, len: 1 };
    assert_trims(&group, 2, || _ = source.block_on(reader.read_snapshot(chunk.clone())).unwrap());
    // It would take the start of the log for that of the snapshot.
    let entries = pb::ReadLogRequest { start: 0, end: 10, len_max: 1 << 20, snapshot: Some(id) };
    let refusal = source.block_on(reader.read_log(entries)).unwrap_err();
    assert!(refusal.message().contains("retention has taken the snapshot's entries"), "{refusal}");
    assert!(source.block_on(reader.read_snapshot(chunk)).is_err());
}

#[test]
fn a_replaced_disk_catches_up_under_a_load_above_its_rate_in_the_room_of_its_peers() {
    const KEPT: u64 = 700;
    let (mut group, is_done) = (Group::formed(|_| {}), AtomicBool::new(false));
    group[1].fill(0..KEPT);
    let mut third = group.take(3);
    third.kill();
    third.swap_drive();
    third.options.snapshot_rate = 8 << 10;
    let (mut own_most, mut peer_most) = (0, 0);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for end in (KEPT..30_000).step_by(10).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                group[1].fill(end..end + 10);
                group[1].trim_before(end + 10 - KEPT);
            }
            assert!(is_done.load(Ordering::Relaxed), "it has not caught up under the load");
        });
        third.launch().unwrap();
        let settled = third.until(|node| {
            (own_most, peer_most) = (own_most.max(segments(node)), peer_most.max(segments(&group[1])));
            node.status().in_touch
        });
        is_done.store(true, Ordering::Relaxed);
        settled.unwrap();
    });
    // The backlog comes in requests of up to 2 MiB, which are many of these segments.
    assert!(own_most <= peer_most + 2 * 256 / PER_SEGMENT, "{own_most} segments beside {peer_most}");
    third.barrier().unwrap();
    assert_eq!(third.commands(), group[1].commands());
}
