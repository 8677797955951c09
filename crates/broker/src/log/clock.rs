//! Keeps the group's time: gaps in its service, the grace that follows them, and an operator's confirmation of the
//! clocks.
//!
//! An idle leader still writes now and then, so a long time without an entry always means that the group was down.

use std::convert::Infallible;
use std::time::Duration;

use ferrymq_model::Timestamp;
use ferrymq_raft::{Change, ChangeError, GAP_MIN};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::{REWINDING_LEVEL, pb};
use tokio::time::sleep;

use super::Log;
use crate::{Policy, millis};

const LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// The wait before a restart, which is long enough for the answer to reach the operator.
const RESTART_DELAY: Duration = Duration::from_millis(500);

/// After a gap, nothing expires or is abandoned for as long as the gap was, up to the policy's limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grace {
    pub gap: Duration,
    pub until: Timestamp,
}

impl Log {
    pub fn grace(&self, policy: &Policy) -> Option<Grace> {
        let (now, applied) = (self.now(), Timestamp(self.replica.applied_millis()));
        // A gap that no entry has ended yet counts too.
        let open = (applied.0 > 0 && now.since(applied) > GAP_MIN).then_some(applied.0..now.0);
        let graces = self.replica.gaps().into_iter().chain(open).map(|gap| {
            let len = gap.end - gap.start;
            let until = Timestamp(gap.end).plus_millis(len.min(policy.grace_millis));
            Grace { gap: Duration::from_millis(len), until }
        });
        graces.filter(|grace| grace.until > now).max_by_key(|grace| grace.until)
    }

    /// Adjusts a timer's due time, which its sender has named by the wall clocks. While applied time is ahead of those,
    /// the due time becomes the delay until then.
    pub fn translate_due_time(&self, kind: &mut Kind) {
        if let Kind::Append(pb::Append { delay: Some(delay), .. }) = kind
            && delay.until_millis > 0
            && let Some(after_millis) = self.replica.delay_until(delay.until_millis)
        {
            *delay = pb::Delay { after_millis: after_millis.max(delay.after_millis), until_millis: 0 };
        }
    }

    /// Writes now and then, so that an idle group can be told from one that was stopped, and finishes a rewind of the
    /// time. It is a duty of the leader.
    pub async fn keep_time(&self) -> Infallible {
        loop {
            let is_silent = self.now().0.saturating_sub(self.replica.applied_millis()) >= millis(GAP_MIN / 2);
            let written = match self.state.is_retiming() {
                true => self.propose(Kind::Retime(pb::Retime {})).await.is_ok(),
                false => is_silent && self.settle().await.is_ok(),
            };
            if !written {
                sleep(LOOK_INTERVAL).await;
            }
        }
    }

    /// Has every member go by its wall clock as it is now, and brings applied time back if it is ahead of that. Returns
    /// by how much.
    pub async fn confirm_clock(&self) -> Result<Duration, ChangeError> {
        let unavailable = |cause: crate::Error| ChangeError::Unavailable(cause.to_string());
        let (may_rewind, before) = (self.replica.level() >= REWINDING_LEVEL, self.state.last_rewind());
        self.replica.change(Change::ConfirmClock { may_rewind }).await?;
        self.settle().await.map_err(unavailable)?;
        if let Some(rewind) = self.state.last_rewind().filter(|&rewind| Some(rewind) != before) {
            return Ok(Duration::from_millis(rewind.by_millis));
        }
        self.barrier().await.map_err(unavailable)?;
        match self.replica.lead_millis() {
            0 => Ok(Duration::ZERO),
            _ if may_rewind => {
                Err(ChangeError::Unavailable("its time is still ahead of the clocks; ask again".to_owned()))
            }
            _ => Err(ChangeError::Refused("to bring the group's time back, upgrade every member first".to_owned())),
        }
    }

    /// Returns once the group's time has been brought back. Much of what a node remembers has times in it, so it has to
    /// restart.
    pub async fn await_rewind(&self) {
        _ = self.readiness().wait_for(|&ready| ready).await;
        let known = self.state.last_rewind();
        while self.state.last_rewind() == known {
            sleep(LOOK_INTERVAL).await;
        }
        sleep(RESTART_DELAY).await;
    }
}
