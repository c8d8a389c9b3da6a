//! Notices within a few answers that a class's requests are being held up inside the upstream.
//!
//! The controller's rounds are too slow for that: a stalled endpoint can take every worker in less time than one round.
//! A queue delays every request, so the gauge looks at the quickest of the last few. Uneven work does not move that.

use super::baseline::NEGLIGIBLE;
use crate::policy::{Micros, SECOND};

/// A run is this many answers, or a quarter of the requests in flight if that is more.
const SHORTEST_RUN: u32 = 9;
const RECENT: f64 = 1.0 / 16.0;
const USUAL: f64 = 1.0 / 128.0;
/// Answers that it takes to know the usual latency.
const ENOUGH: u32 = 32;
/// The multiple of the usual latency that a whole run must exceed.
const DELAYED: f64 = 1.25;
/// A mean that is this many times higher again is no noise either.
const CLEARLY_UNUSUAL: f64 = 2.0;
/// A silence is a delay once this many answers would usually have come in it.
const MISSING_ANSWERS: f64 = 8.0;
/// A delay that lasts this long and that slower requests do not explain, is the service's new speed.
const HARMLESS_AFTER: Micros = 2 * SECOND;

#[derive(Debug, Default)]
pub(super) struct Gauge {
    answers: u32,
    /// The run of slower answers than usual that is under way: its length, and its least latency.
    slow_answers: u32,
    quickest_in_run: Micros,
    /// The least latency since the last complete run began; 0 once an answer has come in the usual time.
    quickest: Micros,
    recent: f64,
    usual: f64,
    last_answer: Micros,
    /// When it was last not delayed, or may have been crowded out by slower requests.
    delayed_since: Micros,
}

impl Gauge {
    /// While `is_frozen`, the usual latency stays put: it would follow the queue that it is meant to reveal.
    pub fn record(&mut self, now: Micros, latency: Micros, places: u32, is_frozen: bool, may_be_crowded_out: bool) {
        self.extend_run(latency, places);
        self.answers = self.answers.saturating_add(1);
        let (latency, at_first) = (latency as f64, 1.0 / f64::from(self.answers));
        self.recent += (latency - self.recent) * RECENT.max(at_first);
        self.last_answer = now;
        let is_delayed = self.is_unusually_slow();
        if !is_delayed || may_be_crowded_out {
            self.delayed_since = now;
        }
        let is_slower = now.saturating_sub(self.delayed_since) > HARMLESS_AFTER.max(10 * self.usual as Micros);
        if is_slower || 2.5 * self.recent < self.usual {
            self.usual = self.recent;
        } else if self.answers <= ENOUGH || !(is_delayed || is_frozen) {
            self.usual += (latency - self.usual) * USUAL.max(at_first);
        }
    }

    fn extend_run(&mut self, latency: Micros, places: u32) {
        if !self.is_delayed(latency as f64) {
            (self.slow_answers, self.quickest) = (0, 0);
            return;
        }
        self.quickest_in_run = if self.slow_answers == 0 { latency } else { self.quickest_in_run.min(latency) };
        self.quickest = self.quickest.min(latency);
        self.slow_answers += 1;
        if self.slow_answers >= SHORTEST_RUN.max(places / 4) {
            (self.slow_answers, self.quickest) = (0, self.quickest_in_run);
        }
    }

    /// Slower requests have left the class, and those that stay take about `latency`.
    pub fn lower_usual(&mut self, latency: f64) {
        if CLEARLY_UNUSUAL * latency < self.usual {
            self.usual = latency;
        }
    }

    pub fn has_answers(&self) -> bool {
        self.answers > 0
    }

    pub fn last_answer(&self) -> Micros {
        self.last_answer
    }

    /// The mean latency without a delay.
    pub fn usual(&self) -> f64 {
        self.usual.max(NEGLIGIBLE)
    }

    /// The latency that a request can expect now.
    pub fn current(&self) -> f64 {
        self.recent.max(self.quickest as f64).max(NEGLIGIBLE)
    }

    pub fn is_steady(&self) -> bool {
        self.answers > ENOUGH && !self.is_delayed(self.recent)
    }

    pub fn is_unusually_slow(&self) -> bool {
        self.is_delayed(self.quickest as f64) || self.is_delayed(self.recent / CLEARLY_UNUSUAL)
    }

    pub fn is_delayed(&self, latency: f64) -> bool {
        self.answers > ENOUGH && latency > DELAYED * self.usual()
    }

    /// The least that a request takes now, given `places` in flight of which the oldest began at `oldest`. Answers stop
    /// when every worker is taken, and then only the silence shows it.
    pub fn least_latency(&self, now: Micros, places: u32, oldest: Micros) -> f64 {
        let silence = now.saturating_sub(oldest.max(self.last_answer)) as f64;
        let is_telling = silence * f64::from(places) / 2.0 > MISSING_ANSWERS * self.usual();
        (self.quickest as f64).max(if is_telling { silence } else { 0.0 })
    }
}
