//! What `restore` says of the messages and transactions that have grown old in a backup.

use std::path::Path;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ferrymq_broker::Policy;
use ferrymq_model::Timestamp;
use ferrymq_raft::GAP_MIN;
use ferrymq_state::State;

use super::output::counted;

#[derive(Clone, Copy, Default, serde::Serialize)]
pub(super) struct Aged {
    /// Those that are past `retention.age`.
    messages: u64,
    /// Those that are past `transaction.max_age`.
    open_transactions: u64,
}

fn now() -> Timestamp {
    Timestamp(SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_millis() as u64))
}

impl Aged {
    /// Of the index in `dir`.
    pub fn count(dir: &Path, policy: &Policy) -> Result<Self, ferrymq_state::Error> {
        let state = State::open_read_only(dir)?;
        let since = |age: Duration| Timestamp(now().0.saturating_sub(age.as_millis() as u64));
        let (messages, since) = (state.stored_before(since(policy.age))?, since(policy.half_age_max));
        let mut halves = state.halves();
        let open_transactions =
            halves.try_fold(0, |count, it| it.map(|(_, it)| count + u64::from(it.stored_millis < since.0)))?;
        Ok(Self { messages, open_transactions })
    }

    /// `last_millis` is the time of the backup's last entry.
    pub fn describe(&self, policy: &Policy, last_millis: Option<u64>) -> String {
        let gap = last_millis.map_or(Duration::ZERO, |millis| now().since(Timestamp(millis)));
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
