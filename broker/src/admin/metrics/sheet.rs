//! Collects the series of one scrape, each under its metric and with the labels that all share.

use std::collections::BTreeMap;

use prometheus::TextEncoder;
use prometheus::proto::{
    Bucket, Counter, Gauge, Histogram, LabelPair, Metric, MetricFamily, MetricType,
};

use crate::Settings;
use crate::rules::Spread;

/// A metric's name, and what it means.
pub type About = (&'static str, &'static str);
pub type Labels<'a> = &'a [(&'a str, &'a str)];

pub struct Sheet<'a> {
    shared: [(&'a str, &'a str); 3],
    families: BTreeMap<&'static str, MetricFamily>,
}

impl<'a> Sheet<'a> {
    pub fn new(settings: &'a Settings) -> Self {
        let (cluster, broker) = (&*settings.cluster_name, &*settings.broker_name);
        let shared = [("cluster", cluster), ("node_type", "broker"), ("node_id", broker)];
        Self { shared, families: BTreeMap::new() }
    }

    pub fn gauge(&mut self, about: About, labels: Labels, value: u64) {
        let mut gauge = Gauge::default();
        gauge.set_value(value as f64);
        self.add(about, MetricType::GAUGE, labels, |metric| metric.set_gauge(gauge));
    }

    /// A gauge of milliseconds. RocketMQ's releases differ in whether its name ends in the unit.
    pub fn millis(&mut self, (name, help): About, labels: Labels, value: u64) {
        for name in [name, name.trim_end_matches("_milliseconds")] {
            self.gauge((name, help), labels, value);
        }
    }

    pub fn counter(&mut self, about: About, labels: Labels, value: u64) {
        let mut counter = Counter::default();
        counter.set_value(value as f64);
        self.add(about, MetricType::COUNTER, labels, |metric| metric.set_counter(counter));
    }

    /// `unit` of what `spread` and `bounds` count make one of what the metric counts.
    pub fn histogram(
        &mut self,
        about: About,
        labels: Labels,
        spread: &Spread,
        bounds: &[u64],
        unit: f64,
    ) {
        let buckets = bounds.iter().enumerate().map(|(index, &bound)| {
            let mut bucket = Bucket::default();
            bucket.set_upper_bound(bound as f64 / unit);
            bucket.set_cumulative_count(spread.buckets[..=index].iter().sum());
            bucket
        });
        let mut histogram = Histogram::default();
        histogram.set_bucket(buckets.collect());
        histogram.set_sample_count(spread.count());
        histogram.set_sample_sum(spread.sum as f64 / unit);
        self.add(about, MetricType::HISTOGRAM, labels, |metric| metric.set_histogram(histogram));
    }

    /// In Prometheus's text format.
    pub fn into_text(self) -> String {
        let families: Vec<_> = self.families.into_values().collect();
        TextEncoder.encode_to_string(&families).expect("every family has a name and a series")
    }

    fn add(
        &mut self,
        about: About,
        kind: MetricType,
        labels: Labels,
        fill: impl FnOnce(&mut Metric),
    ) {
        let labels = self.shared.iter().chain(labels).map(|&(name, value)| {
            let mut label = LabelPair::default();
            label.set_name(name.into());
            label.set_value(value.into());
            label
        });
        let mut metric = Metric::default();
        metric.set_label(labels.collect());
        fill(&mut metric);
        let family = self.families.entry(about.0).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(about.0.into());
            family.set_help(about.1.into());
            family.set_field_type(kind);
            family
        });
        family.mut_metric().push(metric);
    }
}
