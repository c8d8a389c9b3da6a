//! The default for `max_wait`: a few of the upstream's own latencies, so one rule suits both 1 ms and 2 s services.

use crate::policy::{MILLISECOND, Micros, SECOND};

const LATENCIES: f64 = 4.0;
/// A shorter wait would turn a pause of the gateway's own process into refusals.
const SHORTEST: Micros = 100 * MILLISECOND;
const LONGEST: Micros = 10 * SECOND;
/// Long enough for a slow service to give its first answers.
const BEFORE_ANY_ANSWER: Micros = 5 * SECOND;
const SMOOTHING: f64 = 1.0 / 64.0;

#[derive(Debug, Default)]
pub(super) struct Patience {
    mean_latency: Option<f64>,
}

impl Patience {
    pub fn record(&mut self, latency: Micros) {
        let latency = latency as f64;
        let mean = self.mean_latency.get_or_insert(latency);
        *mean += (latency - *mean) * SMOOTHING;
    }

    /// `at_least` is a latency that answers have not shown yet, but requests in flight have.
    pub fn max_wait(&self, at_least: Micros) -> Micros {
        self.mean_latency.map_or(BEFORE_ANY_ANSWER, |mean| bearable_wait(mean.max(at_least as f64)))
    }
}

pub(super) fn bearable_wait(latency: f64) -> Micros {
    ((LATENCIES * latency) as Micros).clamp(SHORTEST, LONGEST)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_follows_latency_between_its_bounds() {
        let mut patience = Patience::default();
        assert_eq!(patience.max_wait(0), BEFORE_ANY_ANSWER);
        for (latency, wait) in [(SECOND, 4 * SECOND), (50, SHORTEST), (60 * SECOND, LONGEST)] {
            (0..1_000).for_each(|_| patience.record(latency));
            assert_eq!(patience.max_wait(0), wait);
        }
    }
}
