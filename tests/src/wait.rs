//! Waiting for conditions. A wait that runs out panics at its caller.

use std::fmt::Debug;
use std::time::{Duration, Instant};

use crate::runtime::sleep;

/// Outlasts two of the stock clients' 30 s rounds on a busy machine. It bounds a hang and says nothing about speed.
pub const PATIENCE: Duration = Duration::from_secs(90);
const INTERVAL_MAX: Duration = Duration::from_millis(50);

/// Returns once `holds` does. `what` completes "waiting for ...".
#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    for_some(what, || holds().then_some(()));
}

/// Returns the first `Some`.
#[track_caller]
pub fn for_some<T>(what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let Ok(value) = poll(|| attempt().ok_or(())) else { panic!("gave up waiting for {what} after {PATIENCE:?}") };
    value
}

/// Returns the first `Ok`, or panics with the last error.
#[track_caller]
pub fn for_ok<T, E: Debug>(what: &str, attempt: impl FnMut() -> Result<T, E>) -> T {
    match poll(attempt) {
        Ok(value) => value,
        Err(last) => panic!("gave up waiting for {what} after {PATIENCE:?}; last seen: {last:?}"),
    }
}

/// Returns once `observe` gives `expected`, or panics with what it gave last.
#[track_caller]
pub fn for_value<T: Debug + PartialEq>(what: &str, expected: T, mut observe: impl FnMut() -> T) {
    for_ok(&format!("{what} to be {expected:?}"), || {
        let seen = observe();
        if seen == expected { Ok(()) } else { Err(seen) }
    });
}

/// Returns once `remaining` gives 0, however long that takes while the number keeps falling. Otherwise gives the
/// number at which it stuck.
pub(crate) fn for_countdown(mut remaining: impl FnMut() -> usize) -> Result<(), usize> {
    let mut lowest = remaining();
    while lowest > 0 {
        sleep(INTERVAL_MAX);
        lowest = poll(|| Some(remaining()).filter(|now| *now < lowest).ok_or(lowest))?;
    }
    Ok(())
}

fn poll<T, E>(mut attempt: impl FnMut() -> Result<T, E>) -> Result<T, E> {
    let deadline = Instant::now() + PATIENCE;
    let mut interval = Duration::from_millis(1);
    loop {
        let result = attempt();
        if result.is_ok() || Instant::now() >= deadline {
            return result;
        }
        sleep(interval);
        interval = INTERVAL_MAX.min(interval * 2);
    }
}
