//! Decides when a peer that holds memory without making progress has to give it up.
//!
//! A stall is tolerated for as long as its budget has plenty of room, so a slow client of a quiet node is left alone.

use std::time::Duration;

use ferrymq_model::budget::Budget;
use tokio::time::Instant;

use super::Busy;

/// How long a stall may last while its budget [is tight](Budget::is_tight).
const STALL_MAX: Duration = Duration::from_secs(5);
/// How often a stall is checked, since a budget that turns tight wakes nobody.
pub const STALL_CHECK_INTERVAL: Duration = Duration::from_secs(1);

/// Judges a stall that began at `since`, and returns when to check it again.
pub(super) fn check_stall(budget: &Budget, since: Instant, now: Instant) -> Result<Instant, Busy> {
    if now >= since + STALL_MAX && budget.is_tight() {
        return Err(Busy::count(budget));
    }
    Ok((since + STALL_MAX).max(now + STALL_CHECK_INTERVAL))
}

/// Judges a peer that has taken none of its responses after `since`, and returns when to check it again.
pub fn check_output_stall(budget: &Budget, since: Instant, now: Instant) -> Result<Instant, Busy> {
    // A connection's first response never waits for room, so many connections together can overdraw the budget.
    if budget.used() > 2 * budget.limit() {
        return Err(Busy::count(budget));
    }
    check_stall(budget, since, now)
}
