//! A wall clock for each node, through libfaketime. Monotonic clocks, and those of the clients, stay true.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Cluster, NodeId};
use crate::programs;

impl Cluster {
    /// Steps the clocks of `nodes`, running or not, to so many hours from the true time. This also lets a test make
    /// a timer due at a moment of its choice.
    #[track_caller]
    pub fn set_clocks(&self, nodes: &[NodeId], hours: i32) {
        self.set_clocks_in_seconds(nodes, 3600 * i64::from(hours));
    }

    #[track_caller]
    pub fn set_clocks_in_seconds(&self, nodes: &[NodeId], seconds: i64) {
        for &node in nodes {
            let file = offset_file(&self.folder, node);
            assert!(file.exists(), "the cluster was not started `with_own_clocks`");
            write(&file, seconds);
        }
    }
}

/// Sets up the node's clock, and returns the library to preload.
pub(super) fn install(command: &mut Command, folder: &Path, node: NodeId) -> PathBuf {
    let file = offset_file(folder, node);
    if !file.exists() {
        write(&file, 0);
    }
    command.env("FAKETIME_TIMESTAMP_FILE", file).env("FAKETIME_NO_CACHE", "1");
    // The name depends on the library's version.
    command.env("DONT_FAKE_MONOTONIC", "1").env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
    programs::library("libfaketime.so")
}

fn offset_file(folder: &Path, node: NodeId) -> PathBuf {
    folder.join(format!("node-{node}.clock"))
}

fn write(file: &Path, seconds: i64) {
    crate::process::replace_file(file, &format!("{seconds:+}\n"));
}
