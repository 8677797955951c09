//! Keeps one `ferrymq serve` process running. It restarts a node that is killed, and gives up on one that cannot start.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::net::SocketAddr;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use ferrymq_node::settings::CONFIG_VARIABLE;
use rustix::process::Signal;
use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::plan::Member;
use super::roster::{Process, Roster};
use super::{announce, probe};
use crate::logging;
use crate::process::STOP_TIMEOUT;

const RESTART_DELAY: Duration = Duration::from_secs(1);
const PROBE_INTERVAL: Duration = Duration::from_millis(100);
/// A node that fails sooner than this, or before it was ever ready, has failed to start.
const SETTLED_AFTER: Duration = Duration::from_secs(5);
const FAILED_STARTS_MAX: u32 = 3;
const LOG_TAIL_LEN: u64 = 16 << 10;

pub struct Child {
    pub program: PathBuf,
    pub member: Member,
    pub http_port: u16,
    pub roster: watch::Sender<Roster>,
}

struct Exit {
    pid: u32,
    status: ExitStatus,
    failed_to_start: bool,
    /// Where this process's lines begin in the log file.
    log_start: u64,
}

impl Child {
    /// Returns once the process has been stopped, or when it keeps failing to start.
    pub async fn supervise(self, stop: CancellationToken) -> anyhow::Result<()> {
        let Member { id, log, .. } = &self.member;
        let (mut restarted, mut failed_starts) = (false, 0);
        while let Some(exit) = self.run_once(restarted, &stop).await? {
            let cause = self.last_error(exit.log_start).unwrap_or_else(|| exit.status.to_string());
            failed_starts = if exit.failed_to_start { failed_starts + 1 } else { 0 };
            ensure!(failed_starts < FAILED_STARTS_MAX, "node {id} cannot start (log: {}): {cause}", log.display());
            announce::print(&format!("pid {} (node {id}) ended, and restarts in {RESTART_DELAY:?}: {cause}", exit.pid));
            if stop.run_until_cancelled(sleep(RESTART_DELAY)).await.is_none() {
                break;
            }
            restarted = true;
        }
        Ok(())
    }

    /// Runs the process once. Returns `None` if it has ended because of `stop`.
    async fn run_once(&self, restarted: bool, stop: &CancellationToken) -> anyhow::Result<Option<Exit>> {
        let Member { id, ip, arguments, log } = &self.member;
        let file = File::options().create(true).append(true).open(log);
        let file = file.with_context(|| format!("cannot open {}", log.display()))?;
        let log_start = file.metadata()?.len();
        let mut process = Command::new(&self.program)
            .args(arguments)
            .env_remove(CONFIG_VARIABLE)
            .stdin(Stdio::piped())
            .stdout(file.try_clone()?)
            .stderr(file)
            // Ctrl-C then reaches only the parent, which would otherwise take it for three crashes.
            .process_group(0)
            .kill_on_drop(true)
            .spawn()
            .with_context(|| format!("cannot run {} as node {id}", self.program.display()))?;
        // The pipe is taken out because `wait` would close it, which stops the node.
        let lifeline = process.stdin.take();
        let (pid, started) = (process.id().context("a new process has no id")?, Instant::now());
        if restarted {
            announce::print(&announce::node_line(*id, pid, *ip, "restarted"));
        }

        let mut was_ready = false;
        let status = tokio::select! {
            biased;
            () = stop.cancelled() => None,
            status = process.wait() => Some(status?),
            () = self.keep_probing(pid, &mut was_ready) => None,
        };
        self.roster.send_modify(|roster| drop(roster.0.remove(id)));

        let Some(status) = status else {
            drop(lifeline);
            match timeout(STOP_TIMEOUT, process.wait()).await {
                Ok(Ok(status)) if status.success() => {}
                Ok(status) => tracing::warn!("node {id} stopped with {}; see {}", status?, log.display()),
                Err(_) => {
                    tracing::warn!("killing node {id}, which has not stopped in {STOP_TIMEOUT:?}");
                    process.kill().await?;
                }
            }
            return Ok(None);
        };
        let settled = was_ready && started.elapsed() >= SETTLED_AFTER;
        Ok(Some(Exit { pid, status, failed_to_start: !settled && is_own_failure(status), log_start }))
    }

    async fn keep_probing(&self, pid: u32, was_ready: &mut bool) {
        let Member { id, ip, .. } = self.member;
        loop {
            let role = probe::role(SocketAddr::new(ip, self.http_port)).await;
            *was_ready |= role.is_ready();
            let process = Process { pid, ip, role };
            self.roster.send_if_modified(|roster| roster.0.insert(id, process.clone()) != Some(process));
            sleep(PROBE_INTERVAL).await;
        }
    }

    fn last_error(&self, log_start: u64) -> Option<String> {
        let mut file = File::open(&self.member.log).ok()?;
        let tail_start = file.metadata().ok()?.len().saturating_sub(LOG_TAIL_LEN);
        file.seek(SeekFrom::Start(log_start.max(tail_start))).ok()?;
        let mut tail = Vec::new();
        file.take(LOG_TAIL_LEN).read_to_end(&mut tail).ok()?;
        String::from_utf8_lossy(&tail).lines().rev().find_map(logging::fatal_cause)
    }
}

/// Whether a node has failed by itself. A kill does not count, since a development cluster is there to be killed.
fn is_own_failure(status: ExitStatus) -> bool {
    let sent = [Signal::KILL, Signal::TERM, Signal::INT, Signal::HUP].map(|signal| Some(signal.as_raw()));
    !status.success() && !sent.contains(&status.signal())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tempfile::TempDir;

    use super::*;
    use crate::commands::dev::probe::tests::always_answer;

    /// A shell script stands in for the node, with its log as `$0`, behind a health port that always answers.
    async fn child(script: &str) -> (Child, TempDir) {
        let dir = tempfile::tempdir().unwrap();
        let log = dir.path().join("node-2.log");
        let health = always_answer(Default::default()).await;
        let arguments = vec!["-c".to_owned(), script.to_owned(), log.display().to_string()];
        let member = Member { id: 2, ip: health.ip(), arguments, log };
        (Child { program: "sh".into(), member, http_port: health.port(), roster: Default::default() }, dir)
    }

    #[tokio::test]
    async fn a_node_that_keeps_failing_ends_with_its_error() {
        let (child, _dir) = child("echo 'error: the directory is locked' >&2; exit 1").await;
        let log = child.member.log.clone();
        let error = child.supervise(CancellationToken::new()).await.unwrap_err().to_string();
        assert!(error.starts_with("node 2 cannot start") && error.ends_with(": the directory is locked"), "{error}");
        assert_eq!(fs::read_to_string(log).unwrap().lines().count(), FAILED_STARTS_MAX as usize);
    }

    #[tokio::test]
    async fn a_killed_node_is_always_restarted_and_then_stopped_through_stdin() {
        let script = r#"echo started; [ $(wc -l < "$0") -gt 3 ] || kill -9 $$; cat; echo stopped"#;
        let (child, _dir) = child(script).await;
        let (log, mut roster, stop) = (child.member.log.clone(), child.roster.subscribe(), CancellationToken::new());
        let supervisor = tokio::spawn(child.supervise(stop.clone()));
        let fourth_start = async {
            while fs::read_to_string(&log).unwrap_or_default().lines().count() < 4 {
                let _ = timeout(PROBE_INTERVAL, roster.changed()).await;
            }
        };
        timeout(Duration::from_secs(60), fourth_start).await.unwrap();

        stop.cancel();
        supervisor.await.unwrap().unwrap();
        assert_eq!(fs::read_to_string(log).unwrap(), format!("{}stopped\n", "started\n".repeat(4)));
        assert!(roster.borrow().0.is_empty());
    }
}
