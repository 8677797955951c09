//! Counts the messages and transactions that have outlived their time in a backup, and says what will become of them.

use std::path::Path;
use std::time::Duration;

use ferrymq_broker::Policy;
use ferrymq_model::Timestamp;
use ferrymq_raft::GAP_MIN;
use ferrymq_state::State;

use crate::output::{counted, now_millis};

#[derive(Clone, Copy, Default, serde::Serialize)]
pub(super) struct Overdue {
    /// The number of messages that are older than `retention.age`.
    messages: u64,
    /// The number of open transactions that are older than `transaction.max_age`.
    open_transactions: u64,
}

impl Overdue {
    /// Counts them in the index in `dir`.
    pub fn count(dir: &Path, policy: &Policy) -> Result<Self, ferrymq_state::Error> {
        let state = State::open_read_only(dir)?;
        let since = |age: Duration| Timestamp(now_millis().saturating_sub(age.as_millis() as u64));
        let (messages, since) = (state.stored_before(since(policy.age))?, since(policy.half_age_max));
        let mut halves = state.halves();
        let open_transactions =
            halves.try_fold(0, |count, it| it.map(|(_, it)| count + u64::from(it.stored_millis < since.0)))?;
        Ok(Self { messages, open_transactions })
    }

    /// Says what will become of them, in a backup whose last entry was written at `last_millis`.
    pub fn describe(&self, policy: &Policy, last_millis: Option<u64>) -> String {
        let gap =
            last_millis.map_or(Duration::ZERO, |millis| Duration::from_millis(now_millis().saturating_sub(millis)));
        let grace = Duration::from_secs(if gap > GAP_MIN { gap.min(policy.grace).as_secs() } else { 0 });
        let kept = match grace.is_zero() {
            true => "The backup is too new for a grace, or retention.grace is 0".to_owned(),
            false => format!("Everything is kept for {} after the start", humantime::format_duration(grace)),
        };
        let (age, mut lines) = (humantime::format_duration(policy.age), Vec::new());
        if self.messages > 0 {
            let then = if policy.is_deadline {
                "they expire. To keep them longer, raise retention.age on every node"
            } else {
                "the consumed ones expire, and the rest stay while there is room"
            };
            lines.push(format!("Older than {age}: {}. {kept}; then {then}.", counted(self.messages, "message")));
        }
        if self.open_transactions > 0 {
            lines.push(format!(
                "Older than transaction.max_age: {}. {kept}; then they are abandoned, unless their producers are running.",
                counted(self.open_transactions, "open transaction")
            ));
        }
        String::from_iter(lines.into_iter().map(|line| line + "\n\n"))
    }
}
