//! Tells a slower service from a queue without an experiment, if it can.
//!
//! When latency jumps, the requests in flight pile up by themselves. So the slow answers that follow were admitted at
//! many different loads. In a queue, latency rises with that load. In a service that has room, it does not.

use super::round::Sample;

const FEWEST_ANSWERS: f64 = 10.0;
/// The most that log latency may rise, from no load to the highest, with the error of the estimate included.
const FLAT: f64 = 0.6;
/// The load must have grown this many times over, or the slope is mostly noise.
const WIDE_RANGE: f64 = 3.0;

/// The sums for a regression of log latency on load.
#[derive(Debug, Default)]
pub(super) struct Trend {
    count: f64,
    load: f64,
    latency: f64,
    load_squares: f64,
    latency_squares: f64,
    products: f64,
    first_load: f64,
    highest_load: f64,
    /// A client has left, or latency has risen with load.
    is_ruled_out: bool,
}

impl Trend {
    pub fn record(&mut self, sample: Sample) {
        let (load, latency) = (f64::from(sample.load), (sample.latency.max(1) as f64).ln());
        if self.count == 0.0 {
            self.first_load = load;
        }
        self.count += 1.0;
        self.load += load;
        self.latency += latency;
        self.load_squares += load * load;
        self.latency_squares += latency * latency;
        self.products += load * latency;
        self.highest_load = self.highest_load.max(load);
        // Once the gate is full the load no longer varies, and later answers would only blur what the first ones showed.
        self.is_ruled_out |= sample.client_left || self.rise().is_some_and(|(rise, error)| rise - error > FLAT);
    }

    /// Whether latency has stayed the same while the load grew to `load`, or near it.
    pub fn is_flat(&self, load: u32) -> bool {
        let is_covered = self.highest_load >= (f64::from(load) / 2.0).max(WIDE_RANGE * self.first_load);
        !self.is_ruled_out && is_covered && self.rise().is_some_and(|(rise, error)| rise + error < FLAT)
    }

    /// Whether the answers of the `load` requests in flight may yet show that.
    pub fn may_prove_flat(&self, load: u32) -> bool {
        !self.is_ruled_out && self.count < f64::from(load) && f64::from(load) >= WIDE_RANGE * self.first_load
    }

    /// How much log latency rises from no load to the highest, and the standard error of that.
    fn rise(&self) -> Option<(f64, f64)> {
        let load_spread = self.load_squares - self.load * self.load / self.count;
        let latency_spread = self.latency_squares - self.latency * self.latency / self.count;
        let slope = (self.products - self.load * self.latency / self.count) / load_spread;
        let error = ((latency_spread / load_spread - slope * slope).max(0.0) / (self.count - 2.0)).sqrt();
        (self.count >= FEWEST_ANSWERS).then_some((slope * self.highest_load, error * self.highest_load))
    }
}
