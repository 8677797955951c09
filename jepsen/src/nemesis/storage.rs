//! Faults of disks.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ferrymq_tests::{Disk, NodeId};
use rand::prelude::*;
use rustix::process::Signal;

use super::{ActiveFault, Target};
use crate::testbed::{Group, within};

const COMMIT_PATIENCE: Duration = Duration::from_secs(5);

/// Harms the data directory of a stopped node, and says how. `None` if there was nothing to harm.
type Harm = fn(&Path, &mut StdRng) -> Option<String>;

pub(super) fn power<'a>(target: &mut Target<'a>, count: usize) -> ActiveFault<'a> {
    let (group, nodes) = (target.group, target.first(count));
    // The signal comes first, since no real process would learn the result of a sync that the cut has interrupted.
    group.excuse(&nodes);
    let running = group.signal(&nodes, Signal::KILL).len();
    let canaries = nodes.iter().filter(|&&node| group.disk(node).cut_power()).count();
    group.wait_for_end(&nodes);
    let losses = nodes.iter().filter(|&&node| group.disk(node).restore_power()).count();
    ActiveFault::new(&nodes.clone(), move || {
        group.start(&nodes);
        [running, canaries, losses] == [nodes.len(); 3]
    })
}

/// The nodes start again at once, so that their repair meets the other faults.
pub(super) fn damage<'a>(target: &mut Target<'a>, harm: Harm) -> ActiveFault<'a> {
    let nodes = target.some_victims();
    target.group.end(&nodes, Signal::KILL);
    let done = harm_all(target, &nodes, harm);
    target.group.start(&nodes);
    let took_effect = !done.is_empty();
    ActiveFault::new(&nodes, move || took_effect).with_detail(done)
}

/// A bare majority commits entries, and all of it but one node loses them. While that one is down, the others are a
/// majority, and must wait for it.
pub(super) fn last_copy<'a>(target: &mut Target<'a>) -> ActiveFault<'a> {
    let (group, victims) = (target.group, target.victims.clone());
    let mut behind = Vec::from_iter(target.leader_first().into_iter().filter(|node| !victims.contains(node)));
    let keeper = behind.remove(0);
    group.end(&behind, Signal::KILL);
    // Whatever is on its way has arrived by then.
    target.pause(0.7..1.0);
    let before = group.applied(keeper);
    target.pause(0.3..1.0);
    let has_committed = before.is_some() && within(COMMIT_PATIENCE, || group.applied(keeper) > before);
    group.end(&[&victims[..], &[keeper]].concat(), Signal::KILL);
    let harm = *[wipe, wipe, truncate_newest].choose(&mut target.rng).unwrap();
    let done = harm_all(target, &victims, harm);
    group.start(&[victims.clone(), behind].concat());
    // Long enough for an election that should not happen.
    target.pause(1.5..2.5);
    let took_effect = has_committed && !done.is_empty();
    let fault = ActiveFault::new(&victims, move || {
        group.start(&[keeper]);
        took_effect
    });
    fault.with_detail(format_args!("{done}; the copy is on node {keeper}"))
}

pub(super) fn fill<'a>(target: &mut Target<'a>) -> ActiveFault<'a> {
    fill_on(target.group, target.first(1))
}

pub(super) fn fill_on(group: &Group, nodes: Vec<NodeId>) -> ActiveFault<'_> {
    let full = nodes.iter().filter(|&&node| group.disk(node).fill()).count();
    ActiveFault::new(&nodes.clone(), move || {
        nodes.iter().for_each(|&node| group.disk(node).free());
        full > 0
    })
}

pub(super) fn break_sync<'a>(target: &mut Target<'a>, state: Disk) -> ActiveFault<'a> {
    let (cluster, nodes) = (&target.group.cluster, target.some_victims());
    for &node in &nodes {
        cluster.take_disk_hit(node);
        cluster.set_disk(node, state);
    }
    // A node takes seconds to tell a disk that hangs from a slow one.
    target.pause(0.0..2.0);
    ActiveFault::new(&nodes.clone(), move || {
        nodes.iter().for_each(|&node| cluster.set_disk(node, Disk::Sound));
        nodes.iter().any(|&node| cluster.take_disk_hit(node))
    })
}

/// Slows the syncs of any number of nodes.
pub(super) fn slow_syncs<'a>(target: &mut Target<'a>) -> ActiveFault<'a> {
    let (cluster, count) = (&target.group.cluster, target.rng.random_range(1..=target.group.nodes().len()));
    let (nodes, millis) = (target.first(count), *[30, 100, 700].choose(&mut target.rng).unwrap());
    nodes.iter().for_each(|&node| _ = cluster.slow_syncs(node, millis));
    // A leader takes seconds to tell a slow disk from a hiccup.
    target.pause(0.0..4.0);
    let fault =
        ActiveFault::new(&nodes.clone(), move || nodes.iter().filter(|&&node| cluster.slow_syncs(node, 0)).count() > 0);
    fault.with_detail(format_args!("{millis} ms"))
}

fn harm_all(target: &mut Target<'_>, nodes: &[NodeId], harm: Harm) -> String {
    let done = nodes.iter().filter_map(|&node| harm(&target.group.cluster.data_dir(node), &mut target.rng));
    Vec::from_iter(done).join(", ")
}

pub(super) fn wipe(dir: &Path, _: &mut StdRng) -> Option<String> {
    fs::remove_dir_all(dir).ok().map(|()| "all is gone".to_owned())
}

pub(super) fn flip_bit(dir: &Path, rng: &mut StdRng) -> Option<String> {
    let (path, bytes) = choose_file(dir, rng)?;
    let (offset, bit) = (rng.random_range(0..bytes.len()), rng.random_range(0..8));
    let file = File::options().write(true).open(&path).ok()?;
    file.write_all_at(&[bytes[offset] ^ 1 << bit], offset as u64).and_then(|()| file.sync_all()).ok()?;
    Some(format!("bit {bit} at {offset} of {}", path.strip_prefix(dir).ok()?.display()))
}

pub(super) fn truncate(dir: &Path, rng: &mut StdRng) -> Option<String> {
    let (path, bytes) = choose_file(dir, rng)?;
    shorten(dir, &path, rng.random_range(0..bytes.len()))
}

fn truncate_newest(dir: &Path, rng: &mut StdRng) -> Option<String> {
    let segments = files(&dir.join("log")).into_iter().filter(|path| path.extension().is_some_and(|it| it == "log"));
    let path = segments.max()?;
    shorten(dir, &path, rng.random_range(0..written(&path)?.len()))
}

fn shorten(dir: &Path, path: &Path, len: usize) -> Option<String> {
    let file = File::options().write(true).open(path).ok()?;
    file.set_len(len as u64).and_then(|()| file.sync_all()).ok()?;
    Some(format!("{} cut at {len}", path.strip_prefix(dir).ok()?.display()))
}

/// Each kind of file is as likely as any other, and half the time it is the newest of its kind.
fn choose_file(dir: &Path, rng: &mut StdRng) -> Option<(PathBuf, Vec<u8>)> {
    let mut kinds = BTreeMap::<String, Vec<_>>::new();
    for path in files(dir) {
        let kind = path.strip_prefix(dir).ok()?.to_string_lossy().replace(|it: char| it.is_ascii_digit(), "");
        // Nothing reads the reserve, or RocksDB's own diary.
        if kind != "reserve" && !kind.contains("LOG") {
            kinds.entry(kind).or_default().extend(written(&path).map(|bytes| (path, bytes)));
        }
    }
    let mut files = kinds.into_values().filter(|files| !files.is_empty()).choose(rng)?;
    if rng.random() { files.pop() } else { files.into_iter().choose(rng) }
}

/// Returns a file's bytes without the zeros that a segment is filled with ahead of time, or `None` if that leaves
/// nothing.
fn written(path: &Path) -> Option<Vec<u8>> {
    let mut bytes = fs::read(path).ok()?;
    bytes.truncate(bytes.iter().rposition(|&byte| byte != 0)? + 1);
    Some(bytes)
}

/// Returns the files in sorted order.
fn files(dir: &Path) -> Vec<PathBuf> {
    let mut paths = Vec::from_iter(fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.path()));
    paths.sort();
    paths.into_iter().flat_map(|path| if path.is_dir() { files(&path) } else { vec![path] }).collect()
}
