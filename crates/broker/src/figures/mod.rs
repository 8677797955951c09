//! What a node measures beside the log: traffic and latency. All of it starts anew with the node.

mod history;
mod latency;
mod meters;
mod siblings;
mod survey;

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ferrymq_access::{Caller, Resource};
use ferrymq_model::Timestamp;
use ferrymq_model::access::Actions;
pub use ferrymq_proto::siblings::{Query, Series, Window};
use parking_lot::Mutex;

pub use self::history::Counts;
use self::history::{History, TICK_MILLIS};
pub use self::latency::{LATENCY_BOUNDS_MILLIS, Latencies, Latency, RequestKind};
use self::meters::Meters;
pub use self::meters::{Reading, SendKind};
pub use self::survey::{Glance, Survey};
use crate::{Broker, Delivery, Error};

#[derive(Default)]
pub(crate) struct Figures {
    pub sent: Meters,
    delivered: Meters,
    missed: Meters,
    latencies: Latencies,
    pub transactions: Arc<TransactionCounters>,
    /// Of the timers that were set, and of those that have ended.
    timers: Mutex<[History; 2]>,
    started: std::sync::OnceLock<Timestamp>,
    siblings: siblings::Channels,
    surveyor: survey::Surveyor,
}

/// What has gone through this node.
#[derive(Default)]
pub struct TransactionCounters {
    pub commits: AtomicU64,
    pub rollbacks: AtomicU64,
    pub checks: AtomicU64,
}

impl TransactionCounters {
    pub(crate) fn count_decision(&self, commit: bool) {
        if commit { &self.commits } else { &self.rollbacks }.fetch_add(1, Ordering::Relaxed);
    }
}

/// The key of [`Series::Delivered`].
pub fn delivery_key(topic: &str, consumer_group: &str) -> String {
    [topic, consumer_group].join("@")
}

/// The topic, and the consumer group if it is a [`delivery_key`].
fn split_key(key: &str) -> (&str, Option<&str>) {
    key.split_once('@').map_or((key, None), |(topic, group)| (topic, Some(group)))
}

/// So many a second.
pub fn rate(count: u64, millis: u64) -> f64 {
    count as f64 * 1000.0 / millis.max(1000) as f64
}

impl Figures {
    /// For the answer to a pull or a receive.
    pub fn count_poll<'a>(&self, group: &str, topic: &str, found: impl ExactSizeIterator<Item = &'a Delivery>) {
        let messages = found.len() as u64;
        let meter =
            if messages == 0 { self.missed.meter("") } else { self.delivered.meter(&delivery_key(topic, group)) };
        meter.count(SendKind::Normal, messages, found.map(|it| it.message.body.bytes().len() as u64).sum());
    }
}

impl Broker {
    pub fn latencies(&self) -> &Latencies {
        &self.figures.latencies
    }

    pub fn transaction_counters(&self) -> &TransactionCounters {
        &self.figures.transactions
    }

    /// What this node has served so far.
    pub fn readings(&self, series: Series) -> Vec<Reading> {
        self.meters(series).readings()
    }

    /// One window for each query, of all nodes of the group that answer.
    pub async fn traffic(&self, caller: &Caller, queries: Vec<Query>) -> Result<Vec<Window>, Error> {
        for query in &queries {
            let Some(key) = &query.key else {
                self.guard().check(caller, Actions::OBSERVE, Resource::Cluster)?;
                continue;
            };
            let (topic, group) = split_key(key);
            self.guard().check_shown(caller, Resource::Topic(topic))?;
            group.map(|group| self.guard().check_shown(caller, Resource::ConsumerGroup(group))).transpose()?;
        }
        let mut sums = self.windows(&queries);
        for windows in self.windows_of_siblings(queries).await {
            for (sum, part) in sums.iter_mut().zip(windows) {
                (sum.messages, sum.bytes) = (sum.messages + part.messages, sum.bytes + part.bytes);
                (sum.requests, sum.millis) = (sum.requests + part.requests, sum.millis.max(part.millis));
            }
        }
        Ok(sums)
    }

    /// The timers that were set since then, and those that have ended. Every replica sees all of them.
    pub fn timer_traffic(&self, since: Timestamp) -> [Window; 2] {
        let (histories, counts) = (self.figures.timers.lock(), self.timer_counts());
        [0, 1].map(|which| histories[which].window(counts[which], since, self.uptime()))
    }

    /// From when this node began to count, to now.
    pub fn uptime(&self) -> std::ops::Range<Timestamp> {
        let now = self.now();
        *self.figures.started.get_or_init(|| now)..now
    }

    fn meters(&self, series: Series) -> &Meters {
        match series {
            Series::Sent => &self.figures.sent,
            Series::Delivered => &self.figures.delivered,
            Series::Missed => &self.figures.missed,
        }
    }

    /// One window for each query, of this node alone.
    pub fn windows(&self, queries: &[Query]) -> Vec<Window> {
        let window =
            |it: &Query| self.meters(it.series()).window(it.key.as_deref(), Timestamp(it.since_millis), self.uptime());
        queries.iter().map(window).collect()
    }

    fn timer_counts(&self) -> [Counts; 2] {
        self.state.timer_counts().map(|messages| Counts { messages, ..Counts::default() })
    }

    /// Without this, every window reaches back to the start.
    pub async fn keep_sampling(self: Arc<Self>) -> Infallible {
        loop {
            let wait = TICK_MILLIS - self.uptime().end.0 % TICK_MILLIS;
            tokio::time::sleep(Duration::from_millis(wait)).await;
            // To the nearest, since the sleep is by another clock.
            let tick = Timestamp((self.now().0 + TICK_MILLIS / 2) / TICK_MILLIS * TICK_MILLIS);
            let broker = self.clone();
            _ = tokio::task::spawn_blocking(move || broker.sample(tick)).await;
        }
    }

    fn sample(&self, tick: Timestamp) {
        let exists = |key: &str| {
            let (catalog, (topic, group)) = (self.catalog(), split_key(key));
            catalog.find_topic(topic).is_some() && group.is_none_or(|group| catalog.consumer_group(group).is_some())
        };
        self.figures.sent.sample(tick, exists);
        self.figures.delivered.sample(tick, exists);
        self.figures.missed.sample(tick, |_| true);
        let counts = self.timer_counts();
        self.figures.timers.lock().iter_mut().zip(counts).for_each(|(history, counts)| history.record(tick, counts));
    }
}
