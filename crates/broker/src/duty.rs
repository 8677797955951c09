//! What the leader proposes because time has passed. Apply checks each duty again, so a late or repeated one from
//! a deposed leader does no harm.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ferrymq_model::{Message, Timestamp};
use ferrymq_state::Due;
use ferrymq_state::pb::command::Kind;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::reader::{Lane, Reader, again};
use crate::{Broker, Error};

/// The wall clock can be stepped, so a long wait looks at it again this often.
const NAP_MAX: Duration = Duration::from_millis(500);
const FAILURE_PAUSE: Duration = Duration::from_millis(200);
/// When to go back for what could not be read.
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

/// One look at the head of a schedule.
#[derive(Default)]
pub(crate) struct Round {
    pub command: Option<Kind>,
    pub attached: Vec<Message>,
    /// The first item that was neither done nor skipped.
    pub head: Option<Due>,
    pub has_skipped: bool,
}

impl Broker {
    pub(crate) async fn do_duties(self: Arc<Self>) -> Infallible {
        let (mut status, node) = (self.replica.status(), Some(self.raft_options.node_id));
        loop {
            // The sender lives in the replica, so neither wait fails.
            let term = status.wait_for(|status| status.leader == node).await.map_or(0, |status| status.term);
            tokio::select! {
                _ = status.wait_for(|status| status.leader != node || status.term != term) => {}
                never = self.release_timers() => match never {},
                never = self.check_halves() => match never {},
                never = self.keep_time() => match never {},
                never = self.keep_retention() => match never {},
                never = self.abandon_lost_bodies() => match never {},
                never = self.keep_stepping() => match never {},
                never = self.keep_retiring_queues() => match never {},
                never = self.keep_passing_on_retries() => match never {},
                never = self.mend_offsets() => match never {},
                never = self.watch_clients() => match never {},
            }
        }
    }

    /// `look` gets where to start and the time, and gathers what is due by then.
    pub(crate) async fn follow_schedule(
        &self,
        alarm: &Alarm,
        look: impl Fn(&Reader, Due, Timestamp) -> Result<Round, Error> + Clone + Send + 'static,
    ) -> Infallible {
        let (mut start, mut rescan_at) = (Due::default(), Timestamp::MAX);
        alarm.set(Timestamp(0));
        loop {
            alarm.ring(|| self.now()).await;
            let (now, look) = (self.now(), look.clone());
            if now >= rescan_at {
                (start, rescan_at) = (Due::default(), Timestamp::MAX);
            }
            // Whatever is added from here on comes after this.
            let horizon = Due { time: self.state.time(), ..Due::default() };
            let round = async {
                let round = self.reader.run(Lane::Duty, move |reader| again(|| look(reader, start, now))).await?;
                if let Some(command) = round.command {
                    self.propose_with(command, &round.attached).await?;
                }
                Ok::<_, Error>((round.head, round.has_skipped))
            };
            match round.await {
                Ok((head, has_skipped)) => {
                    start = head.map_or(horizon, |head| head.min(horizon));
                    if has_skipped {
                        rescan_at = rescan_at.min(now + RESCAN_AFTER);
                    }
                    alarm.set(head.map_or(rescan_at, |head| head.time.min(rescan_at)));
                }
                Err(cause) => {
                    // A full disk is reported once, by its own node.
                    if !matches!(cause, Error::DiskFull(_)) {
                        tracing::warn!(%cause, "a duty has failed, and will be tried again");
                    }
                    sleep(FAILURE_PAUSE).await;
                    alarm.set(now);
                }
            }
        }
    }
}
