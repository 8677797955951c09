//! Structured logs on stderr.

use std::io::{self, IsTerminal};

use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::settings::{Log, LogFormat};

/// The most that these libraries log unless `log.level` names them.
const QUIET: &[(&str, LevelFilter)] = &[
    // It logs an error for every heartbeat to a dead peer; `ferrymq_raft` reports that once.
    ("openraft", LevelFilter::OFF),
    ("h2", LevelFilter::WARN),
    ("hyper", LevelFilter::WARN),
    ("tonic", LevelFilter::WARN),
    ("tower", LevelFilter::WARN),
];

pub fn init(log: &Log) -> anyhow::Result<()> {
    // Reporting a failed write to stderr, on stderr, would panic.
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let lines = match log.format {
        LogFormat::Text => lines.with_ansi(wants_colour()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    Ok(tracing_subscriber::registry().with(filter(&log.level)).with(lines).try_init()?)
}

fn wants_colour() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

fn filter(wanted: &Targets) -> Targets {
    let default = wanted.default_level().unwrap_or(LevelFilter::INFO);
    let quiet = QUIET.iter().map(|(target, most)| (*target, default.min(*most)));
    Targets::new().with_default(default).with_targets(quiet).with_targets(wanted)
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    use super::*;

    #[test]
    fn libraries_are_quiet_unless_named() {
        let logs = |wanted: &str, target, level| filter(&wanted.parse().unwrap()).would_enable(target, &level);
        assert!(logs("debug", "ferrymq_raft::relay", Level::DEBUG));
        assert!(!logs("debug", "openraft::core", Level::ERROR));
        assert!(!logs("debug", "hyper_util::client", Level::DEBUG));
        assert!(logs("debug", "h2", Level::WARN));
        assert!(!logs("error", "h2", Level::WARN));
        assert!(logs("info,openraft=debug", "openraft::core", Level::DEBUG));
    }
}
