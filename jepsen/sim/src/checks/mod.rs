//! Judges a history. The text of each anomaly starts with its name.

mod messages;
mod reads;
#[cfg(test)]
mod tests;

use crate::history::{History, Kind, MessageId, Send};

/// The error starts with the name of the anomaly.
pub type Verdict<T = ()> = Result<T, String>;

/// A leader stamps its own time unless that is further than this from the majority's.
const SKEW_TOLERANCE_MILLIS: u64 = 1000;
const ACKNOWLEDGED_MIN: usize = 50;
const BARRIERS_MIN: usize = 15;

macro_rules! require {
    ($condition:expr, $($anomaly:tt)+) => {
        if !$condition {
            return Err(format!($($anomaly)+));
        }
    };
}
pub(crate) use require;

/// For a history that ends with every queue read to its end, and nothing parked.
pub fn check(history: &History) -> Verdict {
    let queues = messages::Queues::of(history)?;
    queues.check_deliveries()?;
    queues.check_order()?;
    queues.check_expiry()?;
    queues.check_nothing_is_lost()?;
    reads::check_bounds(history)?;
    reads::check_offsets(history)?;
    reads::check_leases(history)
}

/// A history in which nothing happens has no anomaly either.
pub fn check_enough(history: &History) -> Verdict {
    let (sends, barriers) = (history.acknowledged(), history.bounds.len());
    require!(
        sends >= ACKNOWLEDGED_MIN && barriers >= BARRIERS_MIN,
        "too little: only {sends} sends and {barriers} barrier reads have succeeded"
    );
    Ok(())
}

/// How far the log's time may be ahead of the true one.
fn tolerance_millis(history: &History) -> u64 {
    if history.has_skew { SKEW_TOLERANCE_MILLIS } else { 0 }
}

fn describe(id: MessageId, send: &Send) -> String {
    let noun = match send.kind {
        Kind::Plain => "message",
        Kind::Timer { .. } => "timer",
        Kind::Half { .. } => "transaction",
    };
    format!("{noun} {id}")
}
