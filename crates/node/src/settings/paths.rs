//! Checks that a node could write to its data directory and its audit file, without writing to either.

use std::path::Path;

use anyhow::{Context, bail, ensure};
use rustix::fs::{Access, AtFlags, CWD, accessat};
use rustix::io::Errno;

use super::{Report, Role, Settings};

pub(super) fn check(settings: &Settings, report: &Report) -> anyhow::Result<()> {
    let blame = |key, path: &Path| format!("{}: cannot use {} as {key}", report.origin(key), path.display());
    if settings.role == Role::Broker {
        data_dir(&settings.data_dir).with_context(|| blame("data_dir", &settings.data_dir))?;
    }
    let Some(path) = &settings.log.audit_file else { return Ok(()) };
    audit_file(path).with_context(|| blame("audit.file", path))
}

fn data_dir(path: &Path) -> anyhow::Result<()> {
    ensure!(
        !(path.join("commitlog").is_dir() && path.join("config").is_dir()),
        "it holds a store of RocketMQ, which FerryMQ cannot read; name a new directory"
    );
    let existing = path.ancestors().find(|it| it.exists()).unwrap_or(Path::new("."));
    ensure!(existing.is_dir(), "{} is a file; name a directory", existing.display());
    writable(existing)
}

fn audit_file(path: &Path) -> anyhow::Result<()> {
    ensure!(!path.is_dir(), "it is a directory; name a file");
    if path.exists() {
        return writable(path);
    }
    let directory = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(Path::new("."));
    ensure!(directory.is_dir(), "there is no directory {}; create it", directory.display());
    writable(directory)
}

fn writable(path: &Path) -> anyhow::Result<()> {
    match accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS) {
        Err(Errno::ACCESS) => bail!("this user may not write to {}; change its owner or its mode", path.display()),
        Err(Errno::ROFS) => bail!("{} is on a read-only file system; name another path", path.display()),
        // A sandbox may forbid the check itself, which says nothing about the path.
        _ => Ok(()),
    }
}
