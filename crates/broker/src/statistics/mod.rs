//! What a node measures beside the log, which is traffic and latency, and what tools ask about queues and consumer
//! groups.
//!
//! The counters start anew with the node. Tools ask one node, so that node adds what its siblings report.

mod counters;
mod history;
mod latency;
mod meters;
mod node;
mod progress;

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_access::{Caller, Guard, Resource};
use ferrymq_model::Timestamp;
use ferrymq_model::access::Actions;
use ferrymq_proto::siblings::ReportRequest;
pub use ferrymq_proto::siblings::{Query, Series, Window};
use ferrymq_raft::DiskStats;
use ferrymq_state::{Extent, Progress};

pub(crate) use self::counters::Counters;
use self::counters::split_key;
pub use self::counters::{TransactionCounters, delivery_key};
pub use self::history::Counts;
pub use self::latency::{LATENCY_BOUNDS_MILLIS, Latencies, Latency, RequestKind};
pub use self::meters::{MeterReading, SendKind};
pub use self::node::{Ages, NodeStatistics, Totals};
pub use self::progress::{Pulling, merge_pulls};
use crate::clients::may_know_of;
use crate::{Lane, Log, Result, Topics, millis};

/// Returns the count per second.
pub fn rate(count: u64, millis: u64) -> f64 {
    count as f64 * 1000.0 / millis.max(1000) as f64
}

/// What RocketMQ's tools are told of this node, beside the traffic.
pub struct Runtime {
    pub uptime: Range<Timestamp>,
    pub ages: Ages,
    pub disk: DiskStats,
    /// The number of pending timers.
    pub timers: u64,
    /// The timers that were set, and those that have ended.
    pub timer_traffic: [Window; 2],
}

/// The part that answers what tools ask about traffic, queues and consumer groups.
pub struct Statistics {
    pub(crate) log: Arc<Log>,
    pub(crate) guard: Arc<Guard>,
    pub(crate) topics: Arc<Topics>,
    pub(crate) node: Arc<NodeStatistics>,
}

impl Statistics {
    /// Returns one window for each query, summed over all nodes of the group that answer.
    pub async fn traffic(&self, caller: &Caller, queries: Vec<Query>) -> Result<Vec<Window>> {
        for query in &queries {
            let Some(key) = &query.key else {
                self.guard.check(caller, Actions::OBSERVE, Resource::Cluster)?;
                continue;
            };
            let (topic, group) = split_key(key);
            self.guard.check_shown(caller, Resource::Topic(topic))?;
            group.map(|group| self.guard.check_shown(caller, Resource::ConsumerGroup(group))).transpose()?;
        }
        let mut sums = self.node.windows(&queries);
        for report in self.node.siblings.reports(ReportRequest { queries, ..Default::default() }).await {
            for (sum, part) in sums.iter_mut().zip(report.windows) {
                (sum.messages, sum.bytes) = (sum.messages + part.messages, sum.bytes + part.bytes);
                (sum.requests, sum.millis) = (sum.requests + part.requests, sum.millis.max(part.millis));
            }
        }
        Ok(sums)
    }

    /// Returns the progress of one consumer group, or with `None` of all, in the topics that the caller may know of. It
    /// includes all that was committed before the call, and the pulls on this node; [`merge_pulls`] adds those of other
    /// nodes.
    pub async fn progress(&self, caller: &Caller, consumer_group: Option<&str>) -> Result<Vec<Progress>> {
        consumer_group.map(|group| self.guard.check_shown(caller, Resource::ConsumerGroup(group))).transpose()?;
        self.log.barrier_for(consumer_group).await?;
        let mut progress = self.node.progress(consumer_group).await?;
        progress.retain(|it| may_know_of(&self.guard, caller, &it.consumer_group, &it.topic));
        Ok(progress)
    }

    /// Returns the pulls of a consumer group on the other nodes, for [`merge_pulls`].
    pub async fn pulls_elsewhere(&self, caller: &Caller, consumer_group: &str) -> Vec<Pulling> {
        let mut pulls = self.node.pulls_elsewhere(Some(consumer_group)).await;
        pulls.retain(|pull| {
            pull.queue.as_ref().is_some_and(|it| may_know_of(&self.guard, caller, consumer_group, &it.topic))
        });
        pulls
    }

    /// Describes this node. The timers' traffic is that of the last `span`.
    pub async fn runtime(&self, caller: &Caller, span: Duration) -> Result<Runtime> {
        self.guard.check(caller, Actions::OBSERVE, Resource::Cluster)?;
        let (ages, disk) = (self.node.ages().await?, self.log.replica.local().disk_stats().await);
        let (uptime, timers) = (self.node.uptime(), self.log.state.pending().timers);
        let timer_traffic = self.node.timer_traffic(Timestamp(uptime.end.0.saturating_sub(millis(span))));
        Ok(Runtime { uptime, ages, disk, timers, timer_traffic })
    }

    /// Returns the extent of each of the topic's queues, by id.
    pub async fn extents(&self, caller: &Caller, topic: &str) -> Result<Vec<Extent>> {
        let topic = self.topics.get(caller, topic).await?;
        self.log.read(Lane::Cold, move |reader| Ok(reader.state.extents(&topic)?)).await
    }

    /// Returns the consumer groups that have an offset in the topic or subscribe to it, and that the caller has any
    /// grant on.
    pub async fn consumer_groups_of(&self, caller: &Caller, topic: &str) -> Result<BTreeSet<String>> {
        let (id, name) = (self.topics.get(caller, topic).await?.id, topic.to_owned());
        let mut groups = self.log.read(Lane::Cold, move |it| Ok(it.state.consumer_groups_of(&name, id)?)).await?;
        groups.retain(|group| self.guard.shows(caller, Resource::ConsumerGroup(group)));
        Ok(groups)
    }
}
