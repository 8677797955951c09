//! The leader's duty of retention: decides how far the log is to be trimmed, and for which reason.
//!
//! | Reason | What goes |
//! |---|---|
//! | A deadline, or the size | All that is not pending |
//! | The age, where it is no deadline | What is consumed |
//! | A disk that is short of room | What is past the age, and then what is consumed |

mod expire;
mod plan;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use ferrymq_model::Timestamp;
use ferrymq_proto::raft::report::HeldFloor;
use ferrymq_raft::LocalMember;
use ferrymq_state::pb::command::Kind;
use ferrymq_state::{KEEPING_LEVEL, Sweeper, Want};
use tokio::time::{Instant, sleep, sleep_until};

use self::expire::{Losses, Spared};
use self::plan::{TrimPlanner, gains_all_the_way};
use crate::leases::SUBSCRIBER_IDLE_MAX;
use crate::{Error, Lane, Log, Policy, Reader, Result, millis};

/// How often a node compares the log with the room for it, whatever `retention.interval` is.
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// An upper bound on the bytes that the log adds to the body of a pending message.
const BODY_OVERHEAD: u64 = 64;
/// Sends are refused once the log exceeds its share by an eighth of `retention.size`, or by this if it is more.
const EXCESS_LEN_MIN: u64 = 16 << 20;
/// Entries without a new message are worth a trim once there are this many, beyond those that carrying takes.
const QUIET_ENTRIES_MIN: u64 = 1024;
const NEWS_ENTRIES_MAX: usize = 1024;
const SWEEPS_MAX: usize = 64;

/// What one leader remembers between its rounds.
struct Rounds<'a> {
    retention: &'a Retention,
    /// The entries before this one are known to hold no messages but copies.
    quiet_end: u64,
    planner: TrimPlanner,
    sweeper: Sweeper,
}

/// The leader's report of a held floor, which is withdrawn when the node stops leading.
struct Report<'a>(&'a LocalMember, Option<HeldFloor>);

impl Report<'_> {
    fn set(&mut self, held: Option<HeldFloor>) {
        if let Some(HeldFloor { cause, fix }) = held.as_ref().filter(|_| self.1.is_none()) {
            tracing::warn!(cause, fix, "retention cannot go on");
        }
        self.0.set_held_floor(held.clone());
        self.1 = held;
    }
}

impl Drop for Report<'_> {
    fn drop(&mut self) {
        self.set(None);
    }
}

/// The part that keeps the log within its age and its size.
pub(crate) struct Retention {
    pub log: Arc<Log>,
    pub interval: Duration,
}

impl Retention {
    pub async fn keep_retention(&self) -> Infallible {
        let mut report = Report(self.log.replica.local(), None);
        let (planner, sweeper) = Default::default();
        let mut rounds = Rounds { retention: self, quiet_end: 0, planner, sweeper };
        let mut due = Instant::now() + self.interval;
        loop {
            sleep_until(due.min(Instant::now() + LOOK_INTERVAL)).await;
            let is_due = due <= Instant::now();
            if !is_due && !self.is_pressed() {
                continue;
            }
            match rounds.round(is_due).await {
                Ok(held) => report.set(held),
                Err(Error::DiskFull(node)) => report.set(Some(HeldFloor {
                    cause: format!("node {node} has no room left to carry timers and unconsumed messages forward"),
                    fix: format!("Free some space on node {node}, or start it on an empty disk."),
                })),
                Err(cause) => tracing::warn!(%cause, "retention has failed, and will be tried again"),
            }
            if is_due {
                due = Instant::now() + self.interval;
            }
        }
    }

    /// Holds sends back while they outrun retention, so that the size is a bound. It runs on every node.
    pub async fn keep_within_size(self: Arc<Self>) -> Infallible {
        loop {
            sleep(LOOK_INTERVAL).await;
            let policy = self.log.policy().ok();
            let limit = policy.and_then(|it| Some(self.log_share(&it)? + (it.len_max? / 8).max(EXCESS_LEN_MIN)));
            let is_over = match limit.filter(|&limit| self.log.replica.local().usage().log_len > limit) {
                Some(limit) => self.first_within(Some(limit)).await.is_ok_and(|first| first > self.log.state.floor()),
                None => false,
            };
            self.log.room.is_oversized.store(is_over, Ordering::Relaxed);
        }
    }

    /// Whether a disk that runs short would get its next segment from what is consumed.
    pub async fn can_make_room(&self) -> Result<bool> {
        let usage = self.log.replica.local().usage();
        // The newest segment takes its whole length from the start.
        let needed = self.first_within(Some(usage.log_len.saturating_sub(2 * usage.segment_len))).await?;
        Ok(needed > self.log.state.floor() && gains_all_the_way(&self.log, needed).await?)
    }

    /// Whether the log's files are longer than the size or the disks allow.
    fn is_pressed(&self) -> bool {
        let share = self.log.policy().ok().and_then(|policy| self.log_share(&policy));
        let usage = self.log.replica.local().usage();
        let len_max =
            share.map(|share| share + usage.segment_len).into_iter().chain(self.log.replica.space().log_len_max);
        len_max.min().is_some_and(|len_max| usage.log_len > len_max)
    }

    /// Returns the bytes that the log may take, which is what the index leaves of `retention.size`.
    fn log_share(&self, policy: &Policy) -> Option<u64> {
        let (len_max, pending) = (policy.len_max?, self.log.state.pending());
        let share = len_max.saturating_sub(self.log.replica.local().usage().index_len.whole).max(len_max / 4);
        // Retries can exceed their quota. If pending bodies filled the log, it would be rewritten over and over.
        Some(share.max(2 * (pending.len + (pending.timers + pending.halves) * BODY_OVERHEAD)))
    }

    async fn first_within(&self, len_max: Option<u64>) -> Result<u64> {
        let Some(len_max) = len_max else { return Ok(0) };
        self.log.replica.first_within(len_max).await.map_err(|cause| Error::Storage(cause.to_string()))
    }

    async fn first_since(&self, since: Timestamp) -> u64 {
        let state = self.log.state.clone();
        self.log.replica.first_young(move |index, stamp| state.stored_time(index, stamp) < since).await
    }
}

impl Rounds<'_> {
    /// Returns what holds the floor, if that matters. A round that is not due only makes room.
    async fn round(&mut self, is_due: bool) -> Result<Option<HeldFloor>> {
        let retention = self.retention;
        let policy = match retention.log.policy() {
            Ok(policy) => policy,
            Err(node) => {
                let cause = format!("the settings of node {node} are unknown, and it may want more to be kept");
                return Ok(Some(HeldFloor { cause, fix: format!("Start node {node}, or remove it.") }));
            }
        };
        // The time is read first, so that a jump of the clock which is accepted in between counts as a gap.
        let (now, is_calm) = (retention.log.now(), retention.log.grace(&policy).is_none());
        let since = Timestamp(if is_calm { now.0.saturating_sub(policy.age_millis) } else { 0 });
        if is_due {
            self.note_broadcasts(now, is_calm).await?;
        }
        let (mut losses, by_age) = (Losses::default(), retention.first_since(since).await);

        let mut target = retention.first_within(retention.log_share(&policy)).await?;
        if policy.is_deadline && (target > retention.log.state.floor() || self.is_worth_a_trim(by_age).await?) {
            target = target.max(by_age);
        }
        let mut held = retention.expire(target, Spared::Pending, &mut losses).await?;
        if policy.is_deadline {
            retention.expire_kept(since, &mut losses).await?;
        } else if is_due && by_age > retention.log.state.floor() {
            let target = self.planner.for_age(&retention.log, by_age, || retention.is_pressed()).await?;
            if self.is_worth_a_trim(target).await? {
                held = held.or(retention.expire(target, Spared::Wanted, &mut losses).await?);
            }
        }
        held = held.or(self.make_room(since, by_age, &mut losses).await?);
        if is_due && is_calm {
            self.sweep_index().await?;
        }
        Ok(held)
    }

    async fn make_room(&mut self, since: Timestamp, by_age: u64, losses: &mut Losses) -> Result<Option<HeldFloor>> {
        let retention = self.retention;
        let needed = retention.first_within(retention.log.replica.space().log_len_max).await?;
        if needed <= retention.log.state.floor() {
            return Ok(None);
        }
        let held = retention.expire(needed.min(by_age), Spared::Pending, losses).await?;
        if needed <= by_age || held.is_some() {
            return Ok(held);
        }
        retention.expire_kept(since, losses).await?;
        let (target, first_wanted) = self.planner.for_room(&retention.log, needed).await?;
        let held = retention.expire(target, Spared::Wanted, losses).await?;
        Ok(held.or_else(|| (target < needed).then(|| unconsumed(first_wanted))))
    }

    /// Whether a trim up to `target` would free more than earlier trims and carried copies. Those grow old too, and
    /// must not keep an idle group writing.
    async fn is_worth_a_trim(&mut self, target: u64) -> Result<bool> {
        let (floor, pending) = (self.retention.log.state.floor(), self.retention.log.state.pending());
        if target <= floor {
            return Ok(false);
        }
        if target - floor >= QUIET_ENTRIES_MIN + 4 * expire::carries_of(pending) {
            return Ok(true);
        }
        let mut entries = floor.max(self.quiet_end)..target;
        let look =
            move |reader: &Reader| Ok((reader.state.has_new_messages(&mut entries, NEWS_ENTRIES_MAX)?, entries.start));
        let has_news;
        (has_news, self.quiet_end) = self.retention.log.read(Lane::Duty, look).await?;
        Ok(has_news)
    }

    async fn note_broadcasts(&self, now: Timestamp, may_forget: bool) -> Result<()> {
        let retention = self.retention;
        let news = retention.log.read(Lane::Duty, move |reader| Ok(reader.state.broadcast_changes(now, may_forget)?));
        if let Some(news) = news.await?.filter(|_| retention.log.replica.level() >= KEEPING_LEVEL) {
            retention.log.propose(Kind::NoteBroadcasts(news)).await?;
        }
        Ok(())
    }

    async fn sweep_index(&mut self) -> Result<()> {
        for _ in 0..SWEEPS_MAX {
            let (mut moved, now, idle_max) =
                (self.sweeper.clone(), self.retention.log.now(), millis(SUBSCRIBER_IDLE_MAX));
            let look = move |reader: &Reader| Ok((moved.look(&reader.state, now, idle_max)?, moved));
            let command;
            (command, self.sweeper) = self.retention.log.read(Lane::Duty, look).await?;
            let Some(command) = command else { break };
            self.retention.log.propose(Kind::Sweep(command)).await?;
        }
        Ok(())
    }
}

/// Explains why no room can be made, from the oldest message that stays and its topic.
fn unconsumed(first: Option<(Arc<str>, Want)>) -> HeldFloor {
    let (oldest, fix) = match first {
        Some((topic, Want::Unconsumed(group))) => (
            format!("is in topic {topic}, and consumer group {group} has yet to consume it"),
            format!("Start its consumers, or run `ferrymq consumer seek {group} --topic {topic} --to end`"),
        ),
        Some((topic, Want::NoReader)) => {
            (format!("is in topic {topic}, which no consumer group reads"), format!("Consume or delete topic {topic}"))
        }
        Some((topic, Want::OtherReaders)) => (
            format!("is in topic {topic}, which has readers that keep their offsets elsewhere"),
            "Wait until it is past its age".to_owned(),
        ),
        Some((topic, Want::DeadLetter)) => {
            (format!("is a dead letter in topic {topic}"), format!("Redrive the letters, or delete topic {topic}"))
        }
        None => ("is a timer or an open transaction".to_owned(), "Recall timers, or wait for them".to_owned()),
    };
    HeldFloor {
        cause: format!("a disk is short of room, and most of the log is not consumed; the oldest message {oldest}"),
        fix: format!("{fix}. Or add space, or set `retention.age` or `retention.size` lower on every node."),
    }
}
