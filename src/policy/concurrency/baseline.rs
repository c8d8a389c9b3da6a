//! The upstream's latency when nothing queues inside it, and the limit that follows from that.
//!
//! Taking a queue for the baseline is the mistake that feeds itself. So the baseline falls freely, but rises past twice
//! what was last proven only on the evidence of a probe.

use super::round::Round;
use crate::policy::MILLISECOND;

/// Latency under this is not worth shedding for: it is mostly scheduling and the gateway's own batching.
pub(super) const NEGLIGIBLE: f64 = (10 * MILLISECOND) as f64;
const UNPROVEN_RISE: f64 = 2.0;
/// How far `catch_up` goes beyond the baseline at which the limit would just hold still.
const GROWTH_MARGIN: f64 = 1.12;
/// Lets a small limit grow, and gives every gateway that shares the upstream a part of it.
const SPARE_PERMITS: f64 = 1.5;

/// The multiple of the baseline to aim for. A short queue keeps the workers busy; uneven work needs a longer one.
pub(super) fn tolerance(round: &Round) -> f64 {
    1.25 + 0.6 * round.noise.min(1.5)
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Baseline {
    latency: f64,
    proven: f64,
}

impl Baseline {
    pub fn proven(latency: f64) -> Self {
        Self { latency, proven: latency }
    }

    /// The highest baseline that a round leaves believable.
    pub fn ceiling(round: &Round) -> f64 {
        round.latency * (2.0 * round.error + 0.05).exp()
    }

    pub fn latency(&self) -> f64 {
        self.latency
    }

    /// Takes a value that may include a queue.
    pub fn suggest(&mut self, latency: f64) {
        self.latency = latency.min(UNPROVEN_RISE * self.proven);
    }

    /// Takes a latency that is either a slower service or the queue that other gateways keep. Beyond the unproven rise,
    /// it goes only as far as lets the limit grow again: outbidding the others would make them outbid us in turn.
    pub fn catch_up(&mut self, latency: f64, round: &Round) {
        self.proven = self.proven.max(GROWTH_MARGIN * latency / tolerance(round) / UNPROVEN_RISE);
        self.suggest(latency);
    }

    /// Undoes the pull of lucky rounds. It stops near what was proven, or a backlog that creeps would carry it along.
    pub fn drift_toward(&mut self, round: &Round) {
        let highest = self.latency.max(1.2 * self.proven);
        self.latency = (self.latency * (round.latency / self.latency).powf(0.1)).min(highest);
    }

    /// Whether a round was far quicker than the last probe found the upstream to be.
    pub fn is_undercut_by(&self, round: &Round) -> bool {
        Self::ceiling(round).max(NEGLIGIBLE) < 0.75 * self.proven
    }

    /// How many times slower than the baseline a round was.
    pub fn slowness(&self, round: &Round) -> f64 {
        round.latency / self.latency.max(NEGLIGIBLE)
    }

    pub fn is_exceeded_by(&self, round: &Round) -> bool {
        self.slowness(round) > tolerance(round)
    }

    /// Of the round's load, the share `1 / slowness` was being worked on and the rest was queueing.
    pub fn limit_for(&self, round: &Round) -> f64 {
        tolerance(round) * round.load / self.slowness(round).max(1.0) + SPARE_PERMITS
    }
}
