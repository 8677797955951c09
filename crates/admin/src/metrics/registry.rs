//! The samples of one scrape, and their text in the OpenMetrics format.

use std::collections::BTreeMap;
use std::fmt;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;

pub type Label<'a> = (&'static str, &'a str);
type Labels = Vec<(&'static str, String)>;

#[derive(Debug)]
struct Family {
    help: &'static str,
    kind: MetricType,
    samples: Vec<(Labels, Value)>,
}

#[derive(Debug)]
enum Value {
    Number(u64),
    /// Each bucket has its upper bound and its own count, without those of the buckets before it.
    Histogram {
        sum: f64,
        buckets: Vec<(f64, u64)>,
    },
}

/// A name gets the prefix `ferrymq_` unless it is one of RocketMQ's, and a counter's gets the suffix `_total`.
#[derive(Debug, Default)]
pub struct Metrics(BTreeMap<&'static str, Family>);

impl Metrics {
    pub fn gauge(&mut self, name: &'static str, help: &'static str, labels: &[Label<'_>], value: u64) {
        self.add(MetricType::Gauge, name, help, labels, Value::Number(value));
    }

    pub fn counter(&mut self, name: &'static str, help: &'static str, labels: &[Label<'_>], value: u64) {
        self.add(MetricType::Counter, name, help, labels, Value::Number(value));
    }

    /// `counts` has a count for each bound, and then one for all larger values.
    pub fn histogram(
        &mut self,
        name: &'static str,
        help: &'static str,
        labels: &[Label<'_>],
        (bounds, counts): (&[u64], &[u64]),
        sum: f64,
    ) {
        let bounds = bounds.iter().map(|&bound| bound as f64).chain([f64::INFINITY]);
        let buckets = bounds.zip(counts.iter().copied()).collect();
        self.add(MetricType::Histogram, name, help, labels, Value::Histogram { sum, buckets });
    }

    pub(crate) fn into_text(self) -> String {
        let (mut registry, mut text) = (Registry::default(), String::new());
        registry.register_collector(Box::new(self));
        text::encode(&mut text, &registry).expect("a string takes any text");
        text
    }

    fn add(&mut self, kind: MetricType, name: &'static str, help: &'static str, labels: &[Label<'_>], value: Value) {
        let labels = labels.iter().map(|&(name, value)| (name, escape(value))).collect();
        self.0.entry(name).or_insert(Family { help, kind, samples: Vec::new() }).samples.push((labels, value));
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for (name, Family { help, kind, samples }) in &self.0 {
            let name = if name.starts_with("rocketmq_") { (*name).to_owned() } else { format!("ferrymq_{name}") };
            let mut family = encoder.encode_descriptor(&name, help, None, *kind)?;
            match &samples[..] {
                [(labels, value)] if labels.is_empty() => sample(*kind, value, family)?,
                _ => samples
                    .iter()
                    .try_for_each(|(labels, value)| sample(*kind, value, family.encode_family(labels)?))?,
            }
        }
        Ok(())
    }
}

/// Escapes a label's value, which the library would write as it is.
fn escape(label: &str) -> String {
    match label.contains(['\\', '"', '\n']) {
        true => label.replace('\\', r"\\").replace('"', r#"\""#).replace('\n', r"\n"),
        false => label.to_owned(),
    }
}

fn sample(kind: MetricType, value: &Value, mut encoder: MetricEncoder<'_>) -> fmt::Result {
    match (kind, value) {
        (_, Value::Histogram { sum, buckets }) => {
            encoder.encode_histogram::<NoLabelSet>(*sum, buckets.iter().map(|(_, count)| count).sum(), buckets, None)
        }
        (MetricType::Counter, Value::Number(value)) => ConstCounter::new(*value).encode(encoder),
        (_, Value::Number(value)) => ConstGauge::new(*value).encode(encoder),
    }
}
