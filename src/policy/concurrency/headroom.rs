//! The limit while nobody is being hurt: far enough above the load that bursts, growth and a slower service with room
//! to spare meet no queue, yet near enough to bound the backlog when capacity collapses.

use super::baseline::{Baseline, NEGLIGIBLE};
use super::round::Round;
use crate::policy::Micros;

const SMALLEST: f64 = 16.0;
pub(super) const TIMES_LOAD: f64 = 6.0;
/// A little over `TIMES_LOAD`, because the pace of arrivals is the noisier measure.
const TIMES_EXPECTED_LOAD: f64 = 7.0;

#[derive(Debug, Default)]
pub(super) struct Headroom {
    last_arrival: Micros,
    mean_gap: f64,
    /// The arithmetic mean latency of rounds without a queue.
    usual_latency: Option<f64>,
    /// Permits held back from a full gate, one for each answer that was slower than the headroom allows for.
    withheld: f64,
}

impl Headroom {
    pub fn note_arrival(&mut self, now: Micros) {
        // An idle hour must not outweigh the burst that ends it.
        let gap = (now.saturating_sub(self.last_arrival) as f64).min(self.usual_latency.unwrap_or(0.0));
        self.mean_gap += (gap - self.mean_gap) / 16.0;
        self.last_arrival = now;
    }

    /// Refilling a collapsed upstream until the round ends would only lengthen its backlog.
    pub fn note_answer(&mut self, latency: Micros, queued: bool) {
        let too_slow = self.usual_latency.is_some_and(|usual| latency as f64 > TIMES_LOAD * usual);
        self.withheld = if too_slow && queued { self.withheld + 1.0 } else { (self.withheld / 2.0).floor() };
    }

    pub fn usual_latency(&self) -> Option<f64> {
        self.usual_latency
    }

    /// The part of `limit` that may be used now.
    pub fn usable(&self, limit: f64) -> f64 {
        limit.min(self.ceiling()) - self.withheld
    }

    /// What the present pace of arrivals can need. It moves without answers, which a stalled upstream does not send.
    fn ceiling(&self) -> f64 {
        self.usual_latency.map_or(f64::INFINITY, |usual| (TIMES_EXPECTED_LOAD * usual / self.mean_gap).max(SMALLEST))
    }

    pub fn next_limit(&mut self, limit: f64, round: &Round, baseline: &Baseline, queued: bool) -> f64 {
        if !baseline.is_exceeded_by(round) {
            let latency = round.mean_latency.max(NEGLIGIBLE);
            let usual = self.usual_latency.get_or_insert(latency);
            *usual += (latency - *usual) / 8.0;
        }
        let room = TIMES_LOAD * round.load;
        let kept = limit - (limit - room).max(0.0) / 8.0;
        // Load that comes with higher latency may be a queue, and earns little.
        let earned = room / baseline.slowness(round).max(1.0).powi(2);
        kept.max(earned).max(SMALLEST).min(limit * if queued { 2.0 } else { 1.25 })
    }
}
