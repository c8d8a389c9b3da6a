//! After a start or an idle spell, a limit climbs from a third of its rate, so that a cold service is not handed a
//! warm one's load.

use super::Micros;

/// The climb is made in steps, because each change of rate converts the limit's counters.
const STEPS: u64 = 16;

#[derive(Debug)]
pub struct WarmUp {
    length: Micros,
    climbing_since: Micros,
    last_request: Option<Micros>,
}

impl WarmUp {
    pub fn new(length: Micros) -> Self {
        Self { length, climbing_since: 0, last_request: None }
    }

    pub fn set_length(&mut self, length: Micros) {
        self.length = length;
    }

    /// How long ago the climb began; `None` if the next request would begin it again.
    pub fn warm_for(&self, now: Micros) -> Option<Micros> {
        self.last_request.filter(|last| now < last + self.length).map(|_| now.saturating_sub(self.climbing_since))
    }

    pub fn set_warm_for(&mut self, length: Micros, now: Micros) {
        (self.climbing_since, self.last_request) = (now.saturating_sub(length), Some(now));
    }

    /// Notes a request and gives the share of the rate in force. An idle spell is one as long as the climb.
    pub fn share(&mut self, now: Micros) -> f64 {
        if self.warm_for(now).is_none() {
            self.climbing_since = now;
        }
        self.last_request = Some(now);
        let step = (now.saturating_sub(self.climbing_since) * STEPS / self.length).min(STEPS);
        (STEPS + 2 * step) as f64 / (3 * STEPS) as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::SECOND;

    #[test]
    fn climbs_under_traffic_and_starts_again_after_a_pause() {
        let mut warm_up = WarmUp::new(16 * SECOND);
        let shares: Vec<f64> = (100..=120).map(|second| warm_up.share(second * SECOND)).collect();
        assert_eq!((shares[0], shares[8], shares[16], shares[20]), (1.0 / 3.0, 2.0 / 3.0, 1.0, 1.0));
        assert_eq!(warm_up.share(135 * SECOND), 1.0);
        assert_eq!(warm_up.share(151 * SECOND), 1.0 / 3.0);
    }
}
