//! Flow control, quotas and limits.

mod limits;
mod overload;
mod quotas;
mod slow_disks;

use ferrymq_tests::{Cluster, ClusterBuilder, HTTP_PORT, NodeId, Raw, wait};
use ferrymq_wire::{Frame, response};
use serde_json::Value;

/// The only one of [`one_node`].
const NODE: NodeId = 1;

/// Budgets, quotas and most limits are a node's own.
fn one_node() -> ClusterBuilder {
    Cluster::serve().nodes(1).without_group_address()
}

fn numbered(topic: &str, number: u64, bytes: usize) -> Frame {
    Raw::send_request(topic, 0, vec![b'x'; bytes]).with("properties", format_args!("n\x01{number}"))
}

/// Where there are users, the metrics need credentials.
fn refusals(cluster: &Cluster, reason: &str) -> u64 {
    let (_, body) = wait::for_ok("the metrics", || cluster.operator().get((cluster.ip(NODE), HTTP_PORT), "/metrics"));
    let start = format!("ferrymq_refusals_total{{reason=\"{reason}\"}} ");
    body.lines().find_map(|line| line.strip_prefix(&start)?.parse().ok()).expect(&body)
}

/// The places of the successes. Every other answer must be "busy", with these words.
#[track_caller]
fn accepted(answers: impl IntoIterator<Item = Frame>, words: &str) -> Vec<u64> {
    let mut places = Vec::new();
    for (place, answer) in (0..).zip(answers) {
        match answer.code {
            response::SUCCESS => places.push(place),
            _ => assert_refusal(&answer, response::SERVICE_NOT_AVAILABLE, words),
        }
    }
    places
}

#[track_caller]
fn assert_refusal(answer: &Frame, code: i32, words: &str) {
    assert_names(answer, words);
    assert_eq!(answer.code, code, "{:?}", answer.remark);
}

#[track_caller]
fn assert_names(answer: &Frame, words: &str) {
    let remark = answer.remark.as_deref().unwrap_or_default();
    assert!(answer.code != response::SUCCESS && remark.contains(words), "no {words:?} in {}: {remark}", answer.code);
}

#[track_caller]
fn assert_status(response: &Value, code: &str, words: &str) {
    let status = &response["status"];
    let has_words = status["message"].as_str().is_some_and(|text| text.contains(words));
    assert!(status["code"] == code && has_words, "no {code} with {words:?} in {status}");
}
