//! The `ferrymq` binary: sets up the process, then runs one command.

mod address;
mod allocator;
mod bench;
mod cli;
mod dev;
mod logging;
mod node;
mod operate;
mod settings;

use std::io::{self, Write};
use std::process::{self, ExitCode};
use std::time::Duration;

use anyhow::Context;
use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::cli::{Cli, Command, Serve};
use crate::settings::{Report, Settings};

/// Starts the last line of a failed command.
const ERROR_PREFIX: &str = "error: ";
/// A thread that is stuck on a broken disk must not keep the process alive.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

fn main() -> ExitCode {
    allocator::tune();
    match run(Cli::parse().command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "{ERROR_PREFIX}{}", format!("{error:#}").replace('\n', " "));
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    raise_open_file_limit();
    let runtime = tokio::runtime::Runtime::new().context("cannot start the async runtime")?;
    let result = runtime.block_on(async {
        match command {
            Command::Serve(arguments) => serve(&arguments).await,
            Command::Dev(arguments) => {
                let (plan, report) = dev::Plan::new(arguments.nodes, &arguments.sources())?;
                start_logging(&plan.settings, &report)?;
                dev::run(&plan, stop_on_signal()?).await
            }
            Command::Bench(bench) => bench::run(bench).await,
            Command::Cluster(arguments) => operate::cluster::run(arguments).await,
            Command::Backup(arguments) => operate::backup::back_up(arguments).await,
            Command::Restore(arguments) => operate::backup::restore(&arguments),
            Command::Inspect(arguments) => operate::inspect::run(arguments),
            Command::Recover(arguments) => operate::recover::run(&arguments).await,
        }
    });
    runtime.shutdown_timeout(EXIT_TIMEOUT);
    result
}

async fn serve(arguments: &Serve) -> anyhow::Result<()> {
    let (settings, report) = Settings::load(&arguments.node.sources())?;
    if arguments.check {
        for warning in &report.warnings {
            let _ = writeln!(io::stderr(), "warning: {warning}");
        }
        return match io::stdout().write_all(report.to_string().as_bytes()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error).context("cannot print the settings"),
            _ => Ok(()),
        };
    }
    start_logging(&settings, &report)?;
    let stop = stop_on_signal()?;
    if arguments.stop_with_stdin {
        dev::stop_with_stdin(stop.clone())?;
    }
    node::run(&settings, stop, || ()).await
}

fn start_logging(settings: &Settings, report: &Report) -> anyhow::Result<()> {
    logging::init(&settings.log)?;
    for warning in &report.warnings {
        tracing::warn!("{warning}");
    }
    Ok(())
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

/// Every client takes a descriptor, and the usual soft limit is 1024.
fn raise_open_file_limit() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    // macOS reports no hard limit, but refuses an unlimited soft one.
    let wanted = maximum.unwrap_or(10_240);
    if current.is_some_and(|current| current < wanted)
        && let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum })
    {
        let _ = writeln!(io::stderr(), "warning: cannot raise the open-file limit to {wanted}: {error}");
    }
}
