//! Child processes that end with their owner.

use std::fs::{self, File};
use std::ops::{Deref, DerefMut};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

/// A child that is killed on drop. Its standard input is a pipe, so a program that watches it also ends when the tests
/// are killed.
pub struct Process(Child);

impl Process {
    /// Appends all output to `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        Self::spawn_with_stdout(command, append_to(log).into(), log)
    }

    pub fn spawn_with_stdout(command: &mut Command, stdout: Stdio, log: &Path) -> Self {
        let child = command.stdin(Stdio::piped()).stdout(stdout).stderr(append_to(log)).spawn();
        Self(child.unwrap_or_else(|error| panic!("cannot run {command:?}: {error}")))
    }

    pub fn has_ended(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }
}

impl Deref for Process {
    type Target = Child;

    fn deref(&self) -> &Child {
        &self.0
    }
}

impl DerefMut for Process {
    fn deref_mut(&mut self) -> &mut Child {
        &mut self.0
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

pub fn append_to(path: &Path) -> File {
    let file = File::options().create(true).append(true).open(path);
    file.unwrap_or_else(|error| panic!("cannot open {}: {error}", path.display()))
}

/// Replaces a file by a rename, since a process may read it at any moment.
pub fn replace_file(path: &Path, text: &str) {
    let draft = path.with_extension("draft");
    let replaced = fs::write(&draft, text).and_then(|()| fs::rename(&draft, path));
    replaced.unwrap_or_else(|error| panic!("cannot write {}: {error}", path.display()));
}

pub fn signal(pid: u32, signal: Signal) -> rustix::io::Result<()> {
    kill_process(Pid::from_raw(pid.cast_signed()).expect("a process id is not 0"), signal)
}

/// Whether SIGSTOP has reached every thread.
pub fn is_stopped(pid: u32) -> bool {
    let Ok(threads) = fs::read_dir(format!("/proc/{pid}/task")) else { return false };
    threads.flatten().all(|thread| {
        let stat = fs::read_to_string(thread.path().join("stat")).unwrap_or_default();
        stat.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with('T'))
    })
}
