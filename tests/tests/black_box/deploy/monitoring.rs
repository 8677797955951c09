//! The dashboard and the alert rules, held against what nodes expose.

use std::collections::BTreeSet;

use serde_json::Value;
use yaml_rust2::YamlLoader;

use super::read_shipped;

/// What Prometheus adds, and the words of PromQL that are no functions.
const GIVEN: [&str; 11] =
    ["up", "job", "instance", "and", "or", "unless", "by", "on", "group_left", "group_right", "offset"];

/// The metrics and labels that the queries name, and that are not in `scraped`.
pub fn missing_from(scraped: &str) -> BTreeSet<String> {
    let samples = scraped.lines().filter(|line| !line.starts_with('#'));
    let known = BTreeSet::from_iter(samples.flat_map(names).chain(GIVEN.map(String::from)));
    let named = BTreeSet::from_iter(queries().iter().flat_map(|query| names(query)));
    assert!(
        ["ferrymq_disk_full", "rocketmq_rpc_latency_milliseconds_bucket", "le"]
            .iter()
            .all(|name| named.contains(*name))
    );
    &named - &known
}

fn queries() -> Vec<String> {
    let dashboard: Value = serde_json::from_str(&read_shipped("helm/ferrymq/monitoring/dashboard.json")).unwrap();
    let targets = dashboard["panels"].as_array().unwrap().iter().filter_map(|panel| panel["targets"].as_array());
    let alerts = YamlLoader::load_from_str(&read_shipped("helm/ferrymq/monitoring/alerts.yaml")).unwrap();
    let rules = alerts[0]["groups"].as_vec().unwrap().iter().flat_map(|group| group["rules"].as_vec().unwrap());
    let queries = targets.flatten().map(|it| it["expr"].as_str()).chain(rules.map(|it| it["expr"].as_str()));
    queries.map(|query| query.unwrap().to_owned()).collect()
}

/// The words outside quotes, but for numbers, variables and functions.
fn names(text: &str) -> Vec<String> {
    let bare = String::from_iter(text.split('"').step_by(2)).replace(" by (", "(");
    let is_outside = |c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '$';
    let words = bare.split_inclusive(is_outside).filter(|word| word.starts_with(char::is_alphabetic));
    words.filter(|word| !word.ends_with('(')).map(|word| word.trim_end_matches(is_outside).to_owned()).collect()
}
