//! The statistics of this node alone, for its metrics and for its siblings.
//!
//! Nothing here checks a caller or waits for a majority: each answer is as far as this node has applied.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use ferrymq_model::{Position, Timestamp};
use ferrymq_proto::siblings::{Query, ReportRequest, Series, Window, report_request};
use ferrymq_state::{Due, Progress, TopicTotals};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::counters::split_key;
use super::history::{History, TICK_MILLIS};
use super::meters::Meters;
use super::{Counters, Counts, MeterReading, Pulling, TransactionCounters, merge_pulls};
use crate::session::SessionTable;
use crate::{Lane, Log, Result, Siblings};

/// Totals of more topics and subscriptions than this are used again for a while.
const FRESH_ROWS_MAX: usize = 1000;
const REUSE_FOR: Duration = Duration::from_secs(10);
/// The wait for the siblings' pulls. It is short, since a scrape matters most when another node is in trouble.
const PULLS_TIMEOUT: Duration = Duration::from_millis(500);

/// The totals of all topics and consumer groups, which take a read of every queue.
pub struct Totals {
    pub topics: Vec<TopicTotals>,
    pub progress: Vec<Progress>,
}

/// The ages of the oldest things in the log, which take only a few reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ages {
    /// When the oldest message in the log was stored.
    pub oldest_message: Option<Timestamp>,
    /// When the oldest open transaction began.
    pub oldest_half: Option<Timestamp>,
    /// How long the next timer has been due.
    pub timer_delay: Duration,
}

/// The statistics of this node, for its metrics and for its siblings.
pub struct NodeStatistics {
    log: Arc<Log>,
    counters: Arc<Counters>,
    sessions: Arc<SessionTable>,
    pub(super) siblings: Arc<dyn Siblings>,
    /// The histories of the timers that were set, and of those that have ended.
    timers: Mutex<[History; 2]>,
    started: OnceLock<Timestamp>,
    /// The last large totals. The lock is held while totals are read, so that there is one such read at a time.
    last_totals: tokio::sync::Mutex<Option<(Instant, Arc<Totals>)>>,
    /// No half and no timer will ever be before these.
    starts: Mutex<(Position, Due)>,
}

impl NodeStatistics {
    pub(crate) fn new(
        log: Arc<Log>,
        counters: Arc<Counters>,
        sessions: Arc<SessionTable>,
        siblings: Arc<dyn Siblings>,
    ) -> Self {
        let (timers, started, last_totals, starts) = Default::default();
        Self { log, counters, sessions, siblings, timers, started, last_totals, starts }
    }

    pub fn transaction_counters(&self) -> &TransactionCounters {
        &self.counters.transactions
    }

    /// Returns what this node has served so far.
    pub fn readings(&self, series: Series) -> Vec<MeterReading> {
        self.meters(series).readings()
    }

    /// Returns the timers that were set since then, and those that have ended. Every replica sees all of them.
    pub(super) fn timer_traffic(&self, since: Timestamp) -> [Window; 2] {
        let (histories, counts) = (self.timers.lock(), self.timer_counts());
        [0, 1].map(|which| histories[which].window(counts[which], since, self.uptime()))
    }

    /// Returns the time from when this node began to count, to now.
    pub fn uptime(&self) -> std::ops::Range<Timestamp> {
        let now = self.log.now();
        *self.started.get_or_init(|| now)..now
    }

    fn meters(&self, series: Series) -> &Meters {
        match series {
            Series::Sent => &self.counters.sent,
            Series::Delivered => &self.counters.delivered,
            Series::Missed => &self.counters.missed,
        }
    }

    /// Returns one window for each query.
    pub fn windows(&self, queries: &[Query]) -> Vec<Window> {
        let window =
            |it: &Query| self.meters(it.series()).window(it.key.as_deref(), Timestamp(it.since_millis), self.uptime());
        queries.iter().map(window).collect()
    }

    fn timer_counts(&self) -> [Counts; 2] {
        self.log.state.timer_counts().map(|messages| Counts { messages, ..Counts::default() })
    }

    /// Records the history of every counter, from which the windows are computed.
    pub(crate) async fn keep_sampling(self: Arc<Self>) -> Infallible {
        loop {
            let wait = TICK_MILLIS - self.uptime().end.0 % TICK_MILLIS;
            tokio::time::sleep(Duration::from_millis(wait)).await;
            // The tick is rounded to the nearest, since the sleep goes by another clock.
            let tick = Timestamp((self.log.now().0 + TICK_MILLIS / 2) / TICK_MILLIS * TICK_MILLIS);
            let statistics = self.clone();
            _ = ferrymq_raft::spawn_blocking(move || statistics.sample(tick)).await;
        }
    }

    fn sample(&self, tick: Timestamp) {
        let exists = |key: &str| {
            let (catalog, (topic, group)) = (self.log.catalog(), split_key(key));
            catalog.find_topic(topic).is_some() && group.is_none_or(|group| catalog.consumer_group(group).is_some())
        };
        self.counters.sent.sample(tick, exists);
        self.counters.delivered.sample(tick, exists);
        self.counters.missed.sample(tick, |_| true);
        let counts = self.timer_counts();
        self.timers.lock().iter_mut().zip(counts).for_each(|(history, counts)| history.record(tick, counts));
    }

    /// The queues that clients pull on this node.
    pub fn pulls(&self, consumer_group: Option<&str>) -> Vec<Pulling> {
        let sessions = self.sessions.all();
        sessions.iter().flat_map(|session| session.pulling(consumer_group)).collect()
    }

    /// The queues that clients pull on the other nodes of the group, for [`merge_pulls`].
    pub async fn pulls_elsewhere(&self, consumer_group: Option<&str>) -> Vec<Pulling> {
        let pulls = Some(report_request::Pulls { consumer_group: consumer_group.map(str::to_owned) });
        let reports = self.siblings.reports(ReportRequest { pulls, ..Default::default() }).await;
        reports.into_iter().flat_map(|report| report.pulls).collect()
    }

    /// Returns the progress of one consumer group, or with `None` of all, with the pulls on this node.
    pub async fn progress(&self, consumer_group: Option<&str>) -> Result<Vec<Progress>> {
        let (only, now) = (consumer_group.map(str::to_owned), self.log.now());
        let read = self.log.read(Lane::Cold, move |reader| Ok(reader.state.progress(only.as_deref(), now)?));
        let mut progress = read.await?;
        merge_pulls(&mut progress, self.pulls(consumer_group));
        Ok(progress)
    }

    /// Large totals may be 10 s old.
    pub async fn totals(&self) -> Result<Arc<Totals>> {
        let mut last = self.last_totals.lock().await;
        if let Some((_, totals)) = last.as_ref().filter(|(taken, _)| taken.elapsed() < REUSE_FOR) {
            return Ok(totals.clone());
        }
        let topics = self.topic_totals().await?;
        let mut progress = self.progress(None).await?;
        if !progress.is_empty() {
            merge_pulls(&mut progress, timeout(PULLS_TIMEOUT, self.pulls_elsewhere(None)).await.unwrap_or_default());
        }
        let totals = Arc::new(Totals { topics, progress });
        *last =
            (totals.topics.len() + totals.progress.len() > FRESH_ROWS_MAX).then(|| (Instant::now(), totals.clone()));
        Ok(totals)
    }

    pub async fn ages(&self) -> Result<Ages> {
        let (half_start, timer_start) = *self.starts.lock();
        let applied = self.log.replica.applied_index().and_then(|index| Position::new(index, 0)).unwrap_or_default();
        let (present, now) = (Due { time: self.log.state.time(), ..Due::default() }, self.log.now());
        let read = self.log.read(Lane::Cold, move |reader| {
            let timer = reader.state.timers(timer_start).next().transpose()?.map(|timer| timer.due);
            Ok((reader.state.first_stored()?, reader.state.first_half(half_start)?, timer))
        });
        let (oldest_message, half, timer) = read.await?;
        *self.starts.lock() =
            (half.map_or(applied, |(position, _)| position), timer.map_or(present, |due| due.min(present)));
        let timer_delay = timer.map_or(Duration::ZERO, |due| now.since(due.time));
        Ok(Ages { oldest_message, oldest_half: half.map(|(_, stored)| stored), timer_delay })
    }

    pub async fn topic_totals(&self) -> Result<Vec<TopicTotals>> {
        self.log.read(Lane::Cold, |reader| Ok(reader.state.topic_totals()?)).await
    }
}
