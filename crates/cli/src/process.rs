//! The process that a command runs in: its limits, its runtime and the ways to stop it.

use std::time::Duration;
use std::{io, process, thread};

use anyhow::Context;
use ferrymq_node::settings::{Report, Settings};
use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit, umask};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::logging;
use crate::output::note;

/// How long the exit waits for the runtime's threads. One that is stuck on a broken disk must not hold it up.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a node of `ferrymq dev` has to stop before it is ended by force.
pub const STOP_TIMEOUT: Duration = Duration::from_secs(15);

/// Runs a command to its end. One that `starts_nodes` calls [`prepare_for_node`] once it has read its settings.
pub fn run(starts_nodes: bool, command: impl Future<Output = anyhow::Result<()>>) -> anyhow::Result<()> {
    if !starts_nodes && let Err(error) = raise_open_file_limit() {
        note(&format!("warning: {error:#}"));
    }
    // Data directories and backups hold every message and every user's secret.
    umask(Mode::RWXG | Mode::RWXO);
    let runtime = tokio::runtime::Runtime::new().context("cannot start the async runtime")?;
    let result = runtime.block_on(command);
    runtime.shutdown_timeout(EXIT_TIMEOUT);
    result
}

/// Starts the log, so that all further warnings have its format, and returns the token that a signal cancels.
pub fn prepare_for_node(settings: &Settings, report: &Report) -> anyhow::Result<CancellationToken> {
    logging::init(&settings.log)?;
    if let Err(error) = raise_open_file_limit() {
        tracing::warn!("{error:#}");
    }
    for warning in &report.warnings {
        tracing::warn!("{warning}");
    }
    stop_on_signal()
}

/// Cancels `stop` when standard input closes. The parent holds its other end, which closes however the parent ends.
pub fn stop_with_stdin(stop: CancellationToken) -> anyhow::Result<()> {
    let watch = move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        stop.cancel();
        // There may be no parent left to kill a node that hangs.
        thread::sleep(STOP_TIMEOUT);
        process::exit(1);
    };
    thread::Builder::new().name("stdin".to_owned()).spawn(watch).map(drop).context("cannot start a thread")
}

/// The first SIGTERM or SIGINT cancels the token; the second ends the process.
fn stop_on_signal() -> anyhow::Result<CancellationToken> {
    let mut terminate = signal(SignalKind::terminate()).context("cannot handle SIGTERM")?;
    let mut interrupt = signal(SignalKind::interrupt()).context("cannot handle SIGINT")?;
    let stop = CancellationToken::new();
    let signalled = stop.clone();
    tokio::spawn(async move {
        for first in [true, false] {
            let kind = tokio::select! {
                _ = terminate.recv() => SignalKind::terminate(),
                _ = interrupt.recv() => SignalKind::interrupt(),
            };
            if !first {
                process::exit(128 + kind.as_raw_value());
            }
            tracing::info!("stopping; a second signal exits at once");
            signalled.cancel();
        }
    });
    Ok(stop)
}

/// Raises the soft limit to the hard one, since every client takes a descriptor and the usual soft limit is 1024.
fn raise_open_file_limit() -> anyhow::Result<()> {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    // macOS reports no hard limit, but refuses an unlimited soft one.
    let wanted = maximum.unwrap_or(10_240);
    if current.is_none_or(|current| current >= wanted) {
        return Ok(());
    }
    setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum })
        .with_context(|| format!("cannot raise the open-file limit to {wanted}"))
}
