//! The two levels of a finding. A critical one means that clients are failing, and anything else is a warning.

use std::time::Duration;

use ferrymq_proto::admin::diagnosis::Finding;

pub fn warning(kind: &str, group: &str, problem: String, fix: impl Into<String>) -> Finding {
    Finding { kind: kind.to_owned(), critical: false, group: group.to_owned(), problem, fix: fix.into() }
}

pub fn critical(kind: &str, group: &str, problem: String, fix: impl Into<String>) -> Finding {
    Finding { critical: true, ..warning(kind, group, problem, fix) }
}

/// A duration in whole seconds, as people read it.
pub fn span(duration: Duration) -> impl std::fmt::Display {
    humantime::format_duration(Duration::from_secs(duration.as_secs()))
}
