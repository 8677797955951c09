//! Follows a schedule in the state, such as that of the timers, and proposes what is due.
//!
//! One command is in flight at a time. An item that cannot be read holds up no other, and is tried again later.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ferrymq_model::{Message, Timestamp};
use ferrymq_state::Due;
use ferrymq_state::pb::command::Kind;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::{Error, Lane, Log, Reader, Result, again};

/// The longest sleep. The wall clock can be stepped, so a long wait looks at it again this often.
const NAP_MAX: Duration = Duration::from_millis(500);
const FAILURE_PAUSE: Duration = Duration::from_millis(200);
/// How long it takes until the items that could not be read are tried again.
const RESCAN_AFTER: Duration = Duration::from_secs(10);

/// The earliest time at which a schedule is known to have work.
#[derive(Default)]
pub(crate) struct Alarm {
    millis: AtomicU64,
    moved: Notify,
}

impl Alarm {
    pub fn set(&self, time: Timestamp) {
        if self.millis.fetch_min(time.0, Ordering::SeqCst) > time.0 {
            self.moved.notify_one();
        }
    }

    /// Proposes a round each time that the alarm rings. `look` gets where to start and the time, and gathers what is
    /// due by then.
    pub async fn follow(
        &self,
        log: &Log,
        look: impl Fn(&Reader, Due, Timestamp) -> Result<Round> + Clone + Send + 'static,
    ) -> Infallible {
        let (mut start, mut rescan_at) = (Due::default(), Timestamp::MAX);
        self.set(Timestamp(0));
        loop {
            self.ring(|| log.now()).await;
            let (now, look) = (log.now(), look.clone());
            if now >= rescan_at {
                (start, rescan_at) = (Due::default(), Timestamp::MAX);
            }
            // Whatever is added from here on comes after this.
            let horizon = Due { time: log.state.time(), ..Due::default() };
            let round = async {
                let round = log.read(Lane::Duty, move |reader| again(|| look(reader, start, now))).await?;
                if let Some(command) = round.command {
                    log.propose_with(command, &round.attached).await?;
                }
                Ok::<_, Error>((round.head, round.has_skipped))
            };
            match round.await {
                Ok((head, has_skipped)) => {
                    start = head.map_or(horizon, |head| head.min(horizon));
                    if has_skipped {
                        rescan_at = rescan_at.min(now + RESCAN_AFTER);
                    }
                    self.set(head.map_or(rescan_at, |head| head.time.min(rescan_at)));
                }
                Err(cause) => {
                    // A full disk is reported once, by its own node.
                    if !matches!(cause, Error::DiskFull(_)) {
                        tracing::warn!(%cause, "a duty has failed, and will be tried again");
                    }
                    sleep(FAILURE_PAUSE).await;
                    self.set(now);
                }
            }
        }
    }

    /// Waits for the time, and clears it.
    async fn ring(&self, now: impl Fn() -> Timestamp) {
        loop {
            let left = Timestamp(self.millis.load(Ordering::SeqCst)).since(now());
            if left.is_zero() {
                return self.millis.store(u64::MAX, Ordering::SeqCst);
            }
            _ = timeout(left.min(NAP_MAX), self.moved.notified()).await;
        }
    }
}

/// The result of one look at the head of a schedule.
#[derive(Default)]
pub(crate) struct Round {
    pub command: Option<Kind>,
    pub attached: Vec<Message>,
    /// The first item that was neither done nor skipped.
    pub head: Option<Due>,
    pub has_skipped: bool,
}
