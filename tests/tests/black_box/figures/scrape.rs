//! One answer of `/metrics`.

use std::collections::BTreeSet;

use ferrymq_tests::{Cluster, NodeId, wait};

pub struct Scrape(String);

impl Scrape {
    #[track_caller]
    pub fn of(cluster: &Cluster, node: NodeId) -> Self {
        let (code, body) = wait::for_ok(&format!("the metrics of node {node}"), || cluster.http(node, "/metrics"));
        assert_eq!(code, 200, "{body}");
        Self(body)
    }

    /// The values of the series that match a name and some of its labels, as in `ferrymq_refusals_total reason=quota`.
    pub fn series(&self, selector: &str) -> Vec<f64> {
        let mut words = selector.split(' ');
        let name = words.next().unwrap();
        let labels = Vec::from_iter(words.map(|label| format!("{}\"", label.replacen('=', "=\"", 1))));
        let samples = self.0.lines().filter_map(|line| line.strip_prefix(name)?.rsplit_once(' '));
        let samples = samples.filter(|(own, _)| own.is_empty() || own.starts_with('{'));
        let has_all = |own: &str| labels.iter().all(|label| own.split(['{', ',', '}']).any(|it| it == label));
        samples.filter(|(own, _)| has_all(own)).map(|(_, value)| value.parse().unwrap()).collect()
    }

    /// `None` without any series.
    pub fn sum(&self, selector: &str) -> Option<u64> {
        self.series(selector).into_iter().reduce(|sum, value| sum + value).map(|sum| sum as u64)
    }

    /// As a query names them, but a histogram has only one.
    pub fn names(&self) -> BTreeSet<String> {
        let families = self.0.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split_once(' '));
        families.map(|(name, kind)| format!("{name}{}", if kind == "counter" { "_total" } else { "" })).collect()
    }

    /// Waits for one scrape that has all these sums.
    #[track_caller]
    pub fn wait_for(cluster: &Cluster, node: NodeId, sums: &[(&str, u64)]) -> Self {
        wait::for_ok(&format!("the metrics of node {node} to be as expected"), || {
            let scrape = Self::of(cluster, node);
            let seen = sums.iter().map(|&(selector, expected)| (selector, expected, scrape.sum(selector)));
            let wrong = Vec::from_iter(seen.filter(|&(_, expected, seen)| seen != Some(expected)));
            if wrong.is_empty() { Ok(scrape) } else { Err(wrong) }
        })
    }
}
