//! Shows the statistics of topics and consumer groups. Tools ask one node, so each node answers for its whole group.

use std::sync::Arc;

use ferrymq_broker::{Query, Series, Window, delivery_key, merge_pulls, rate};
use ferrymq_model::{Excerpt, QueueId};
use ferrymq_wire::Frame;
use ferrymq_wire::body::{
    ConsumeStats, GroupList, JsonBody, MessageQueue, QueueConsumption, QueueStats, StatsData, StatsItem, TopicStats,
};

use super::Edge;
use crate::failure::{Failure, Result};
use crate::handlers::Source;

pub(super) const MINUTE: u64 = 60_000;
pub(super) const DAY: u64 = 24 * 60 * MINUTE;

/// Returns the query for the last `millis` milliseconds.
pub(super) fn last(edge: &Edge, millis: u64, series: Series, key: Option<String>) -> Query {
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
    if let Some(names) = named.map(|names| std::collections::HashSet::<_>::from_iter(names.split(';'))) {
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
