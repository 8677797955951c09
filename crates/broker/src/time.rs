//! Gaps in a group's service and the grace that follows them, and an operator's word on the clocks.

use std::convert::Infallible;
use std::time::Duration;

use ferrymq_model::Timestamp;
use ferrymq_raft::{Change, ChangeError, GAP_MIN};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::{REWINDING_LEVEL, pb};
use tokio::time::sleep;

use crate::options::millis;
use crate::{Broker, Policy};

const LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// Long enough for the answer to reach the operator.
const RESTART_DELAY: Duration = Duration::from_millis(500);

/// After a gap, nothing expires or is abandoned for as long as the gap was, up to the policy's limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grace {
    pub gap: Duration,
    pub until: Timestamp,
}

impl Broker {
    pub fn grace(&self, policy: &Policy) -> Option<Grace> {
        let (now, applied) = (self.now(), Timestamp(self.replica.applied_millis()));
        // No entry has ended this one yet.
        let open = (applied.0 > 0 && now.since(applied) > GAP_MIN).then_some(applied.0..now.0);
        let graces = self.replica.gaps().into_iter().chain(open).map(|gap| {
            let len = Duration::from_millis(gap.end - gap.start);
            Grace { gap: len, until: Timestamp(gap.end) + len.min(policy.grace) }
        });
        graces.filter(|grace| grace.until > now).max_by_key(|grace| grace.until)
    }

    /// A sender names a time by the clocks. While applied time is ahead of them, that becomes the delay until then.
    pub(crate) fn translate_due_time(&self, kind: &mut Kind) {
        if let Kind::Append(pb::Append { delay: Some(delay), .. }) = kind
            && delay.until_millis > 0
            && let Some(after_millis) = self.replica.delay_until(delay.until_millis)
        {
            *delay = pb::Delay { after_millis: after_millis.max(delay.after_millis), until_millis: 0 };
        }
    }

    /// A duty: writes now and then, so that an idle group can be told from one that was stopped, and finishes a rewind.
    pub(crate) async fn keep_time(&self) -> Infallible {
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

    /// Returns once time has been brought back. Much of what a node remembers has times in it, so it starts again.
    pub(crate) async fn await_rewind(&self) {
        _ = self.readiness().wait_for(|&ready| ready).await;
        let known = self.state.last_rewind();
        while self.state.last_rewind() == known {
            sleep(LOOK_INTERVAL).await;
        }
        sleep(RESTART_DELAY).await;
    }
}
