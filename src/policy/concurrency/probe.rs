//! An experiment that tells a queue from a slow service: lower the limit, and see whether latency follows.
//!
//! A probe always ends: each further step needs latency to have fallen by a quarter, or a limit above its minimum.

use super::baseline::{Baseline, NEGLIGIBLE, tolerance};
use super::round::{Length, Round};

/// A fall in log latency that noise does not explain.
const CLEAR_FALL: f64 = 0.3;
const NO_FALL: f64 = 0.1;
const FAR_UP: f64 = 10.0;
/// How much of a rise in log latency the first cut takes for a queue. More would idle a service that is only slower.
const BOLDNESS: f64 = 0.35;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Reason {
    /// The upstream is not what it was, so the baseline is set to whatever the probe finds.
    Change,
    /// Throughput has ebbed, which a slower service and a greedier gateway both cause.
    Starved,
    /// Nothing looks wrong, but nothing would if the baseline had been learned in a queue.
    Routine,
}

pub(super) enum Step {
    Continue { probe: Probe, limit: f64 },
    Done { baseline: Baseline, limit: f64 },
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Probe {
    reason: Reason,
    /// The measurement under the previous limit.
    before: Round,
    first_step: bool,
    /// Answers are still coming for requests admitted under the previous limit: this many in all.
    draining: Option<u32>,
}

impl Probe {
    /// Returns the probe and the limit to hold.
    pub fn start(reason: Reason, round: Round, baseline: &Baseline, limit: f64, unanswered: u32) -> (Self, f64) {
        // The limit sits a little above the number of workers, so a third off is enough to empty an expected queue.
        let expected = reason == Reason::Routine && !round.late;
        let cut = if expected { 0.65 } else { baseline.slowness(&round).powf(-BOLDNESS).min(0.5) };
        (Self { reason, before: round, first_step: true, draining: Some(unanswered) }, cut * limit.min(round.load))
    }

    pub fn is_measuring(&self) -> bool {
        self.draining.is_none()
    }

    pub fn round_length(&self, expected: f64) -> Length {
        self.draining.map_or(Length::Precise { turnovers: 2.0, expected }, Length::Answers)
    }

    pub fn step(self, round: Round, baseline: Baseline, limit: f64, min: f64, unanswered: u32) -> Step {
        if self.draining.is_some() {
            // The round that set off the probe may have seen only the start of the change.
            let before = if self.first_step && round.latency > self.before.latency { round } else { self.before };
            return Step::Continue { probe: Self { before, draining: None, ..self }, limit };
        }
        let fall = (self.before.latency / round.latency).ln();
        // Taking a queue for the baseline feeds itself. So before the baseline rises very far, any sure fall counts.
        let is_far_up = self.first_step && baseline.slowness(&round) > FAR_UP;
        let is_sure_fall = is_far_up && fall >= (2.0 * NO_FALL).max(2.5 * round.error.hypot(self.before.error));
        let followed = is_sure_fall || fall >= CLEAR_FALL.max(0.4 * (self.before.load / round.load).ln());
        let too_high = baseline.is_exceeded_by(&round);
        let too_low = round.latency > NEGLIGIBLE && round.latency * tolerance(&round).powf(0.7) < baseline.latency();
        let in_doubt = too_low || round.late || (too_high && self.reason != Reason::Routine);
        // Latency that wanders while answers are late is a queue that other gateways feed.
        let shared_queue = round.late && fall.abs() >= NO_FALL && limit > min;
        if (followed && in_doubt) || shared_queue {
            let probe = Self { before: round, first_step: false, draining: Some(unanswered), ..self };
            return Step::Continue { probe, limit: limit.min(round.load) / 2.0 };
        }

        // If latency stayed put, both rounds measured the service alone.
        let measured = if followed { round.latency } else { (round.latency * self.before.latency).sqrt() };
        let known = baseline.latency();
        let mut baseline = baseline;
        match self.reason {
            _ if too_low => baseline = Baseline::proven(measured),
            Reason::Change => baseline = Baseline::proven(if too_high { measured } else { known.max(round.latency) }),
            Reason::Starved if too_high => baseline.catch_up(measured, &round),
            Reason::Starved => baseline.suggest(known.max(round.latency)),
            Reason::Routine if !too_high => baseline.suggest((known * round.latency).sqrt().min(1.1 * known)),
            // A queue kept up by other gateways falls a little; only a truly slower service does not fall at all.
            Reason::Routine if fall.abs() < NO_FALL => baseline.catch_up(measured, &round),
            Reason::Routine => {}
        }
        Step::Done { baseline, limit: baseline.limit_for(&round).max(baseline.limit_for(&self.before)) }
    }
}
