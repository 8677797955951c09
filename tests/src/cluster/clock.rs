//! A wall clock for each node, through libfaketime. Monotonic clocks, and those of the clients, stay true.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::NodeId;
use crate::programs;

/// Sets up the node's clock, and returns the library to preload.
pub(super) fn install(command: &mut Command, folder: &Path, node: NodeId) -> PathBuf {
    let file = offset_file(folder, node);
    if !file.exists() {
        set(folder, node, 0);
    }
    command.env("FAKETIME_TIMESTAMP_FILE", file).env("FAKETIME_NO_CACHE", "1");
    // The name depends on the library's version.
    command.env("DONT_FAKE_MONOTONIC", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    programs::library("libfaketime.so")
}

fn offset_file(folder: &Path, node: NodeId) -> PathBuf {
    folder.join(format!("node-{node}.clock"))
}

pub(super) fn set(folder: &Path, node: NodeId, seconds: i64) {
    crate::process::replace_file(&offset_file(folder, node), &format!("{seconds:+}\n"));
}
