//! One route's request metrics. A series appears with its first request, so 10,000 quiet routes cost a scrape
//! nothing; after that, finding it takes no lock and no hashing.

use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;

use http::StatusCode;
use prometheus::{Histogram, IntCounter};

use super::histogram;
use super::metrics::METRICS;
use super::reasons::ReasonCounts;
use crate::policy::{Micros, SECOND};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Proxied,
    Denied,
    RateLimited,
    BreakerOpen,
    Overloaded,
    Degraded,
    Fallback,
    Error,
    NotFound,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Proxied => "proxied",
            Self::Denied => "denied",
            Self::RateLimited => "rate_limited",
            Self::BreakerOpen => "breaker_open",
            Self::Overloaded => "overloaded",
            Self::Degraded => "degraded",
            Self::Fallback => "fallback",
            Self::Error => "error",
            Self::NotFound => "not_found",
        }
    }
}

pub struct RouteMetrics {
    /// Live writes that went well, by which the queue tells a bad request from an outage.
    pub writes_served: AtomicU64,
    pub reasons: ReasonCounts,
    route: String,
    duration: OnceLock<Histogram>,
    series: OnceLock<Series>,
}

/// A list that only grows, in the order first seen.
struct Series {
    status: StatusCode,
    outcome: Outcome,
    count: IntCounter,
    next: Box<OnceLock<Series>>,
}

impl RouteMetrics {
    /// Requests that match no route are counted under the empty name.
    pub fn new(route: &str) -> Self {
        Self {
            writes_served: 0.into(),
            reasons: ReasonCounts::default(),
            route: route.to_owned(),
            duration: OnceLock::new(),
            series: OnceLock::new(),
        }
    }

    pub fn route(&self) -> &str {
        &self.route
    }

    pub fn record(&self, status: StatusCode, outcome: Outcome, duration: Micros) {
        let histogram = self.duration.get_or_init(|| METRICS.request_duration.with_label_values(&[&self.route]));
        histogram.observe(duration as f64 / SECOND as f64);
        let mut link = &self.series;
        loop {
            let series = link.get_or_init(|| {
                let count = METRICS.requests.with_label_values(&[&self.route, status.as_str(), outcome.name()]);
                Series { status, outcome, count, next: Box::default() }
            });
            if (series.status, series.outcome) == (status, outcome) {
                return series.count.inc();
            }
            link = &series.next;
        }
    }

    /// Requests so far that took no longer than each of the histogram's bounds, and last, all of them.
    pub fn durations(&self) -> Vec<u64> {
        self.duration.get().map(histogram::cumulative_counts).unwrap_or_default()
    }

    /// Requests so far, by status and outcome.
    pub fn counts(&self) -> impl Iterator<Item = (StatusCode, Outcome, u64)> {
        std::iter::successors(self.series.get(), |series| series.next.get())
            .map(|series| (series.status, series.outcome, series.count.get()))
    }
}
