//! Sets up the log on standard error and the audit file, and reports fatal errors.
//!
//! A fatal error or a panic is always written, whatever the log's level is, and in the log's format.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::panic::{self, PanicHookInfo};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::Context;
use ferrymq_access::AUDIT_TARGET;
use ferrymq_node::settings::{Log, LogFormat, Mistakes};
use serde_json::{Value, json};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::output::escape;

/// The start of a line that reports a fatal error, in the text format.
const ERROR_PREFIX: &str = "error: ";
/// The target of such a line in the JSON format.
const FATAL_TARGET: &str = "fatal";

static IS_JSON: AtomicBool = AtomicBool::new(false);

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
    fail_in(log.format);
    // Reporting a failed write to stderr, on stderr, would panic.
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let lines = match log.format {
        LogFormat::Text => lines.with_ansi(wants_colour()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    let Some(path) = &log.audit_file else {
        return Ok(tracing_subscriber::registry().with(lines).with(filter(&log.level)).try_init()?);
    };
    let file = File::options().create(true).append(true).open(path);
    let file = file.with_context(|| format!("cannot open audit.file, {}", path.display()))?;
    let audit = tracing_subscriber::fmt::layer().with_writer(file).json().flatten_event(true).with_span_list(false);
    let lines = lines.with_filter(filter(&log.level).with_target(AUDIT_TARGET, LevelFilter::OFF));
    let audit = audit.with_filter(Targets::new().with_target(AUDIT_TARGET, LevelFilter::INFO));
    Ok(tracing_subscriber::registry().with(lines.and_then(audit)).try_init()?)
}

/// Chooses the format in which a fatal error or a panic is reported.
pub fn fail_in(format: LogFormat) {
    IS_JSON.fetch_or(format == LogFormat::Json, Ordering::Relaxed);
}

/// A panic is a broken invariant, so it stops the process even in a build that would unwind only its task.
pub fn abort_on_panic() {
    let in_text = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        if IS_JSON.load(Ordering::Relaxed) {
            write_line(&json_line(&describe(panic)))
        } else {
            in_text(panic)
        }
        std::process::abort()
    }));
}

/// Says why the command has failed, whatever `log.level` is.
pub fn fatal(error: &anyhow::Error) {
    let causes = match error.downcast_ref::<Mistakes>() {
        Some(mistakes) => mistakes.iter().map(ToString::to_string).collect(),
        None => vec![format!("{error:#}")],
    };
    for cause in causes {
        let cause = escape::line(&cause.replace('\n', " "));
        write_line(&if IS_JSON.load(Ordering::Relaxed) { json_line(&cause) } else { format!("{ERROR_PREFIX}{cause}") });
    }
}

/// Returns the cause from a line of another process's log, if [`fatal`] has written that line.
pub fn fatal_cause(line: &str) -> Option<String> {
    line.strip_prefix(ERROR_PREFIX).map(str::to_owned).or_else(|| {
        let line = serde_json::from_str::<Value>(line).ok().filter(|line| line["target"] == FATAL_TARGET)?;
        line["message"].as_str().map(str::to_owned)
    })
}

fn describe(panic: &PanicHookInfo<'_>) -> String {
    let trace = Backtrace::capture();
    if trace.status() == BacktraceStatus::Captured { format!("{panic}\n{trace}") } else { panic.to_string() }
}

/// Formats a fatal line like any other. It bypasses `tracing`, which may not be set up or may have panicked.
fn json_line(message: &str) -> String {
    let timestamp = humantime::format_rfc3339_micros(SystemTime::now().max(UNIX_EPOCH)).to_string();
    json!({"timestamp": timestamp, "level": "ERROR", "message": message, "target": FATAL_TARGET}).to_string()
}

/// Writes a line with one call, so that no other thread's line gets into it.
fn write_line(line: &str) {
    _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

fn wants_colour() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

fn filter(wanted: &Targets) -> Targets {
    let default = wanted.default_level().unwrap_or(LevelFilter::INFO);
    let quiet = QUIET.iter().map(|(target, most)| (*target, default.min(*most)));
    Targets::new()
        .with_default(default)
        .with_targets(quiet)
        .with_target(AUDIT_TARGET, LevelFilter::INFO)
        .with_targets(wanted)
}

#[cfg(test)]
mod tests {
    use tracing::Level;

    use super::*;

    #[test]
    fn a_fatal_line_is_recognized_in_both_formats() {
        assert_eq!(fatal_cause("error: it is \"locked\"").unwrap(), "it is \"locked\"");
        assert_eq!(fatal_cause(&json_line("it is \"locked\"")).unwrap(), "it is \"locked\"");
        assert_eq!(fatal_cause(r#"{"level":"ERROR","message":"it goes on","target":"ferrymq"}"#), None);
    }

    /// No input makes the binary panic, so the test runs itself again to do that.
    #[test]
    fn a_panic_is_one_line_of_json() {
        const IS_CHILD: &str = "PANIC_IN_JSON";
        if std::env::var_os(IS_CHILD).is_some() {
            abort_on_panic();
            fail_in(LogFormat::Json);
            panic!("an invariant\nis broken");
        }
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        child.args(["--exact", "logging::tests::a_panic_is_one_line_of_json"]);
        let output = child.env(IS_CHILD, "1").env("RUST_BACKTRACE", "0").output().unwrap();
        assert_eq!(output.status.code(), None, "a signal ends it");
        let log = String::from_utf8(output.stderr).unwrap();
        let cause = fatal_cause(log.trim_end()).unwrap();
        assert!(log.lines().count() == 1 && cause.contains("logging.rs") && cause.ends_with("is broken"), "{log}");
    }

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
