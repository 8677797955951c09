//! The metrics of topics, consumer groups and requests. Those that RocketMQ 5 also has keep its names and labels.
//!
//! The number of series of each metric is bounded, however many topics and consumer groups there are.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;

use ferrymq_broker::pb::consumer::Mode;
use ferrymq_broker::pb::skip::Cause;
use ferrymq_broker::{
    Ages, Behind, GroupAdmin, LATENCY_BOUNDS_MILLIS, MeterReading, Progress, SendKind, Series, Totals,
};
use ferrymq_model::{Permissions, Timestamp, names};

use super::registry::{Label, Metrics};

/// The most series of one metric. Beyond it, the smallest are summed under [`OTHER`].
const SERIES_MAX: usize = 2000;
/// The label of the summed series, which no topic or consumer group can have as its name.
const OTHER: &str = "(other)";

struct Scrape<'a> {
    out: Metrics,
    admin: &'a GroupAdmin,
    now: Timestamp,
    built_in: BTreeSet<String>,
}

pub(super) fn add(
    out: Metrics,
    admin: &GroupAdmin,
    log_len: u64,
    ages: Option<Ages>,
    totals: Option<&Totals>,
) -> Metrics {
    let mut scrape =
        Scrape { out, admin, now: admin.broker.now(), built_in: admin.broker.topics.built_in().into_keys().collect() };
    scrape.catalog();
    scrape.traffic();
    scrape.requests();
    scrape.consumers();
    scrape.pending();
    scrape.gauge("rocketmq_storage_size_bytes", "The bytes of the log.", &[], log_len);
    ages.inspect(|ages| scrape.ages(ages));
    if let Some(totals) = totals {
        scrape.topics(totals);
        scrape.lags(totals);
        scrape.skips(totals);
    }
    scrape.out
}

fn flag(is_set: bool) -> &'static str {
    if is_set { "true" } else { "false" }
}

/// Keeps the largest values that are not zero, and sums the others.
fn largest<'a>(values: impl Iterator<Item = (&'a str, u64)>) -> Vec<(&'a str, u64)> {
    let mut values = Vec::from_iter(values.filter(|(_, value)| *value > 0));
    values.sort_by_key(|&(_, value)| Reverse(value));
    let rest = values.split_off(values.len().min(SERIES_MAX)).into_iter().map(|(_, value)| value);
    values.extend(rest.reduce(|sum, value| sum + value).map(|sum| (OTHER, sum)));
    values
}

/// Adds the labels that RocketMQ gives to every series. Its node id is the broker name.
fn labelled<'a>(admin: &'a GroupAdmin, own: &[Label<'a>]) -> Vec<Label<'a>> {
    [&[("cluster", admin.broker.cluster()), ("node_type", "broker"), ("node_id", admin.broker.name())], own].concat()
}

impl Scrape<'_> {
    fn gauge(&mut self, name: &'static str, help: &'static str, labels: &[Label<'_>], value: u64) {
        self.out.gauge(name, help, &labelled(self.admin, labels), value);
    }

    fn counter(&mut self, name: &'static str, help: &'static str, labels: &[Label<'_>], value: u64) {
        self.out.counter(name, help, &labelled(self.admin, labels), value);
    }

    fn is_system(&self, topic: &str) -> Label<'static> {
        ("is_system", flag(self.built_in.contains(topic) || names::is_reserved(topic)))
    }

    fn consumption<'a>(&self, group: &'a str, topic: &'a str) -> [Label<'a>; 4] {
        let is_retry = flag(names::retried_group(topic).is_some());
        [("consumer_group", group), ("topic", topic), ("is_retry", is_retry), self.is_system(topic)]
    }

    fn catalog(&mut self) {
        let catalog = self.admin.state().catalog();
        let (topics, groups) = (catalog.topics().size_hint().0, catalog.consumer_groups().len());
        let permissions = if catalog.is_read_only() { Permissions::READ } else { Permissions::READ_WRITE };
        drop(catalog);
        self.gauge("rocketmq_topic_number", "The topics of the group.", &[], topics as u64);
        self.gauge("rocketmq_consumer_group_number", "Its consumer groups.", &[], groups as u64);
        self.gauge("rocketmq_broker_permission", "6, or 4 while it is read-only.", &[], permissions.0.into());
    }

    fn traffic(&mut self) {
        for MeterReading { key, kind, counts } in self.admin.statistics.readings(Series::Sent) {
            let kind = match kind {
                SendKind::Normal => "normal",
                SendKind::Fifo => "fifo",
                SendKind::Delay => "delay",
                SendKind::Transaction => "transaction",
            };
            let topic = key.as_deref().unwrap_or(OTHER);
            let labels = [("topic", topic), ("message_type", kind), self.is_system(topic)];
            let help = "Messages that were sent through this node.";
            self.counter("rocketmq_messages_in", help, &labels, counts.messages);
            self.counter("rocketmq_throughput_in", "The bytes of their bodies.", &labels, counts.bytes);
        }
        for MeterReading { key, counts, .. } in self.admin.statistics.readings(Series::Delivered) {
            let (topic, group) = key.as_deref().and_then(|key| key.split_once('@')).unwrap_or((OTHER, OTHER));
            let labels = self.consumption(group, topic);
            let help = "Messages that this node has given to consumers.";
            self.counter("rocketmq_messages_out", help, &labels, counts.messages);
            self.counter("rocketmq_throughput_out", "The bytes of their bodies.", &labels, counts.bytes);
        }
    }

    fn requests(&mut self) {
        for (kind, latency) in self.admin.broker.latencies.all() {
            let (counts, sum) = (latency.counts(), latency.sum().as_secs_f64() * 1000.0);
            if counts.iter().any(|&count| count > 0) {
                let own = [
                    ("protocol_type", kind.protocol),
                    ("request_code", &kind.code),
                    ("is_long_polling", flag(kind.is_poll)),
                ];
                let (labels, help) = (labelled(self.admin, &own), "The milliseconds from a request to its answer.");
                let buckets = (&LATENCY_BOUNDS_MILLIS[..], &counts[..]);
                self.out.histogram("rocketmq_rpc_latency_milliseconds", help, &labels, buckets, sum);
            }
        }
        for ((protocol, code), count) in self.admin.broker.latencies.errors() {
            let labels = [("protocol_type", protocol), ("response_code", &code.to_string())];
            self.out.counter("request_errors", "Requests that were answered with an error.", &labels, count);
        }
    }

    fn consumers(&mut self) {
        let (roster, mut counts) = (self.admin.state().roster(), BTreeMap::<_, u64>::new());
        for (index, group) in roster.consumer_groups().enumerate() {
            let modes = roster.processes(group).map(|it| it.consumer.mode());
            let group = if index < SERIES_MAX { group } else { OTHER };
            modes.for_each(|mode| *counts.entry((group.to_owned(), mode)).or_default() += 1);
        }
        drop(roster);
        for ((group, mode), count) in counts {
            let mode = match mode {
                Mode::Pull => "pull",
                Mode::Push => "push",
                Mode::Pop => "pop",
            };
            let labels = [("consumer_group", &*group), ("consume_mode", mode)];
            let help = "The members of a consumer group, on any node.";
            self.gauge("rocketmq_consumer_connections", help, &labels, count);
        }
    }

    fn pending(&mut self) {
        let ([set, ended], it) = (self.admin.state().timer_counts(), self.admin.statistics.transaction_counters());
        let [commits, rollbacks, checks] = [&it.commits, &it.rollbacks, &it.checks].map(|it| it.load(Relaxed));
        self.counter("rocketmq_timer_enqueue", "Timers that were set, for delays, retries and commits.", &[], set);
        self.counter("rocketmq_timer_dequeue", "Timers that have fired, or were recalled.", &[], ended);
        self.counter("rocketmq_commit_messages", "Commits that have decided a transaction.", &[], commits);
        self.counter("rocketmq_rollback_messages", "Rollbacks that have decided a transaction.", &[], rollbacks);
        self.out.counter("transaction_checks", "Checks that were written to a producer.", &[], checks);
    }

    fn ages(&mut self, Ages { oldest_message, oldest_half, timer_delay }: &Ages) {
        let [message, half] = [oldest_message, oldest_half].map(|time| self.now.since(time.unwrap_or(self.now)));
        let [message, timer] = [message, *timer_delay].map(|age| age.as_millis() as u64);
        let help = "The age of the oldest message, in ms.";
        self.gauge("rocketmq_storage_message_reserve_time_milliseconds", help, &[], message);
        let help = "How long the next timer has been due, in ms.";
        self.gauge("rocketmq_timer_dequeue_latency_milliseconds", help, &[], timer);
        let help = "Of the oldest open one. Zero without any.";
        self.out.gauge("oldest_transaction_age_seconds", help, &[], half.as_secs());
    }

    fn topics(&mut self, Totals { topics, .. }: &Totals) {
        let help = "The messages in all queues.";
        self.out.gauge("retained_messages", help, &[], topics.iter().map(|it| it.retained).sum());
        for (topic, end) in largest(topics.iter().map(|it| (&*it.name, it.end))) {
            self.out.gauge("topic_end_offset", "The sum of the end offsets of its queues.", &[("topic", topic)], end);
        }
        for (topic, count) in largest(topics.iter().map(|it| (&*it.name, it.pending.timers))) {
            self.gauge("rocketmq_timing_messages", "Messages that wait for their time.", &[("topic", topic)], count);
        }
        for (topic, count) in largest(topics.iter().map(|it| (&*it.name, it.pending.halves))) {
            self.gauge("rocketmq_half_messages", "Half messages that wait for a decision.", &[("topic", topic)], count);
        }
        let dead_letters = topics.iter().filter_map(|it| Some((names::dead_lettered_group(&it.name)?, it.end)));
        for (group, end) in largest(dead_letters) {
            let help = "All dead letters that a consumer group has had.";
            self.counter("rocketmq_send_to_dlq_messages", help, &[("consumer_group", group)], end);
        }
    }

    fn lags(&mut self, Totals { progress, .. }: &Totals) {
        const LAG: &str = "What a consumer group has yet to finish.";
        let mut lags =
            Vec::from_iter(progress.iter().map(|it| (&*it.consumer_group, &*it.topic, it.behind(), it.missed())));
        let missed = lags.iter().map(|(.., missed)| missed).sum();
        self.out.counter("expired_unconsumed", "The sum of consumer_expired_messages.", &[], missed);
        lags.sort_by_key(|&(.., behind, missed)| Reverse((behind.total(), missed)));
        let rest = lags.split_off(lags.len().min(SERIES_MAX));
        if !rest.is_empty() {
            let behind: Behind = rest.iter().map(|&(.., behind, _)| behind).sum();
            lags.push((OTHER, OTHER, behind, rest.iter().map(|(.., missed)| missed).sum()));
        }
        for (group, topic, behind, missed) in lags {
            let (labels, age) = (self.consumption(group, topic), behind.age_millis(self.now).unwrap_or(0));
            for (name, help, value) in [
                ("rocketmq_consumer_lag_messages", LAG, behind.total()),
                ("rocketmq_consumer_ready_messages", "Of the lag, what waits for a consumer.", behind.ready),
                ("rocketmq_consumer_inflight_messages", "Of the lag, what a consumer holds.", behind.in_flight),
                ("rocketmq_consumer_lag_latency_milliseconds", "The age of the oldest message of the lag, in ms.", age),
            ] {
                self.gauge(name, help, &labels, value);
            }
            self.out.gauge("consumer_lag_messages", LAG, &labels[..2], behind.total());
            self.out.counter("consumer_expired_messages", "What has expired unconsumed.", &labels[..2], missed);
        }
    }

    fn skips(&mut self, Totals { progress, .. }: &Totals) {
        const SKIPPED: &str = "What a consumer group's offset has passed unconsumed.";
        const CAUSES: [Cause; 4] = [Cause::Retention, Cause::Seek, Cause::Start, Cause::Client];
        for cause in CAUSES {
            // Zeros are included, since a query for the increase would otherwise miss the first skip.
            let count = |it: &Progress| it.skipped.totals.get(&cause).copied().unwrap_or(0);
            let counts = progress.iter().map(|it| (&*it.consumer_group, &*it.topic, count(it)));
            let mut counts = Vec::from_iter(counts);
            let (total, cause) = (counts.iter().map(|it| it.2).sum(), ("cause", cause.name()));
            self.out.counter("skipped_unconsumed", "The sum of consumer_skipped_messages.", &[cause], total);
            counts.sort_by_key(|it| Reverse(it.2));
            let rest = counts.split_off(counts.len().min(SERIES_MAX / CAUSES.len() - 1));
            counts.extend((!rest.is_empty()).then(|| (OTHER, OTHER, rest.iter().map(|it| it.2).sum())));
            for (group, topic, count) in counts {
                let labels = self.consumption(group, topic);
                self.out.counter("consumer_skipped_messages", SKIPPED, &[labels[0], labels[1], cause], count);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_smallest_share_one_series() {
        let series = largest((0..=SERIES_MAX as u64 + 3).map(|value| ("topic", value)));
        assert_eq!(series[SERIES_MAX - 1..], [("topic", 4), (OTHER, 1 + 2 + 3)]);
    }
}
