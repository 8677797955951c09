//! `/metrics`. Each scrape reads the node afresh, so nothing is kept between two.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::get;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, MetricEncoder, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

use crate::Node;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;

#[derive(Debug)]
struct Family {
    help: &'static str,
    kind: MetricType,
    samples: Vec<(Labels, u64)>,
}

/// Each name gets the prefix `ferrymq_`, and a counter's the suffix `_total`.
#[derive(Debug, Default)]
pub struct Metrics(BTreeMap<&'static str, Family>);

impl Metrics {
    pub fn gauge(&mut self, name: &'static str, help: &'static str, labels: &[(&'static str, &str)], value: u64) {
        self.add(MetricType::Gauge, name, help, labels, value);
    }

    pub fn counter(&mut self, name: &'static str, help: &'static str, labels: &[(&'static str, &str)], value: u64) {
        self.add(MetricType::Counter, name, help, labels, value);
    }

    fn add(
        &mut self,
        kind: MetricType,
        name: &'static str,
        help: &'static str,
        labels: &[(&'static str, &str)],
        value: u64,
    ) {
        let labels = labels.iter().map(|&(name, value)| (name, value.to_owned())).collect();
        self.0.entry(name).or_insert(Family { help, kind, samples: Vec::new() }).samples.push((labels, value));
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for (name, Family { help, kind, samples }) in &self.0 {
            let mut family = encoder.encode_descriptor(name, help, None, *kind)?;
            match &samples[..] {
                [(labels, value)] if labels.is_empty() => sample(*kind, *value, family)?,
                _ => samples
                    .iter()
                    .try_for_each(|(labels, value)| sample(*kind, *value, family.encode_family(labels)?))?,
            }
        }
        Ok(())
    }
}

fn sample(kind: MetricType, value: u64, encoder: MetricEncoder<'_>) -> fmt::Result {
    match kind {
        MetricType::Counter => ConstCounter::new(value).encode(encoder),
        _ => ConstGauge::new(value).encode(encoder),
    }
}

pub(crate) fn routes(node: Arc<impl Node>) -> Router {
    let scrape = move || async move {
        let (mut registry, mut body) = (Registry::with_prefix("ferrymq"), String::new());
        registry.register_collector(Box::new(node.metrics().await));
        text::encode(&mut body, &registry).expect("a string takes any text");
        ([(CONTENT_TYPE, OPEN_METRICS)], body)
    };
    Router::new().route("/metrics", get(scrape))
}
