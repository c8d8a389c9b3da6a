//! Turns the results of both sides' requests into evidence. Requests that end at about the same time form a window, and
//! only requests of one window are compared with each other.

use super::evidence::Evidence;
use super::sequential::Table;
use crate::policy::Micros;

/// A window is long enough for the canary to have this many requests in it, on average.
const CANARY_PER_WINDOW: f64 = 4.0;
const MIN_WINDOW: usize = 16;
const MAX_WINDOW: usize = 4_096;
/// A window ends early at this many, because a few busy callers can give the canary far more than its share.
const MAX_CANARY_PER_WINDOW: usize = 12;

/// The odds ratios that must be ruled out before a promotion.
const MORE_ERRORS: f64 = 2.0;
const MORE_SLOW_ANSWERS: f64 = 1.5;
/// No two deployments are exactly as fast. The canary may take this many times as long, plus `TOLERATED_DELAY`.
const TOLERATED_FACTOR: f64 = 1.2;
const TOLERATED_DELAY: Micros = 300;
/// An answer is slow if it is above one of these quantiles of its window. They take turns, so that a change shows in
/// whichever part of the distribution it is.
const QUANTILES: [f64; 3] = [0.5, 0.75, 0.25];
/// Latency is compared within groups of endpoints, because the canary's callers may favour slow ones.
const ENDPOINT_GROUPS: usize = 16;

/// The stable side is in trouble while its recent failure rate is above this.
const TROUBLE: f64 = 0.1;
/// The weight of one request in that rate.
const SMOOTHING: f64 = 1.0 / 32.0;
/// After trouble on the stable side, the canary has recovered once it has served this many requests.
const RECOVERY: u32 = 20;

#[derive(Clone, Copy, Debug)]
pub struct Observation {
    pub is_canary: bool,
    /// A hash that is equal for requests to the same endpoint.
    pub endpoint: u64,
    pub outcome: Outcome,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// With its latency.
    Served(Micros),
    Failed,
    /// The side's breaker was open, or it had no room.
    Refused,
    /// The client stopped waiting after this long.
    Abandoned(Micros),
}

#[derive(Default)]
pub struct Comparison {
    pub evidence: Evidence,
    failures: Window<bool>,
    latencies: [Window<Micros>; ENDPOINT_GROUPS],
    latency_windows: usize,
    stable_failure_rate: f64,
    /// While this is above 0, the canary may still be suffering from trouble that both sides had.
    recovery_left: u32,
}

/// Each result is paired with whether it was the canary's.
#[derive(Default)]
struct Window<T> {
    results: Vec<(bool, T)>,
    canary: usize,
}

impl<T> Window<T> {
    /// Returns all of the window's results when this one ends it.
    fn push(&mut self, is_canary: bool, result: T, share: f64) -> Option<Vec<(bool, T)>> {
        self.results.push((is_canary, result));
        self.canary += usize::from(is_canary);
        let size = ((CANARY_PER_WINDOW / share) as usize).clamp(MIN_WINDOW, MAX_WINDOW);
        if self.results.len() < size && self.canary < MAX_CANARY_PER_WINDOW {
            return None;
        }
        self.canary = 0;
        Some(std::mem::replace(&mut self.results, Vec::with_capacity(size)))
    }
}

impl Comparison {
    pub fn resume(evidence: Evidence) -> Self {
        Self { evidence, ..Self::default() }
    }

    /// Records a request that ended at `step`, where the canary has `share` of the traffic. Latency counts only once
    /// the canary `is_warm`. Returns whether a window ended, which is when the verdict can change.
    pub fn observe(&mut self, observation: Observation, step: usize, share: f64, is_warm: bool) -> bool {
        let Observation { is_canary, endpoint, outcome } = observation;
        self.follow_trouble(is_canary, outcome);
        let mut has_ended = match outcome {
            // After a shared outage the two breakers close at different times, which says nothing about the canary.
            Outcome::Refused if !is_canary || self.recovery_left > 0 => {
                self.failures = Window::default();
                false
            }
            Outcome::Refused | Outcome::Failed => self.count(is_canary, None, step, share),
            Outcome::Served(latency) => self.count(is_canary, Some(latency), step, share),
            Outcome::Abandoned(_) => false,
        };
        if is_warm
            && let Outcome::Served(latency) | Outcome::Abandoned(latency) = outcome
            && let Some(window) = self.latencies[endpoint as usize % ENDPOINT_GROUPS].push(is_canary, latency, share)
        {
            self.compare_latencies(window);
            has_ended = true;
        }
        has_ended
    }

    fn follow_trouble(&mut self, is_canary: bool, outcome: Outcome) {
        let has_failed = match outcome {
            Outcome::Served(_) => false,
            Outcome::Failed | Outcome::Refused => true,
            Outcome::Abandoned(_) => return,
        };
        if is_canary {
            self.recovery_left = self.recovery_left.saturating_sub((!has_failed).into());
            return;
        }
        self.stable_failure_rate += SMOOTHING * (f64::from(has_failed) - self.stable_failure_rate);
        if self.stable_failure_rate > TROUBLE || outcome == Outcome::Refused {
            self.recovery_left = RECOVERY;
        }
    }

    /// `latency` is `None` for a failure.
    fn count(&mut self, is_canary: bool, latency: Option<Micros>, step: usize, share: f64) -> bool {
        let evidence = &mut self.evidence;
        if is_canary {
            evidence.canary.add(latency);
            (evidence.step, evidence.step_requests) = (step, evidence.requests_at(step) + 1);
            if self.stable_failure_rate <= TROUBLE {
                evidence.undisturbed.add(latency);
            }
        } else {
            evidence.stable.add(latency);
        }
        let Some(window) = self.failures.push(is_canary, latency.is_none(), share) else { return false };
        let mut table = Table::default();
        for (is_canary, has_failed) in window {
            table.add(is_canary, has_failed);
        }
        evidence.errors.update(table, MORE_ERRORS);
        if table.canary_bad > 0 {
            evidence.latest_failures = table;
        }
        true
    }

    fn compare_latencies(&mut self, mut window: Vec<(bool, Micros)>) {
        let adjusted = |&(is_canary, latency): &(bool, Micros)| {
            if is_canary {
                (latency.saturating_sub(TOLERATED_DELAY) as f64 / TOLERATED_FACTOR) as Micros
            } else {
                latency
            }
        };
        window.sort_unstable_by_key(adjusted);
        let quantile = QUANTILES[self.latency_windows % QUANTILES.len()];
        self.latency_windows += 1;
        let threshold = adjusted(&window[((window.len() - 1) as f64 * quantile) as usize]);
        let mut table = Table::default();
        for result in &window {
            table.add(result.0, adjusted(result) > threshold);
        }
        self.evidence.latency.update(table, MORE_SLOW_ANSWERS);

        let median = |of_canary: bool, count: u32| {
            window.iter().filter(|(is_canary, _)| *is_canary == of_canary).nth(count as usize / 2)
        };
        if let (Some((_, canary)), Some((_, stable))) = (median(true, table.canary), median(false, table.stable)) {
            self.evidence.latest_medians = [*canary, *stable];
        }
    }
}
