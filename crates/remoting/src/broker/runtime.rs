//! Shows a broker's runtime information, under RocketMQ's keys. The traffic is that of the group, and the disk is this
//! node's.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_broker::{Query, Runtime, Series, Window, rate};
use ferrymq_wire::body::{JsonBody, KeyValues};
use ferrymq_wire::{Frame, VERSION, VERSION_NAME};

use super::Edge;
use super::stats::{DAY, MINUTE, last};
use crate::failure::Result;
use crate::handlers::Source;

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

pub(super) async fn info(edge: Arc<Edge>, Source { caller, .. }: Source, _: Frame) -> Result<Frame> {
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
