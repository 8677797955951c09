//! The index as files: looking at it from outside, and finding damage in it.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use ferrymq_model::Timestamp;
use ferrymq_state::{Error, Machine, State};

use crate::replica::{Command, Replica};

/// Writes an index of many blocks to the new directory `dir`.
fn write_index(dir: &Path) {
    let mut replica = Replica::new();
    replica.apply(Timestamp(0), &[Command::put_topic("orders", 2), Command::send("orders", &["expired"])]);
    replica.apply(Timestamp(0), &[Command::trim(2), Command::send("orders", &Vec::from_iter(0..5000))]);
    replica.flush();
    replica.machine().state().checkpoint(dir).unwrap();
}

fn contents(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(dir).unwrap().map(|file| file.unwrap().path());
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

fn table_file(dir: &Path) -> (PathBuf, Vec<u8>) {
    contents(dir).into_iter().find(|(path, _)| path.extension().is_some_and(|it| it == "sst")).unwrap()
}

/// Verifies the whole index, and returns how many steps that took.
fn verify(dir: &Path) -> Result<usize, Error> {
    let (machine, mut next, mut steps) = (Machine::open(dir)?, Some(Vec::new()), 0);
    while let Some(start) = next {
        (next, steps) = (machine.state().verify(&start, 16 << 10)?, steps + 1);
    }
    Ok(steps)
}

#[test]
fn an_inspection_writes_nothing() {
    let root = tempfile::tempdir().unwrap();
    let dir = root.path().join("index");
    assert!(matches!(State::open_read_only(&dir), Err(Error::Absent(_))) && !dir.exists());
    write_index(&dir);
    let before = contents(&dir);
    let summary = State::open_read_only(&dir).unwrap().summary().unwrap();
    assert_eq!((summary.mark.as_deref(), summary.floor), (Some(&b"2"[..]), 2));
    assert_eq!((summary.topics, summary.queues, summary.retained, summary.expired), (1, 2, 5000, 1));
    assert!(contents(&dir) == before);
}

#[test]
fn a_flipped_bit_and_a_missing_file_are_damage() {
    let root = tempfile::tempdir().unwrap();
    let dir = root.path().join("index");
    write_index(&dir);
    assert!(verify(&dir).unwrap() > 5);

    let (path, mut bytes) = table_file(&dir);
    let middle = bytes.len() / 2;
    bytes[middle] ^= 1;
    fs::write(&path, bytes).unwrap();
    let is_damage = |error: Error| error.is_damage() && !error.is_disk_full();
    assert!(verify(&dir).is_err_and(is_damage));
    fs::remove_file(path).unwrap();
    assert!(verify(&dir).is_err_and(is_damage));
}
