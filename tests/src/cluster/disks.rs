//! Disks that fail, hang, fill up or are replaced.

use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use rustix::fs::{FallocateFlags, fallocate, fstatvfs};

use super::{Cluster, ClusterBuilder, NodeId};
use crate::{process, programs, wait};

/// Several times the shortest `flush_interval` of the tests.
const QUIET_FOR: Duration = Duration::from_secs(1);
const MOUNT: &str = r#"mkdir -p "$1" && mount -t tmpfs -o "size=$2" volume "$1" && shift 2 && exec "$@""#;

/// The states of a node's disk. `tests/disk_faults` knows them by these names.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disk {
    Sound,
    FailingWrites,
    FailingSyncs,
    Hanging,
}

impl ClusterBuilder {
    /// Preloads the library that [`Cluster::set_disk`] and [`Cluster::slow_syncs`] need.
    pub fn with_disk_faults(self) -> Self {
        self.configure(|node, launch| {
            launch.preload.push(programs::library("libdisk_faults.so"));
            launch.environment.push(("DISK_FAULTS".to_owned(), format!("node-{node}.disk")));
        })
    }

    /// Puts each data directory on a volume of its own, which goes with the process. This needs root or user namespaces.
    pub fn with_volumes(self, mebibytes: u32) -> Self {
        self.configure(move |node, launch| {
            launch.wrapper = programs::unshare_with("--mount", MOUNT);
            launch.wrapper.extend([format!("node-{node}"), format!("{mebibytes}m")]);
        })
    }
}

impl Cluster {
    pub fn set_disk(&self, node: NodeId, disk: Disk) {
        process::replace_file(&self.folder.join(format!("node-{node}.disk")), &format!("{disk:?}"));
    }

    /// Whether a call of the node has met a fault of [`Self::set_disk`] since this was last asked.
    pub fn take_disk_hit(&self, node: NodeId) -> bool {
        fs::remove_file(self.folder.join(format!("node-{node}.hit"))).is_ok()
    }

    /// Makes each sync take this much more. Returns whether one has been slowed since the last call.
    pub fn slow_syncs(&self, node: NodeId, millis: u64) -> bool {
        process::replace_file(&self.folder.join(format!("node-{node}.slow")), &millis.to_string());
        fs::remove_file(self.folder.join(format!("node-{node}.slowed"))).is_ok()
    }

    /// Kills a node, and gives it an empty disk.
    #[track_caller]
    pub fn wipe(&self, node: NodeId) {
        self.kill(&[node]);
        fs::remove_dir_all(self.data_dir(node)).expect("cannot remove a data directory");
    }

    /// Takes every free byte, as another program would. Only for [`ClusterBuilder::with_volumes`].
    #[track_caller]
    pub fn fill_volume(&self, node: NodeId) {
        assert!(self.launch(node).wrapper.iter().any(|word| word == MOUNT), "the node has no volume of its own");
        let mut filler = process::append_to(&self.filler(node));
        let free_len = |filler: &File| fstatvfs(filler).map(|it| it.f_bavail * it.f_frsize).expect("cannot measure");
        // A flush that loses its room midway is a failed disk, which has tests of its own.
        let mut last = (free_len(&filler), Instant::now());
        wait::until("the node to stop writing", || {
            let now = free_len(&filler);
            if now != last.0 {
                last = (now, Instant::now());
            }
            last.1.elapsed() > QUIET_FOR
        });
        // The space is taken at once, since a slow filler would also take what the node gives out of its reserve
        // meanwhile.
        _ = fallocate(&filler, FallocateFlags::empty(), 0, free_len(&filler));
        let filled = io::copy(&mut io::repeat(1), &mut filler);
        assert_eq!(filled.expect_err("the bytes never end").kind(), io::ErrorKind::StorageFull);
    }

    #[track_caller]
    pub fn free_volume(&self, node: NodeId) {
        fs::remove_file(self.filler(node)).expect("the volume has not been filled");
    }

    /// Through the node's own view of the mounts.
    #[track_caller]
    fn filler(&self, node: NodeId) -> PathBuf {
        format!("/proc/{}/cwd/node-{node}/filler", self.pid(node).expect("the node is down")).into()
    }
}
