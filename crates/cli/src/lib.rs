//! The commands of the `ferrymq` binary.

mod address;
mod bench;
mod cli;
mod config;
mod credentials;
mod dev;
mod escape;
mod help;
mod logging;
mod operate;
mod terminal;

use std::process::{self, ExitCode};
use std::time::Duration;

use anyhow::Context;
use clap::FromArgMatches;
use rustix::fs::Mode;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit, umask};
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::cli::{Cli, Command, Serve};
use ferrymq_node::settings::{LogFormat, Report, Settings};

/// A thread that is stuck on a broken disk must not keep the process alive.
const EXIT_TIMEOUT: Duration = Duration::from_secs(5);

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let cli = Cli::from_arg_matches(&help::command().get_matches()).unwrap_or_else(|error| error.exit());
    match run(cli.command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            logging::fatal(&error);
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    // A node does this once it can log a failure in its format.
    if !matches!(command, Command::Serve(_) | Command::Dev(_))
        && let Err(error) = raise_open_file_limit()
    {
        terminal::note(&format!("warning: {error:#}"));
    }
    // Data directories and backups hold every message and every user's secret.
    umask(Mode::RWXG | Mode::RWXO);
    let runtime = tokio::runtime::Runtime::new().context("cannot start the async runtime")?;
    let result = runtime.block_on(async {
        match command {
            Command::Serve(arguments) => serve(&arguments).await,
            Command::Dev(arguments) => {
                let sources = arguments.sources();
                let plan = dev::Plan::new(arguments.nodes, &sources);
                let checked = plan.and_then(|(plan, mut report)| {
                    plan.settings.check_exposure(&mut report)?;
                    Ok((plan, report))
                });
                let (plan, report) = checked.inspect_err(|_| logging::fail_in(LogFormat::asked_for(&sources)))?;
                start_logging(&plan.settings, &report)?;
                dev::run(&plan, stop_on_signal()?).await
            }
            Command::Config(command) => config::run(&command),
            Command::Bench(bench) => bench::run(bench).await,
            Command::Doctor(arguments) => operate::doctor::run(arguments).await,
            Command::Topic(arguments) => operate::topic::run(arguments).await,
            Command::Consumer(arguments) => operate::consumer::run(arguments).await,
            Command::Produce(arguments) => operate::produce::run(arguments).await,
            Command::Consume(arguments) => operate::consume::run(arguments).await,
            Command::Message(arguments) => operate::message::run(arguments).await,
            Command::Dlq(arguments) => operate::dlq::run(arguments).await,
            Command::Timer(arguments) => operate::parked::timers(arguments).await,
            Command::Transaction(arguments) => operate::parked::transactions(arguments).await,
            Command::Completions(arguments) => help::completions(&arguments),
            Command::Cluster(arguments) => operate::cluster::run(arguments).await,
            Command::User(arguments) => operate::user::run(arguments).await,
            Command::Quota(arguments) => operate::quota::run(arguments).await,
            Command::Backup(arguments) => operate::backup::back_up(arguments).await,
            Command::Restore(arguments) => operate::backup::restore(&arguments),
            Command::Inspect(arguments) => operate::inspect::run(arguments),
            Command::Recover(arguments) => operate::recover::run(&arguments).await,
            Command::SkipEntry(arguments) => operate::skip_entry::run(&arguments),
        }
    });
    runtime.shutdown_timeout(EXIT_TIMEOUT);
    result
}

async fn serve(arguments: &Serve) -> anyhow::Result<()> {
    let sources = arguments.node.sources();
    if arguments.check {
        let (_, report) = config::check::as_at_start(&sources)?;
        config::check::warn(&report);
        return terminal::write(report.to_string().as_bytes()).map(drop);
    }
    let loaded = Settings::load_for_start(&sources);
    let (settings, report) = loaded.inspect_err(|_| logging::fail_in(LogFormat::asked_for(&sources)))?;
    start_logging(&settings, &report)?;
    let stop = stop_on_signal()?;
    if arguments.stop_with_stdin {
        dev::stop_with_stdin(stop.clone())?;
    }
    ferrymq_node::Node::new(settings)?.run(stop, || ()).await
}

fn start_logging(settings: &Settings, report: &Report) -> anyhow::Result<()> {
    logging::init(&settings.log)?;
    if let Err(error) = raise_open_file_limit() {
        tracing::warn!("{error:#}");
    }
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
