//! What is known about a canary so far, and what follows from it. A fleet adds up the evidence of its gateways.

use serde::{Deserialize, Serialize};

use super::sequential::{TO_PROMOTE, Table, Test};
use crate::policy::{MILLISECOND, Micros};

/// A service that hardly ever fails gives no failures to compare. Its canary passes by showing that it fails less
/// often than this.
const HIGH_ERROR_RATE: f64 = 0.02;
/// The rates that "less often" is tested as.
const LOW_ERROR_RATES: [f64; 2] = [0.001, 0.01];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    pub canary: Totals,
    pub stable: Totals,
    /// The canary's requests while the stable side was healthy.
    pub(super) undisturbed: Totals,
    /// The latest step at which the canary had a request, and how many it had there.
    pub(super) step: usize,
    pub(super) step_requests: u64,
    pub(super) errors: Test,
    pub(super) latency: Test,
    /// The latest window in which the canary failed a request.
    pub(super) latest_failures: Table,
    /// The canary's and the stable side's median in the latest window that had both.
    pub(super) latest_medians: [Micros; 2],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    pub requests: u64,
    pub failures: u64,
    /// Of the requests that did not fail.
    latency_sum: f64,
}

impl Totals {
    /// `latency` is `None` for a failure.
    pub(super) fn add(&mut self, latency: Option<Micros>) {
        self.requests += 1;
        self.failures += u64::from(latency.is_none());
        self.latency_sum += latency.unwrap_or(0) as f64;
    }

    fn pool(&mut self, other: &Self) {
        self.requests = self.requests.saturating_add(other.requests);
        self.failures = self.failures.saturating_add(other.failures);
        self.latency_sum += other.latency_sum;
    }

    fn successes(&self) -> f64 {
        self.requests.saturating_sub(self.failures) as f64
    }

    pub fn mean_ms(&self) -> Option<f64> {
        (self.successes() > 0.0).then(|| self.latency_sum / self.successes() / MILLISECOND as f64)
    }

    fn shows_few_failures(&self) -> bool {
        let ratio = |low: f64| {
            let of_failures = self.failures as f64 * (low / HIGH_ERROR_RATE).ln();
            (of_failures + self.successes() * ((1.0 - low) / (1.0 - HIGH_ERROR_RATE)).ln()).exp()
        };
        LOW_ERROR_RATES.into_iter().map(ratio).sum::<f64>() / LOW_ERROR_RATES.len() as f64 >= TO_PROMOTE
    }
}

impl Evidence {
    /// Adds another gateway's evidence.
    pub fn pool(&mut self, other: &Self) {
        if other.canary.failures > self.canary.failures {
            self.latest_failures = other.latest_failures;
        }
        if other.canary.requests > self.canary.requests {
            self.latest_medians = other.latest_medians;
        }
        self.canary.pool(&other.canary);
        self.stable.pool(&other.stable);
        self.undisturbed.pool(&other.undisturbed);
        self.errors.pool(&other.errors);
        self.latency.pool(&other.latency);
        let step = self.step.max(other.step);
        (self.step, self.step_requests) = (step, self.requests_at(step).saturating_add(other.requests_at(step)));
    }

    pub(super) fn requests_at(&self, step: usize) -> u64 {
        if self.step == step { self.step_requests } else { 0 }
    }

    /// The evidence in words, if the canary has been shown to be worse.
    pub(super) fn fault(&self) -> Option<String> {
        let Self { canary, stable, latest_failures: latest, .. } = self;
        if self.errors.shows_worse() {
            return Some(format!(
                "it failed {} of {} requests, while the stable side failed {} of {} (most recently {} of {}, against {} \
                 of {})",
                canary.failures,
                canary.requests,
                stable.failures,
                stable.requests,
                latest.canary_bad,
                latest.canary,
                latest.stable_bad,
                latest.stable
            ));
        }
        if !self.latency.shows_worse() {
            return None;
        }
        let [canary_median, stable_median] = self.latest_medians.map(|median| median as f64 / MILLISECOND as f64);
        Some(format!(
            "it took {:.1} ms on average over {} requests, while the stable side took {:.1} ms over {} (most recently a \
             median of {canary_median:.1} ms, against {stable_median:.1} ms)",
            canary.mean_ms().unwrap_or_default(),
            canary.requests,
            stable.mean_ms().unwrap_or_default(),
            stable.requests,
        ))
    }

    /// What has not been shown to be as good as on the stable side.
    pub(super) fn unproven(&self) -> Option<&'static str> {
        match (self.errors.shows_no_worse() || self.undisturbed.shows_few_failures(), self.latency.shows_no_worse()) {
            (true, true) => None,
            (true, false) => Some("latency"),
            (false, true) => Some("error rate"),
            (false, false) => Some("error rate and latency"),
        }
    }
}
