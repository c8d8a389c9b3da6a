//! The statuses and latency of one side of a split or a mirror.

use arc_swap::ArcSwap;
use http::StatusCode;
use prometheus::{Histogram, HistogramVec, IntCounter, IntCounterVec};

use crate::policy::{Micros, SECOND};
use crate::telemetry::metrics::METRICS;

pub struct Figures {
    pub duration: Histogram,
    requests: &'static IntCounterVec,
    /// All labels but the status.
    labels: Vec<String>,
    by_status: ArcSwap<Vec<(StatusCode, IntCounter)>>,
}

impl Figures {
    pub(super) fn of_side(route: &str, upstream: &str) -> Self {
        Self::new(&METRICS.split_requests, &METRICS.split_duration, &[route, upstream])
    }

    /// `side` is "real" or "mirror".
    pub(super) fn of_mirror(route: &str, upstream: &str, side: &str) -> Self {
        Self::new(&METRICS.mirror_requests, &METRICS.mirror_duration, &[route, upstream, side])
    }

    fn new(requests: &'static IntCounterVec, duration: &HistogramVec, labels: &[&str]) -> Self {
        Self {
            duration: duration.with_label_values(labels),
            requests,
            labels: labels.iter().map(ToString::to_string).collect(),
            by_status: ArcSwap::default(),
        }
    }

    pub fn record(&self, status: StatusCode, latency: Micros) {
        self.duration.observe(latency as f64 / SECOND as f64);
        if let Some((_, counter)) = self.by_status.load().iter().find(|(known, _)| *known == status) {
            return counter.inc();
        }
        let labels: Vec<&str> = self.labels.iter().map(String::as_str).chain([status.as_str()]).collect();
        let counter = self.requests.with_label_values(&labels);
        counter.inc();
        self.by_status.rcu(|known| {
            let others = known.iter().filter(|(other, _)| *other != status).cloned();
            others.chain([(status, counter.clone())]).collect::<Vec<_>>()
        });
    }

    pub fn statuses(&self) -> Vec<(StatusCode, u64)> {
        self.by_status.load().iter().map(|(status, counter)| (*status, counter.get())).collect()
    }
}
