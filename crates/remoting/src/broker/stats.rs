//! Shows the statistics of topics, consumer groups and the broker. Tools ask one node, so each node answers for its
//! whole group.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::{Query, Runtime, Series, Window, delivery_key, merge_pulls, rate};
use ferrymq_model::{Excerpt, QueueId};
use ferrymq_wire::body::{
    ConsumeStats, GroupList, JsonBody, KeyValues, MessageQueue, QueueConsumption, QueueStats, StatsData, StatsItem,
    TopicStats,
};
use ferrymq_wire::{Frame, VERSION, VERSION_NAME};

use super::Edge;
use crate::failure::{Failure, Result};
use crate::handlers::Source;

const MINUTE: u64 = 60_000;
const DAY: u64 = 24 * 60 * MINUTE;

/// Returns the query for the last `millis` milliseconds.
fn last(edge: &Edge, millis: u64, series: Series, key: Option<String>) -> Query {
    Query { series: series.into(), key, since_millis: edge.broker.now().0.saturating_sub(millis) }
}

fn queue(edge: &Edge, topic: &str, queue_id: QueueId) -> MessageQueue {
    MessageQueue { broker_name: edge.broker.name().to_owned(), queue_id, topic: topic.to_owned() }
}

fn tps(windows: Vec<Window>) -> f64 {
    windows.iter().fold(0.0, |sum, window| sum + rate(window.messages, window.millis))
}

pub(super) async fn topic(edge: Arc<Edge>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
    let topic: String = request.fields.require("topic")?;
    let queues = (0..).zip(edge.broker.statistics.extents(&caller, &topic).await?).map(|(id, extent)| {
        let (min_offset, max_offset) = (extent.bounds.start.0, extent.bounds.end.0);
        let last_update_timestamp = extent.newest.unwrap_or_default().0;
        (queue(&edge, &topic, id), QueueStats { min_offset, max_offset, last_update_timestamp })
    });
    let queues = queues.collect();
    let sent = edge.broker.statistics.traffic(&caller, vec![last(&edge, MINUTE, Series::Sent, Some(topic))]).await?;
    Ok(Frame::success().with_body(TopicStats { queues, put_tps: tps(sent) }.encode()))
}

pub(super) async fn consumer_groups(edge: Arc<Edge>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
    let group_list =
        edge.broker.statistics.consumer_groups_of(&caller, &request.fields.require::<String>("topic")?).await?;
    Ok(Frame::success().with_body(GroupList { group_list }.encode()))
}

pub(super) async fn consumption(edge: Arc<Edge>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
    let (broker, group) = (&edge.broker, request.fields.require::<String>("consumerGroup")?);
    let mut progress = broker.statistics.progress(&caller, Some(&group)).await?;
    let named = ["topicList", "topic"].into_iter().find_map(|key| request.fields.get(key).filter(|it| !it.is_empty()));
    if let Some(names) = named.map(|names| HashSet::<_>::from_iter(names.split(';'))) {
        progress.retain(|it| names.contains(&*it.topic));
    }
    let keys = progress.iter().map(|it| Some(delivery_key(&it.topic, &group)));
    let delivered =
        broker.statistics.traffic(&caller, keys.map(|key| last(&edge, MINUTE, Series::Delivered, key)).collect());
    let (delivered, pulls) = tokio::join!(delivered, broker.statistics.pulls_elsewhere(&caller, &group));
    merge_pulls(&mut progress, pulls);

    let queues = progress.iter().flat_map(|progress| progress.queues.iter().map(move |it| (&progress.topic, it)));
    let queues = queues.map(|(topic, it)| {
        // Tools subtract these. Leases are settled in any order, so for those only the differences can be right.
        let (behind, end) = (it.behind(), it.bounds.end.0);
        let consumption = QueueConsumption {
            broker_offset: end,
            consumer_offset: end.saturating_sub(behind.total()),
            pull_offset: end.saturating_sub(behind.ready),
            last_timestamp: it.last_consumed.unwrap_or_default().0,
        };
        (queue(&edge, topic, it.id), consumption)
    });
    Ok(Frame::success().with_body(ConsumeStats { queues: queues.collect(), tps: tps(delivered?) }.encode()))
}

pub(super) async fn traffic(edge: Arc<Edge>, Source { caller, .. }: Source, request: Frame) -> Result<Frame> {
    let (name, key): (String, String) = (request.fields.require("statsName")?, request.fields.require("statsKey")?);
    let (series, key) = match &*name {
        "TOPIC_PUT_NUMS" | "TOPIC_PUT_SIZE" => (Series::Sent, Some(key)),
        "GROUP_GET_NUMS" | "GROUP_GET_SIZE" => (Series::Delivered, Some(key)),
        "BROKER_PUT_NUMS" => (Series::Sent, None),
        "BROKER_GET_NUMS" => (Series::Delivered, None),
        _ => {
            return Err(Failure::invalid(format_args!(
                "the statistic {} is not supported; there are TOPIC_PUT_NUMS, TOPIC_PUT_SIZE, GROUP_GET_NUMS, \
                 GROUP_GET_SIZE, BROKER_PUT_NUMS and BROKER_GET_NUMS",
                Excerpt::from(&*name)
            )));
        }
    };
    let queries = [MINUTE, 60 * MINUTE, DAY].map(|millis| last(&edge, millis, series, key.clone()));
    let windows = edge.broker.statistics.traffic(&caller, queries.into()).await?;
    let [stats_minute, stats_hour, stats_day] = [0, 1, 2].map(|index| windows[index]).map(|window| {
        let sum = if name.ends_with("_SIZE") { window.bytes } else { window.messages };
        StatsItem { sum, tps: rate(sum, window.millis), avgpt: sum as f64 / window.requests.max(1) as f64 }
    });
    Ok(Frame::success().with_body(StatsData { stats_minute, stats_hour, stats_day }.encode()))
}

/// The windows of the three numbers in a TPS value, in milliseconds.
const SPANS: [u64; 3] = [10_000, MINUTE, 10 * MINUTE];
/// The keys for thread pools. Requests wait in no such queue here, but tools insist on them.
const NO_QUEUES: [&str; 6] = [
    "sendThreadPoolQueueSize",
    "sendThreadPoolQueueHeadWaitTimeMills",
    "pullThreadPoolQueueSize",
    "pullThreadPoolQueueHeadWaitTimeMills",
    "ackThreadPoolQueueSize",
    "ackThreadPoolQueueHeadWaitTimeMills",
];

#[derive(Default)]
struct Table(BTreeMap<String, String>);

impl Table {
    fn put(&mut self, key: impl Into<String>, value: impl ToString) {
        self.0.insert(key.into(), value.to_string());
    }

    fn put_tps(&mut self, key: &str, rate: impl Fn(usize) -> f64) {
        self.put(key, format_args!("{:.2} {:.2} {:.2}", rate(0), rate(1), rate(2)));
    }

    /// Tools subtract these totals from each other.
    fn put_totals(&mut self, prefix: &str, [ever, since_yesterday, today]: [Window; 3]) {
        self.put(format!("{prefix}YesterdayMorning"), ever.messages.saturating_sub(since_yesterday.messages));
        self.put(format!("{prefix}TodayMorning"), ever.messages.saturating_sub(today.messages));
        self.put(format!("{prefix}TodayNow"), ever.messages);
    }
}

/// Shows the runtime information, under RocketMQ's keys. The traffic is that of the group, and the disk is this node's.
pub(super) async fn runtime(edge: Arc<Edge>, Source { caller, .. }: Source, _: Frame) -> Result<Frame> {
    let (broker, mut table) = (&edge.broker, Table::default());
    let midnight = broker.now().0 / DAY * DAY;
    let queries = [Series::Sent, Series::Delivered, Series::Missed].into_iter().flat_map(|series| {
        let since = |since_millis| Query { series: series.into(), key: None, since_millis };
        let totals = [0, midnight.saturating_sub(DAY), midnight].map(since);
        SPANS.map(|millis| last(&edge, millis, series, None)).into_iter().chain(totals)
    });
    let windows = broker.statistics.traffic(&caller, queries.collect()).await?;
    let [sent, delivered, missed] = [0, 6, 12].map(|start| &windows[start..start + 6]);
    let requests = |window: Window| rate(window.requests, window.millis);
    let messages = |window: Window| rate(window.messages, window.millis);
    table.put_tps("putTps", |span| messages(sent[span]));
    table.put_tps("getTransferredTps", |span| messages(delivered[span]));
    // RocketMQ 4 spells the key like this.
    table.put_tps("getTransferedTps", |span| messages(delivered[span]));
    table.put_tps("getFoundTps", |span| requests(delivered[span]));
    table.put_tps("getMissTps", |span| requests(missed[span]));
    table.put_tps("getTotalTps", |span| requests(delivered[span]) + requests(missed[span]));
    table.put_totals("msgPutTotal", [sent[3], sent[4], sent[5]]);
    table.put_totals("msgGetTotal", [delivered[3], delivered[4], delivered[5]]);
    table.put("putMessageTimesTotal", sent[3].messages);
    table.put("putMessageSizeTotal", sent[3].bytes);
    table.put("putMessageAverageSize", sent[3].bytes as f64 / sent[3].messages.max(1) as f64);

    let Runtime { uptime, ages, disk, timers, timer_traffic: [set, ended] } =
        broker.statistics.runtime(&caller, Duration::from_millis(MINUTE)).await?;
    let used = disk.total_len.saturating_sub(disk.free_len) as f64 / disk.total_len.max(1) as f64;
    let [total, free] = [disk.total_len, disk.free_len].map(|len| len as f64 / f64::from(1 << 30));
    table.put("commitLogDiskRatio", format_args!("{used:.4}"));
    table.put("commitLogDirCapacity", format_args!("Total : {total:.1} GiB, Free : {free:.1} GiB."));
    table.put("pageCacheLockTimeMills", disk.stall.as_millis());
    table.put("earliestMessageTimeStamp", ages.oldest_message.unwrap_or(uptime.end));

    table.put("timerCongestNum", timers);
    table.put("timerReadBehind", ages.timer_delay.as_secs());
    // A timer is set in the step that stores its message.
    table.put("timerOffsetBehind", 0);
    table.put("timerEnqueueTps", format_args!("{:.2}", messages(set)));
    table.put("timerDequeueTps", format_args!("{:.2}", messages(ended)));

    table.put("brokerActive", broker.is_ready());
    table.put("brokerVersion", VERSION);
    table.put("brokerVersionDesc", VERSION_NAME);
    table.put("ferrymqRelease", env!("CARGO_PKG_VERSION"));
    table.put("bootTimestamp", uptime.start);
    NO_QUEUES.into_iter().for_each(|key| table.put(key, 0));
    Ok(Frame::success().with_body(KeyValues { table: table.0 }.encode()))
}
