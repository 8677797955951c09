//! Namespaces for a whole test. Its processes, interfaces, packet filters and mounts all end with it, however it ends.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU8, Ordering};
use std::{env, fs};

use anyhow::{Context, ensure};

use super::network::{self, Host};
use super::{Disk, run, try_run};

/// The environment variable that names the network namespace which was left.
const OUTSIDE: &str = "CHAOS_OUTSIDE";

/// Returns whether namespaces and loop devices can be made. Being root is not enough, since a container may withhold
/// them.
pub fn is_privileged() -> bool {
    static IS_PRIVILEGED: LazyLock<bool> = LazyLock::new(|| {
        try_run("unshare --net --mount --pid --mount-proc --fork true", &[]).is_ok()
            && fs::File::options().write(true).open("/dev/loop-control").is_ok()
    });
    *IS_PRIVILEGED
}

/// Runs this program again inside the namespaces, and returns only there.
pub fn enter(scratch: &Path) -> anyhow::Result<Namespaces> {
    let namespace = fs::read_link("/proc/self/ns/net").context("cannot read this process's network namespace")?;
    let Some(outside) = env::var_os(OUTSIDE) else {
        let mut unshare = Command::new("unshare");
        unshare.args(["--net", "--mount", "--pid", "--mount-proc", "--fork", "--kill-child"]);
        unshare.arg(env::current_exe()?).args(env::args_os().skip(1)).env(OUTSIDE, namespace);
        return Err(unshare.exec()).context("cannot run unshare");
    };
    ensure!(outside != namespace && std::process::id() == 1, "{OUTSIDE} is set outside a test's namespaces; unset it");
    fs::create_dir_all(scratch)?;
    run("mount -t tmpfs chaos", &[&scratch]);
    network::become_router();
    Ok(Namespaces { scratch: scratch.to_owned(), hosts: 0.into() })
}

pub struct Namespaces {
    /// The folder of the disk images. It is in memory, so that a test neither waits for a real disk nor loads one.
    scratch: PathBuf,
    hosts: AtomicU8,
}

impl Namespaces {
    pub(super) fn add_host(&self) -> (Host, Disk) {
        let number = self.hosts.fetch_add(1, Ordering::Relaxed) + 1;
        let folder = self.scratch.join(number.to_string());
        fs::create_dir(&folder).expect("cannot create a host's folder");
        (Host::new(number, &folder), Disk::format(&folder))
    }
}
