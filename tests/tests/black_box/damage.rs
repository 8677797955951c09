//! Files that are deleted, cut short or changed.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use ferrymq_tests::frames::bodies;
use ferrymq_tests::{Cluster, NodeId, Raw, wait};
use ferrymq_wire::response;

use crate::holdings::{Holdings, MARKER, keeping_little};

/// Each kind of file: its folder, a part of its name, and its place among those from the last one back.
const KINDS: [(&str, &str, usize); 11] = [
    ("log", ".log", 0),
    ("log", ".log", 3),
    ("log", ".idx", 2),
    ("log", "floor", 0),
    ("", "vote", 0),
    ("", "identity", 0),
    ("", "snapshot", 0),
    ("checkpoints", "MANIFEST", 0),
    ("index", "CURRENT", 0),
    ("index", "MANIFEST", 0),
    ("index", ".sst", 0),
];

fn files(dir: &Path, part: &str) -> Vec<PathBuf> {
    let list = |dir: &Path| Vec::from_iter(fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()));
    let paths =
        list(dir).into_iter().flat_map(|path| if dir.ends_with("checkpoints") { list(&path) } else { vec![path] });
    let is_kind = |name: &str| name.contains(part) && !name.ends_with(".new");
    let mut paths = Vec::from_iter(paths.filter(|path| is_kind(path.file_name().unwrap().to_str().unwrap())));
    paths.sort_by(|a, b| b.cmp(a));
    paths
}

fn find(contents: &[u8], text: &str) -> Option<usize> {
    contents.windows(text.len()).position(|window| window == text.as_bytes())
}

fn flip_at(path: &Path, choose: impl FnOnce(&[u8]) -> Option<usize>) -> bool {
    let contents = fs::read(path).unwrap();
    let file = File::options().write(true).open(path).unwrap();
    choose(&contents).map(|at| file.write_all_at(&[contents[at] ^ 4], at as u64).unwrap()).is_some()
}

/// In a body if there is one, since much of a segment is zeros.
fn flip(path: &Path) {
    flip_at(path, |contents| find(contents, MARKER).or(Some(contents.len().min(120) / 2)));
}

fn rot(cluster: &Cluster, node: NodeId, message: u64) {
    let (segments, body) = (files(&cluster.data_dir(node).join("log"), ".log"), Holdings::body(message));
    assert!(segments.iter().any(|path| flip_at(path, |contents| find(contents, &body[..32]))));
}

fn each_kind_of_file_is_repaired(damage: fn(&Path)) {
    let cluster = keeping_little().start();
    let holdings = Holdings::new(&cluster, 100);
    for (folder, part, place) in KINDS {
        let path = wait::for_some(&format!("a file like {part}"), || {
            holdings.add(&cluster.raw_to(3), 3);
            cluster.pause(&[3]);
            let path = files(&cluster.data_dir(3).join(folder), part).into_iter().nth(place);
            path.or_else(|| (cluster.resume(&[3]), None).1)
        });
        cluster.kill(&[3]);
        println!("damaging {}", path.display());
        damage(&path);
        cluster.restart(&[3]);
        cluster.wait_ready();
        cluster.make_leader(3);
        holdings.assert_served_by(&cluster, 3);
    }
    holdings.assert_complete_on(&cluster, 3);
}

#[test]
fn a_deleted_file_is_repaired() {
    each_kind_of_file_is_repaired(|path| fs::remove_file(path).unwrap());
}

#[test]
fn a_truncated_file_is_repaired() {
    each_kind_of_file_is_repaired(|path| {
        let file = File::options().write(true).open(path).unwrap();
        file.set_len(file.metadata().unwrap().len() / 3).unwrap();
    });
}

#[test]
fn a_flipped_bit_is_repaired() {
    each_kind_of_file_is_repaired(flip);
}

#[test]
fn a_read_gets_a_peers_copy_and_never_the_damage() {
    let cluster = Cluster::serve().trimming_often().set("scrub.rate", "1KiB").start();
    let holdings = Holdings::new(&cluster, 40);
    cluster.stop(&cluster.nodes());
    rot(&cluster, 1, 5);
    // Only node 3 has this one whole, and it is down.
    [1, 2].into_iter().for_each(|node| rot(&cluster, node, 20));
    cluster.restart(&[1, 2]);
    cluster.wait_ready();

    let raw = cluster.raw_to(1);
    assert_eq!(bodies(raw.pull("orders", 0, 5))[0], Holdings::body(5));
    assert_eq!(bodies(raw.pull("orders", 0, 21))[0], Holdings::body(21));
    let refusal = raw.try_call(Raw::pull_request("orders", 0, 20));
    assert!(!refusal.as_ref().is_ok_and(|it| it.code == response::SUCCESS || !it.body.is_empty()), "{refusal:?}");
    wait::for_value("the damaged entries", Some(1), || cluster.metric(1, "damaged_entries"));
    assert_eq!(cluster.members(2)[0]["damaged_entries"], 1);

    cluster.restart(&[3]);
    wait::for_value("the damaged entries", Some(0), || cluster.metric(1, "damaged_entries"));
    assert_eq!(cluster.metric(1, "repairs_total"), Some(2));
    holdings.assert_served_by(&cluster, 1);
}

#[test]
fn the_scrub_repairs_what_nobody_reads() {
    let cluster = Cluster::serve().trimming_often().with_own_clocks().set("scrub.interval", "200ms").start();
    let (holdings, dir) = (Holdings::new(&cluster, 40), cluster.data_dir(3));
    holdings.assert_served_by(&cluster, 3);
    rot(&cluster, 3, 5);
    flip(&dir.join("identity"));
    wait::until("both repairs", || cluster.metric(3, "repairs_total") >= Some(2));

    let tables = || files(&dir.join("index"), ".sst");
    wait::until("the damage to the index to be found", || {
        // Again and again, since a compaction may replace a table first.
        let spoil = |path: &PathBuf| File::options().write(true).open(path)?.write_all_at(b"rot", 8);
        let is_found = cluster.log(3).contains("is rebuilt");
        is_found || (tables().iter().map(spoil).count(), false).1
    });
    wait::until("the new index", || cluster.log(3).rsplit_once("is rebuilt").unwrap().1.contains("the log is open"));
    holdings.assert_complete_on(&cluster, 3);
    cluster.stop(&[3]);
    assert!(cluster.run(3, "inspect node-3").contains("damage      none"));
}

#[test]
fn a_node_without_peers_names_the_file_and_changes_nothing() {
    let cluster = Cluster::serve().trimming_often().with_own_clocks().nodes(1).start();
    let (holdings, vote) = (Holdings::new(&cluster, 40), cluster.data_dir(1).join("vote"));
    cluster.stop(&[1]);
    flip(&vote);
    let damaged = fs::read(&vote).unwrap();
    cluster.restart(&[1]);
    wait::until("it to give up", || cluster.pid(1).is_none());
    let log = cluster.log(1);
    let error = log.lines().find(|line| line.starts_with("error: ")).unwrap();
    assert!(error.contains("node-1/vote") && error.contains("ferrymq recover"), "{error}");
    assert_eq!(fs::read(&vote).unwrap(), damaged);
    cluster.assert_refuses(1, "inspect node-1", "node-1/vote");

    cluster.run(1, "recover --data-dir node-1 --force");
    cluster.restart(&[1]);
    holdings.assert_complete_on(&cluster, 1);
}
