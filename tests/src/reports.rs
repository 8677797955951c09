//! What a cluster tells an operator through `doctor`, `consumer describe`, its metrics, its logs and its files.

use std::fs;

use ferrymq_wire::request;
use serde_json::Value;

use crate::{Cluster, HTTP_PORT, NodeId, frame, wait};

pub fn doctor(cluster: &Cluster) -> Value {
    let (Ok(said) | Err(said)) = cluster.try_run(cluster.leader(), "doctor --json");
    serde_json::Deserializer::from_str(&said)
        .into_iter()
        .next()
        .and_then(Result::ok)
        .unwrap_or_else(|| panic!("{said}"))
}

pub fn findings(cluster: &Cluster) -> Vec<Value> {
    doctor(cluster)["findings"].as_array().cloned().unwrap_or_default()
}

/// Waits for a finding of that kind whose problem has these words.
#[track_caller]
pub fn finding(cluster: &Cluster, kind: &str, words: &str) -> Value {
    wait::for_ok(&format!("a finding of {kind} with {words:?}"), || {
        let all = findings(cluster);
        all.iter().find(|it| it["kind"] == kind && it["problem"].as_str().unwrap().contains(words)).cloned().ok_or(all)
    })
}

#[track_caller]
pub fn describe(cluster: &Cluster, group: &str) -> Value {
    serde_json::from_str(&cluster.run(1, &format!("consumer describe {group} --json"))).unwrap()
}

#[track_caller]
pub fn lag(cluster: &Cluster, group: &str) -> u64 {
    let lag = &describe(cluster, group)["lag"];
    lag["ready"].as_u64().unwrap() + lag["in_flight"].as_u64().unwrap()
}

/// Returns each skip as its cause, its queue, its offsets and its count.
#[track_caller]
pub fn skips(cluster: &Cluster, group: &str) -> Vec<String> {
    let told = |it: &Value| {
        format!("{} {} {}..{} {}", it["cause"].as_str().unwrap(), it["queue"], it["start"], it["end"], it["count"])
    };
    describe(cluster, group)["skips"].as_array().unwrap().iter().map(told).collect()
}

/// Returns how many members of `billing` `consumer describe`, `consumer list` and RocketMQ's tools show.
pub fn shown(cluster: &Cluster) -> [usize; 3] {
    let json = |command| cluster.try_run(1, command).ok().and_then(|it| serde_json::from_str::<Value>(&it).ok());
    let [described, listed] = ["consumer describe billing --json", "consumer list billing --json"]
        .map(|command| json(command).unwrap_or_default());
    let answer = cluster.raw().call(frame(request::GET_CONSUMER_CONNECTION_LIST, "consumerGroup=billing"));
    let connections: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
    let len = |list: &Value| list.as_array().map_or(0, Vec::len);
    let count = listed["consumer_groups"][0]["members"].as_u64().unwrap_or(0) as usize;
    [len(&described["members"]), count, len(&connections["connectionSet"])]
}

/// Returns how many requests node 1 has refused for a reason. Where there are users, the metrics need credentials.
pub fn refusals(cluster: &Cluster, reason: &str) -> u64 {
    let (_, body) = wait::for_ok("the metrics", || cluster.operator().get((cluster.ip(1), HTTP_PORT), "/metrics"));
    let start = format!("ferrymq_refusals_total{{reason=\"{reason}\"}} ");
    body.lines().find_map(|line| line.strip_prefix(&start)?.parse().ok()).expect(&body)
}

/// Returns how many messages the leaders have logged as expired before the group consumed them.
pub fn missed(cluster: &Cluster, group: &str, topic: &str) -> u64 {
    let logs = String::from_iter(cluster.nodes().into_iter().map(|node| cluster.log(node)));
    let fields = format!("expired before they were consumed consumer_group=\"{group}\" topic=\"{topic}\" count=");
    logs.lines().filter_map(|line| Some(line.split_once(&fields)?.1.parse::<u64>().unwrap())).sum()
}

/// Returns the size of the log's files. A file may go while it is being counted.
pub fn log_len(cluster: &Cluster, node: NodeId) -> u64 {
    let files = fs::read_dir(cluster.data_dir(node).join("log")).unwrap();
    files.filter_map(|file| Some(file.ok()?.metadata().ok()?.len())).sum()
}

#[track_caller]
pub fn wait_for_logs_below(cluster: &Cluster, len: u64) {
    wait::for_ok("the logs to shrink", || {
        let lens = Vec::from_iter(cluster.nodes().into_iter().map(|node| log_len(cluster, node)));
        if lens.iter().all(|&found| found < len) { Ok(()) } else { Err(lens) }
    });
}

/// Waits until `doctor` says that the consumer group named after a topic waits for it, and asserts that it has no route.
#[track_caller]
pub fn wait_until_missed(cluster: &Cluster, topic: &str) {
    let words = format!("consumer group {topic} waits for topic {topic:?}");
    wait::for_ok(&words, || match cluster.try_run(1, "doctor --no-probe") {
        Err(said) if said.contains(&words) => Ok(()),
        other => Err(other),
    });
    assert!(cluster.name_port(1).route(topic).is_none());
}
