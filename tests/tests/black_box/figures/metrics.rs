//! The values of the metrics, and how many series there are.

use std::collections::BTreeSet;
use std::fs;

use ferrymq_tests::{Cluster, Raw, programs, wait};
use ferrymq_wire::{Frame, request, response};

use super::scrape::Scrape;
use super::{BODY, Sender, decision, exact_topic, half, message, position, pull};

const SERIES_MAX: usize = 2000;

#[test]
fn metrics_match_known_traffic_on_every_node_and_stay_bounded() {
    let cluster = Cluster::serve().start();
    let senders = [1, 2, 3].map(|node| Sender::to(&cluster, node));
    make_traffic(&senders);
    assert_shared_figures(&cluster, &senders);
    assert_own_figures(&cluster, &senders);
    assert_all_are_documented(&cluster);
    assert_bounded(&cluster, &senders[0]);
}

fn make_traffic([first, second, third]: &[Sender; 3]) {
    first.ask_all([exact_topic("orders", 2), exact_topic("payments", 1)]);
    let sent = first.ask_all((0..30).map(|number| message("orders", 0, number, "")));
    second.ask_all((30..50).map(|number| message("orders", 1, number, "")));
    second.ask_all((50..54).map(|number| message("orders", 0, number, "TIMER_DELAY_SEC=3600")));

    let halves = third.ask_all((0..6).map(|number| half("payments", number, "bank")));
    third.call_all(
        halves.iter().zip([true, true, true, false]).map(|(it, commit)| decision(position(it), "bank", commit)),
    );

    third.ask(pull("billing", "orders", 0, 5));
    third.ask_all([Raw::offset_request("billing", "orders", 0, 5), Raw::offset_request("billing", "orders", 1, 0)]);
    third.ask(pull("billing", "orders", 5, 5));
    let send_back = Frame::request(request::CONSUMER_SEND_MSG_BACK).with("group", "billing").with("delayLevel", -1);
    third.ask(send_back.with("offset", position(&sent[0])));

    let errors = first.call_all([Raw::send_request("orders", 9, BODY), Frame::request(4321), Frame::request(4322)]);
    assert_eq!(Vec::from_iter(errors.iter().map(|it| it.code)), [response::INVALID_PARAMETER, 3, 3]);
}

fn assert_shared_figures(cluster: &Cluster, senders: &[Sender; 3]) {
    let dead_letters = senders[0].raw.max_offset("%DLQ%billing", 0);
    let sums = [
        ("ferrymq_topic_end_offset topic=orders", 50),
        ("ferrymq_topic_end_offset topic=payments", 3),
        ("ferrymq_retained_messages", 53 + dead_letters),
        ("rocketmq_send_to_dlq_messages_total consumer_group=billing", dead_letters.max(1)),
        ("rocketmq_consumer_lag_messages consumer_group=billing topic=orders node_id=broker-a", 45),
        ("ferrymq_consumer_lag_messages consumer_group=billing topic=orders", 45),
        ("ferrymq_timers", 4),
        ("rocketmq_timing_messages topic=orders", 4),
        ("rocketmq_timer_enqueue_total", 7),
        ("rocketmq_timer_dequeue_total", 3),
        ("rocketmq_timer_dequeue_latency_milliseconds", 0),
        ("ferrymq_open_transactions", 2),
        ("rocketmq_half_messages topic=payments", 2),
        ("rocketmq_broker_permission", 6),
        ("ferrymq_member_voter", 3),
    ];
    for node in cluster.nodes() {
        let scrape = Scrape::wait_for(cluster, node, &sums);
        let [oldest, lag] = [
            "rocketmq_storage_message_reserve_time_milliseconds",
            "rocketmq_consumer_lag_latency_milliseconds topic=orders",
        ]
        .map(|selector| scrape.sum(selector).unwrap());
        assert!(0 < lag && lag <= oldest && oldest < 3_600_000, "{lag} and {oldest}");
        assert!(scrape.sum("ferrymq_disk_free_bytes") < scrape.sum("ferrymq_disk_bytes"));
    }
    // Only node 3 has seen the pull, and only for as long as its connection lasts.
    wait::for_value("what is in flight and what is ready", [Some(5), Some(40)], || {
        let scrape = Scrape::of(cluster, 1);
        let seen = ["inflight", "ready"].map(|it| scrape.sum(&format!("rocketmq_consumer_{it}_messages topic=orders")));
        if seen[0] != Some(5) {
            senders[2].doubts.update(|doubts| doubts + 1);
            senders[2].ask(pull("billing", "orders", 5, 5));
        }
        seen
    });
}

fn assert_own_figures(cluster: &Cluster, senders: &[Sender; 3]) {
    let scrapes = [1, 2, 3].map(|node| Scrape::of(cluster, node));
    // The node, a selector, the requests that count, and what each adds.
    for (node, selector, requests, each) in [
        (1, "rocketmq_messages_in_total", 30, 1),
        (1, "rocketmq_throughput_in_total topic=orders message_type=normal", 30, BODY.len() as u64),
        (1, "rocketmq_rpc_latency_milliseconds_count protocol_type=remoting request_code=send_message", 31, 1),
        (1, "rocketmq_rpc_latency_milliseconds_bucket request_code=send_message le=+Inf", 31, 1),
        (1, "ferrymq_request_errors_total response_code=29", 1, 1),
        (1, "ferrymq_request_errors_total response_code=3", 2, 1),
        (2, "rocketmq_messages_in_total topic=orders message_type=normal", 20, 1),
        (2, "rocketmq_messages_in_total topic=orders message_type=delay", 4, 1),
        (2, "rocketmq_messages_out_total", 0, 1),
        (3, "rocketmq_messages_in_total topic=payments message_type=transaction", 6, 1),
        (3, "rocketmq_commit_messages_total", 3, 1),
        (3, "rocketmq_rollback_messages_total", 1, 1),
        (3, "rocketmq_messages_out_total consumer_group=billing topic=orders", 2, 5),
        (3, "rocketmq_throughput_out_total consumer_group=billing", 2, 5 * BODY.len() as u64),
        (3, "rocketmq_rpc_latency_milliseconds_count request_code=pull_message is_long_polling=true", 2, 1),
    ] {
        let (seen, doubts) = (scrapes[node - 1].sum(selector).unwrap_or(0), senders[node - 1].doubts.get());
        assert!(seen.abs_diff(requests * each) <= doubts * each, "{selector} is {seen} on node {node}");
    }
    let buckets = scrapes[0].series("rocketmq_rpc_latency_milliseconds_bucket request_code=send_message");
    assert!(buckets.len() == 14 && buckets.is_sorted(), "{buckets:?}");
    assert!(scrapes[0].series("rocketmq_rpc_latency_milliseconds_sum request_code=send_message")[0] > 0.0);
    assert_eq!(scrapes[0].sum("rocketmq_rpc_latency_milliseconds_count request_code=4321"), None);
}

fn assert_all_are_documented(cluster: &Cluster) {
    let manual = fs::read_to_string(programs::repository().join("docs/metrics.md")).unwrap();
    let rows = manual.lines().filter_map(|line| line.strip_prefix("| `")?.split('|').next());
    let words = rows.flat_map(|cell| cell.split('`'));
    let listed = words.filter(|it| it.starts_with("ferrymq_") || it.starts_with("rocketmq_")).map(str::to_owned);
    let heartbeat = r#"{"clientID": "c", "consumerDataSet": [{"groupName": "billing"}]}"#;
    let member = cluster.raw();
    wait::for_value("the metrics", BTreeSet::from_iter(listed), || {
        member.call(Frame::request(request::HEART_BEAT).with_body(heartbeat));
        cluster.nodes().into_iter().flat_map(|node| Scrape::of(cluster, node).names()).collect()
    });
}

fn assert_bounded(cluster: &Cluster, sender: &Sender) {
    let topics = Vec::from_iter((0..SERIES_MAX + 100).map(|number| format!("topic-{number}")));
    let before = Scrape::of(cluster, 1);
    sender.ask_all(topics.iter().map(|topic| exact_topic(topic, 1)));
    sender.ask_all(topics.iter().map(|topic| message(topic, 0, 0, "")));
    sender.ask_all(topics.iter().map(|topic| pull("billing", topic, 0, 1)));
    sender.ask_all(topics.iter().map(|topic| Raw::offset_request("billing", topic, 0, 0)));

    let grown = |name| (name, before.sum(name).unwrap_or(0) + topics.len() as u64);
    let shared = ["ferrymq_topic_end_offset", "rocketmq_consumer_lag_messages"];
    let scrape = Scrape::wait_for(cluster, 1, &shared.map(grown));
    let own = ["rocketmq_messages_in_total", "rocketmq_messages_out_total"];
    for (name, sum) in own.map(grown) {
        assert!((sum..=sum + sender.doubts.get()).contains(&scrape.sum(name).unwrap()), "{name}");
    }
    for name in shared.into_iter().chain(own) {
        assert_eq!(scrape.series(name).len(), SERIES_MAX + 1, "{name}");
        assert!(scrape.sum(&format!("{name} topic=(other)")) >= Some(100), "{name}");
        assert_eq!(scrape.series(&format!("{name} topic=orders")), before.series(&format!("{name} topic=orders")));
    }
    for name in scrape.names() {
        assert!(scrape.series(&name).len() <= SERIES_MAX + 1, "{name}");
    }
}
