//! What this node's replica holds, for metrics and for RocketMQ's tools.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_access::{Caller, Resource};
use ferrymq_model::{Position, Timestamp};
use ferrymq_state::{Due, Extent, Progress, TopicTotals};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use crate::reader::Lane;
use crate::{Broker, Error, merge_pulls};

/// A survey of more topics and subscriptions than this is used again for a while.
const FRESH_ROWS_MAX: usize = 1000;
const REUSE_FOR: Duration = Duration::from_secs(10);
/// A scrape matters most when another node is in trouble, so it hardly waits for one.
const PULLS_TIMEOUT: Duration = Duration::from_millis(500);

/// What takes a read of every queue.
pub struct Survey {
    pub topics: Vec<TopicTotals>,
    pub progress: Vec<Progress>,
}

/// What takes only a few reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Glance {
    /// When the oldest message in the log was stored.
    pub oldest_message: Option<Timestamp>,
    /// When the oldest open transaction began.
    pub oldest_half: Option<Timestamp>,
    /// How long the next timer has been due.
    pub timer_delay: Duration,
}

#[derive(Default)]
pub(super) struct Surveyor {
    /// Held during a survey, so that there is one at a time.
    last: tokio::sync::Mutex<Option<(Instant, Arc<Survey>)>>,
    /// No half and no timer will ever be before these.
    starts: Mutex<(Position, Due)>,
}

impl Broker {
    /// As far as this node has applied, so it needs no majority. A large one may be 10 s old.
    pub async fn survey(&self) -> Result<Arc<Survey>, Error> {
        let mut last = self.figures.surveyor.last.lock().await;
        if let Some((_, survey)) = last.as_ref().filter(|(taken, _)| taken.elapsed() < REUSE_FOR) {
            return Ok(survey.clone());
        }
        let topics = self.topic_totals().await?;
        let mut progress = self.local_progress().await?;
        if !progress.is_empty() {
            merge_pulls(&mut progress, timeout(PULLS_TIMEOUT, self.pulls_elsewhere(None)).await.unwrap_or_default());
        }
        let survey = Arc::new(Survey { topics, progress });
        *last =
            (survey.topics.len() + survey.progress.len() > FRESH_ROWS_MAX).then(|| (Instant::now(), survey.clone()));
        Ok(survey)
    }

    /// As far as this node has applied.
    pub async fn glance(&self) -> Result<Glance, Error> {
        let (half_start, timer_start) = *self.figures.surveyor.starts.lock();
        let applied = self.replica.applied_index().and_then(|index| Position::new(index, 0)).unwrap_or_default();
        let (present, now) = (Due { time: self.state.time(), ..Due::default() }, self.now());
        let read = self.reader.run(Lane::Cold, move |reader| {
            let timer = reader.state.timers(timer_start).next().transpose()?.map(|timer| timer.due);
            Ok((reader.state.first_stored()?, reader.state.first_half(half_start)?, timer))
        });
        let (oldest_message, half, timer) = read.await?;
        *self.figures.surveyor.starts.lock() =
            (half.map_or(applied, |(position, _)| position), timer.map_or(present, |due| due.min(present)));
        let timer_delay = timer.map_or(Duration::ZERO, |due| now.since(due.time));
        Ok(Glance { oldest_message, oldest_half: half.map(|(_, stored)| stored), timer_delay })
    }

    /// As far as this node has applied.
    pub async fn topic_totals(&self) -> Result<Vec<TopicTotals>, Error> {
        self.reader.run(Lane::Cold, |reader| Ok(reader.state.topic_totals()?)).await
    }

    pub async fn disk_figures(&self) -> ferrymq_raft::DiskStats {
        self.replica.local().disk_stats().await
    }

    /// By queue.
    pub async fn extents(&self, caller: &Caller, topic: &str) -> Result<Vec<Extent>, Error> {
        let topic = self.topic(caller, topic).await?;
        self.reader.run(Lane::Cold, move |reader| Ok(reader.state.extents(&topic)?)).await
    }

    /// Those that have an offset in the topic or subscribe to it, and that the caller has any grant on.
    pub async fn consumer_groups_of(&self, caller: &Caller, topic: &str) -> Result<BTreeSet<String>, Error> {
        let (id, name) = (self.topic(caller, topic).await?.id, topic.to_owned());
        let mut groups = self.reader.run(Lane::Cold, move |it| Ok(it.state.consumer_groups_of(&name, id)?)).await?;
        groups.retain(|group| self.guard().shows(caller, Resource::ConsumerGroup(group)));
        Ok(groups)
    }
}
