//! How long each endpoint usually takes on the healthy servers, and so when a request to it is late.

use crate::policy::endpoint::{Endpoint, Table};
use crate::policy::{MILLISECOND, Micros};

/// A level speaks for itself after this many answers. Until then it follows the level above.
const ENOUGH: u8 = 3;
const SMOOTHING: f32 = 1.0 / 32.0;
/// As for TCP's retransmission timer.
const DEVIATIONS: f32 = 4.0;
/// A shorter delay is scheduling or garbage collection, and no reason to move traffic.
const SMALLEST_DELAY: f32 = (25 * MILLISECOND) as f32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Until the response head.
    Head,
    /// Until the upstream has done its work, which for a stream is the end of the body.
    Work,
}

#[derive(Debug, Default)]
struct Estimate {
    answers: u8,
    mean: f32,
    deviation: f32,
}

#[derive(Debug, Default)]
struct Level {
    requests: u8,
    /// Its late requests since the last one that was answered in time.
    late_streak: u8,
    phases: [Estimate; 2],
}

#[derive(Debug, Default)]
pub(super) struct Usual {
    levels: Table<Level>,
}

impl Usual {
    pub fn note_request(&mut self, endpoint: &Endpoint) {
        for level in endpoint.levels() {
            let level = self.levels.entry(*level);
            level.requests = level.requests.saturating_add(1);
        }
    }

    /// `None` for an endpoint that has not been seen to get through the phase, such as a long poll or an idle stream.
    pub fn late_after(&self, endpoint: &Endpoint, phase: Phase) -> Option<Micros> {
        for level in endpoint.levels().iter().rev().filter_map(|level| self.levels.get(*level)) {
            let estimate = &level.phases[phase as usize];
            if estimate.answers >= ENOUGH {
                return Some(estimate.late_after() as Micros);
            }
            if estimate.answers == 0 && level.requests > ENOUGH {
                return None;
            }
        }
        None
    }

    pub fn note_late(&mut self, endpoint: &Endpoint) {
        for level in endpoint.levels() {
            let level = self.levels.entry(*level);
            level.late_streak = level.late_streak.saturating_add(1);
        }
    }

    /// Whether the endpoint itself has stalled, as opposed to one request to it.
    pub fn has_stalled(&self, endpoint: &Endpoint) -> bool {
        endpoint.levels().iter().filter_map(|level| self.levels.get(*level)).any(|level| level.late_streak > ENOUGH)
    }

    /// Takes the latency of each phase that has ended.
    pub fn record(&mut self, endpoint: &Endpoint, latencies: [Option<Micros>; 2], was_late: bool) {
        for level in endpoint.levels() {
            let level = self.levels.entry(*level);
            level.late_streak *= u8::from(was_late);
            for (estimate, latency) in level.phases.iter_mut().zip(latencies) {
                if let Some(latency) = latency {
                    estimate.record(latency as f32);
                }
            }
        }
    }
}

impl Estimate {
    fn late_after(&self) -> f32 {
        self.mean + (DEVIATIONS * self.deviation).max(self.mean).max(SMALLEST_DELAY)
    }

    fn record(&mut self, latency: f32) {
        // One very slow answer must not hide the next.
        let latency = if self.answers >= ENOUGH { latency.min(self.late_after()) } else { latency };
        self.answers = self.answers.saturating_add(1);
        let weight = SMOOTHING.max(1.0 / f32::from(self.answers));
        self.mean += (latency - self.mean) * weight;
        self.deviation += ((latency - self.mean).abs() - self.deviation) * weight;
    }
}
