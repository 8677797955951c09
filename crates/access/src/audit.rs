//! The audit log: what administrators have done, and what was refused.
//!
//! Every change that is allowed gets exactly one line. Refusals are all counted, but written at a bounded rate.

use std::fmt::Display;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::caller::{Caller, Who};

/// The log target of the audit log's lines.
pub const AUDIT_TARGET: &str = "audit";
/// The most refusals that are written in a second, since anyone could otherwise fill the disk with them. The next
/// line that is written says how many were left out.
const REFUSALS_A_SECOND: u64 = 100;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalReason {
    Unauthenticated,
    Forbidden,
    Quota,
    ParkedPolls,
}

#[derive(Default)]
pub(crate) struct Audit {
    counts: [AtomicU64; 4],
    window: Mutex<Window>,
}

#[derive(Default)]
struct Window {
    start: Option<Instant>,
    written: u64,
    omitted: u64,
}

impl Audit {
    pub fn count(&self, reason: RefusalReason) -> &AtomicU64 {
        &self.counts[reason as usize]
    }

    pub fn refused(
        &self,
        reason: RefusalReason,
        user: Option<&str>,
        address: SocketAddr,
        action: impl Display,
        cause: &str,
    ) {
        self.count(reason).fetch_add(1, Ordering::Relaxed);
        let mut window = self.window.lock();
        if window.start.is_none_or(|start| start.elapsed() >= Duration::from_secs(1)) {
            (window.start, window.written) = (Some(Instant::now()), 0);
        }
        if window.written == REFUSALS_A_SECOND {
            window.omitted += 1;
            return;
        }
        window.written += 1;
        let omitted = Some(std::mem::take(&mut window.omitted)).filter(|&count| count > 0);
        drop(window);
        let (user, action) = (user.unwrap_or_default(), action.to_string());
        tracing::warn!(target: AUDIT_TARGET, user, %address, action, outcome = "refused", cause, omitted);
    }
}

/// The record of a change that has been allowed. It is written when the change ends, or when its caller stops waiting.
#[must_use]
pub struct AuditRecord {
    caller: Caller,
    action: String,
    outcome: &'static str,
    cause: Option<String>,
}

impl AuditRecord {
    /// Begins the record of a change whose caller has been checked.
    pub fn new(caller: &Caller, action: String) -> Self {
        Self { caller: caller.clone(), action, outcome: "unknown", cause: None }
    }

    /// Writes the record with the outcome of `result`, and passes that on.
    pub fn end<T, E: Display>(mut self, result: Result<T, E>) -> Result<T, E> {
        self.outcome = if result.is_ok() { "done" } else { "failed" };
        self.cause = result.as_ref().err().map(E::to_string);
        result
    }
}

impl Drop for AuditRecord {
    fn drop(&mut self) {
        if !matches!(self.caller.who, Who::Node) {
            let (user, Self { caller, action, outcome, cause }) = (self.caller.user().unwrap_or_default(), &*self);
            tracing::info!(target: AUDIT_TARGET, user, address = %caller.address, action, outcome, cause);
        }
    }
}
