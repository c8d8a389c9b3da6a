//! One route's request metrics. A series appears with its first request, so 10,000 quiet routes cost a scrape
//! nothing; after that, finding it takes no lock and no hashing.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use http::StatusCode;

use super::histogram::Durations;
use super::reasons::ReasonCounts;
use crate::policy::Micros;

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
    duration: OnceLock<Box<Durations>>,
    series: OnceLock<Box<Series>>,
}

/// A list that only grows, in the order first seen.
struct Series {
    status: StatusCode,
    outcome: Outcome,
    count: AtomicU64,
    next: OnceLock<Box<Series>>,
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
        self.duration.get_or_init(Box::default).record(duration);
        let mut link = &self.series;
        loop {
            let series =
                link.get_or_init(|| Box::new(Series { status, outcome, count: 0.into(), next: OnceLock::new() }));
            if (series.status, series.outcome) == (status, outcome) {
                series.count.fetch_add(1, Relaxed);
                return;
            }
            link = &series.next;
        }
    }

    /// `None` before the first request.
    pub fn durations(&self) -> Option<&Durations> {
        self.duration.get().map(Box::as_ref)
    }

    /// Requests so far, by status and outcome.
    pub fn counts(&self) -> impl Iterator<Item = (StatusCode, Outcome, u64)> {
        std::iter::successors(self.series.get(), |series| series.next.get())
            .map(|series| (series.status, series.outcome, series.count.load(Relaxed)))
    }
}
