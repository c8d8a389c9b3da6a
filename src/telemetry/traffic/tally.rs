//! Requests counted by outcome, by reason and by how long they took.

use serde::{Serialize, Serializer};

use crate::telemetry::histogram;
use crate::telemetry::reasons::{Group, Reason};
use crate::telemetry::route_metrics::{Outcome, RouteMetrics};

/// A map with a handful of keys and no zeros. Thousands are kept, and a list is far smaller than a tree.
#[derive(Clone)]
pub struct Counts<K = &'static str>(Vec<(K, u64)>);

impl<K> Default for Counts<K> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<K: Copy + PartialEq> Counts<K> {
    pub fn iter(&self) -> impl Iterator<Item = &(K, u64)> {
        self.0.iter()
    }

    fn get(&self, key: K) -> u64 {
        self.iter().find(|(other, _)| *other == key).map_or(0, |(_, count)| *count)
    }

    fn since(&self, before: &Self) -> Self {
        self.iter().map(|(key, count)| (*key, count.saturating_sub(before.get(*key)))).collect()
    }
}

impl<K: PartialEq> Extend<(K, u64)> for Counts<K> {
    fn extend<I: IntoIterator<Item = (K, u64)>>(&mut self, counts: I) {
        for (key, more) in counts.into_iter().filter(|(_, more)| *more > 0) {
            match self.0.iter_mut().find(|(other, _)| *other == key) {
                Some((_, count)) => *count += more,
                None => {
                    self.0.reserve_exact(1);
                    self.0.push((key, more));
                }
            }
        }
    }
}

impl<K: PartialEq> FromIterator<(K, u64)> for Counts<K> {
    fn from_iter<I: IntoIterator<Item = (K, u64)>>(counts: I) -> Self {
        let mut all = Self::default();
        all.extend(counts);
        all
    }
}

impl Serialize for Counts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter().copied())
    }
}

#[derive(Clone, Default)]
pub struct Tally {
    outcomes: Counts,
    reasons: Counts<Reason>,
    /// The requests that took no longer than each of the histogram's bounds, and last, all of them.
    durations: Vec<u64>,
}

impl Tally {
    /// All of a route's requests so far.
    pub fn of(route: &RouteMetrics) -> Self {
        // A request's reason is counted before its outcome, and read after it. So no failure is ever taken for a pass.
        let outcomes = route.counts().map(|(_, outcome, count)| (outcome.name(), count)).collect();
        let durations = route.durations().map(|durations| durations.cumulative_counts().into()).unwrap_or_default();
        Self { outcomes, reasons: route.reasons.totals().collect(), durations }
    }

    pub(super) fn since(&self, before: &Self) -> Self {
        let earlier = before.durations.iter().chain(std::iter::repeat(&0));
        Self {
            outcomes: self.outcomes.since(&before.outcomes),
            reasons: self.reasons.since(&before.reasons),
            durations: self.durations.iter().zip(earlier).map(|(now, then)| now.saturating_sub(*then)).collect(),
        }
    }

    pub(super) fn add(&mut self, other: &Self) {
        self.outcomes.extend(other.outcomes.iter().copied());
        self.reasons.extend(other.reasons.iter().copied());
        self.durations.resize(self.durations.len().max(other.durations.len()), 0);
        for (sum, more) in self.durations.iter_mut().zip(&other.durations) {
            *sum += more;
        }
    }

    pub fn total(&self) -> u64 {
        self.outcomes.iter().map(|(_, count)| count).sum()
    }

    pub fn in_group(&self, group: Group) -> u64 {
        if group == Group::Passed {
            let others = self.reasons.iter().filter(|(reason, _)| reason.group != Group::Passed);
            return self.total().saturating_sub(others.map(|(_, count)| count).sum());
        }
        self.reasons.iter().filter(|(reason, _)| reason.group == group).map(|(_, count)| count).sum()
    }

    pub fn share(&self, group: Group) -> f64 {
        (self.in_group(group) as f64 / self.total().max(1) as f64).min(1.0)
    }

    /// Commonest first.
    pub fn reasons_in(&self, group: Group) -> Vec<(Reason, u64)> {
        let mut reasons: Vec<_> = self.reasons.iter().copied().filter(|(reason, _)| reason.group == group).collect();
        reasons.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
        reasons
    }

    /// Greater for the tally that needs more attention. One failure outranks any number of passes.
    pub fn urgency(&self) -> [u64; 4] {
        [self.in_group(Group::Failed), self.in_group(Group::Refused), self.in_group(Group::Degraded), self.total()]
    }

    /// By outcome, with an upstream's 5xx apart from its other answers as `upstream_error`.
    pub fn requests(&self) -> Counts {
        let errors = self.reasons.iter().filter(|(reason, _)| reason.name == Reason::UPSTREAM_ERROR);
        let errors = errors.map(|(_, count)| count).sum();
        let mut requests = self.outcomes.since(&Counts(vec![(Outcome::Proxied.name(), errors)]));
        requests.extend([(Reason::UPSTREAM_ERROR, errors)]);
        requests
    }

    /// p50, p99 and p99.9, estimated from the histogram.
    pub fn latency_ms(&self) -> Option<[f32; 3]> {
        let quantile = |share| Some(histogram::quantile_ms(&self.durations, share)? as f32);
        Some([quantile(0.5)?, quantile(0.99)?, quantile(0.999)?])
    }
}
