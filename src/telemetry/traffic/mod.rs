//! The last seconds of every route's traffic, from which findings are worked out, and the last minutes for the charts.

mod meters;
mod tally;
mod window;

use std::collections::{BTreeMap, VecDeque};

use serde::Serialize;

pub use meters::{Counter, Meters};
pub use tally::{Counts, Tally};
pub use window::{Recent, WINDOW};

use super::reasons::Group;
use super::route_metrics::RouteMetrics;
use crate::policy::{Micros, SECOND};
use window::Window;

const SECONDS_KEPT: usize = 600;
/// The charts keep this many routes of each second: first those in trouble, and then the busiest.
const ROUTES_KEPT: usize = 64;

#[derive(Default)]
pub struct Traffic {
    /// Since the start.
    pub requests: Counts,
    pub meters: Meters,
    seconds: VecDeque<Second>,
    /// Each route that has ever had a request.
    routes: foldhash::HashMap<String, RouteTraffic>,
    all: Window,
    recorded_at: Micros,
}

#[derive(Default)]
struct RouteTraffic {
    so_far: Tally,
    window: Window,
    recorded_at: Micros,
}

#[derive(Clone, Serialize)]
pub struct Second {
    /// Unix time.
    pub time: u64,
    /// How many seconds it covers. That is more than one only after the gateway was unable to run.
    pub length: u64,
    pub total: Sample,
    pub routes: BTreeMap<String, Sample>,
    /// How many more routes had requests.
    pub routes_left_out: usize,
}

#[derive(Clone, Serialize)]
pub struct Sample {
    pub requests: Counts,
    pub groups: Counts,
    latency_ms: Option<[f32; 3]>,
}

impl From<&Tally> for Sample {
    fn from(tally: &Tally) -> Self {
        let groups = Group::ALL.into_iter().map(|group| (group.name(), tally.in_group(group))).collect();
        Self { requests: tally.requests(), groups, latency_ms: tally.latency_ms() }
    }
}

impl Second {
    /// Without the other routes.
    pub fn only(&self, route: &str) -> Self {
        let routes = self.routes.get(route).map(|sample| (route.to_owned(), sample.clone())).into_iter().collect();
        Self { routes, total: self.total.clone(), ..*self }
    }
}

impl Traffic {
    /// Call it once a second.
    pub fn record<'a>(&mut self, routes: impl Iterator<Item = &'a RouteMetrics>, now: Micros) {
        let (mut total, mut active) = (Tally::default(), Vec::new());
        for route in routes.filter(|route| route.counts().next().is_some()) {
            let traffic = match self.routes.get_mut(route.route()) {
                Some(known) => known,
                None => self.routes.entry(route.route().to_owned()).or_default(),
            };
            let second = traffic.take_new_requests(route);
            if let Some(second) = &second {
                total.add(second);
                active.push((route.route(), second.clone()));
            }
            traffic.window.advance(second, now);
            traffic.recorded_at = now;
        }
        self.routes.retain(|_, traffic| traffic.recorded_at == now);
        active.sort_by_cached_key(|(_, second)| std::cmp::Reverse(second.urgency()));
        let kept = active.iter().take(ROUTES_KEPT).map(|(name, second)| ((*name).to_owned(), second.into()));
        let length = if self.seconds.is_empty() { 1 } else { ((now - self.recorded_at) / SECOND).max(1) };
        self.seconds.drain(..self.seconds.len().saturating_sub(SECONDS_KEPT - 1));
        self.seconds.push_back(Second {
            time: now / SECOND,
            length,
            total: (&total).into(),
            routes: kept.collect(),
            routes_left_out: active.len().saturating_sub(ROUTES_KEPT),
        });
        self.requests.extend(total.requests().iter().copied());
        self.all.advance(Some(total), now);
        self.recorded_at = now;
    }

    /// Oldest first.
    pub fn after(&self, time: u64) -> impl DoubleEndedIterator<Item = &Second> {
        self.seconds.iter().filter(move |second| second.time > time)
    }

    /// `None` before the first second is over.
    pub fn recent_of_all(&self) -> Option<Recent> {
        self.all.recent(self.window_length(), self.recorded_at)
    }

    /// `None` if the route has had no request for a minute.
    pub fn recent_of(&self, route: &str) -> Option<Recent> {
        self.routes.get(route)?.window.recent(self.window_length(), self.recorded_at)
    }

    /// Each route that has had a request in the last minute. Requests with no route are under the empty name.
    pub fn recent_routes(&self) -> BTreeMap<&str, Recent> {
        self.routes.keys().filter_map(|route| Some((route.as_str(), self.recent_of(route)?))).collect()
    }

    /// A second that stands for a long stall makes it longer, so that the stall's requests do not look like a surge.
    fn window_length(&self) -> Micros {
        let start = self.recorded_at.saturating_sub(WINDOW) / SECOND;
        let seconds = self.seconds.iter().rev().take_while(|second| second.time > start);
        (seconds.map(|second| second.length).sum::<u64>() * SECOND).max(WINDOW)
    }
}

impl RouteTraffic {
    fn take_new_requests(&mut self, route: &RouteMetrics) -> Option<Tally> {
        if route.counts().map(|(.., count)| count).sum::<u64>() == self.so_far.total() {
            return None;
        }
        let before = std::mem::replace(&mut self.so_far, Tally::of(route));
        Some(self.so_far.since(&before))
    }
}

#[cfg(test)]
mod tests {
    use http::StatusCode;

    use super::*;
    use crate::telemetry::reasons::Reason;
    use crate::telemetry::route_metrics::Outcome;

    fn fail(route: &RouteMetrics) {
        let status = StatusCode::INTERNAL_SERVER_ERROR;
        route.reasons.count(Reason { group: Group::Failed, status: Some(status), name: Reason::UPSTREAM_ERROR });
        route.record(status, Outcome::Proxied, 0);
    }

    #[test]
    fn one_failure_outranks_busy_routes_and_is_remembered_for_a_minute() {
        let routes: Vec<_> = (0..200).map(|number| RouteMetrics::new(&format!("outranked-{number}"))).collect();
        let mut traffic = Traffic::default();
        for route in routes[..199].iter().cycle().take(2_000) {
            route.record(StatusCode::OK, Outcome::Proxied, 0);
        }
        fail(&routes[199]);
        for second in 100..160 {
            traffic.record(routes.iter(), second * SECOND);
            assert_eq!(traffic.recent_of("outranked-199").unwrap().tally.in_group(Group::Failed), 1);
        }
        let first = traffic.after(0).next().unwrap();
        assert!(first.routes.contains_key("outranked-199") && first.routes_left_out == 200 - ROUTES_KEPT);
        assert_eq!(traffic.recent_of_all().unwrap().tally.total(), 0);
        traffic.record(routes.iter(), 160 * SECOND);
        assert!(traffic.recent_routes().is_empty());
    }

    #[test]
    fn the_requests_of_a_stall_are_spread_over_its_length() {
        let (route, mut traffic) = (RouteMetrics::new("stalled"), Traffic::default());
        traffic.record([&route].into_iter(), 100 * SECOND);
        for _ in 0..40 {
            fail(&route);
        }
        traffic.record([&route].into_iter(), 120 * SECOND);
        let recent = traffic.recent_of("stalled").unwrap();
        assert_eq!((traffic.after(100).next().unwrap().length, recent.per_second(recent.tally.total())), (20, 2.0));
    }
}
