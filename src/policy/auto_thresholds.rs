//! Learns what is normal for an upstream, and from that a breaker's `auto` thresholds.
//!
//! Answers are taken in batches, and normal is the median of the last sound ones. A batch that nears the
//! thresholds is not sound, nor are its neighbours, which hold the start and the end of the trouble. So an outage
//! teaches nothing however long it lasts. Until enough is learned, the thresholds are at their most lenient.
//! An upstream that is slow from its first answer, and does not fail, looks like a slow one until it has been quick.

use std::ops::RangeInclusive;

use super::{MILLISECOND, Micros, SECOND};

pub const ERROR_RATE_BOUNDS: RangeInclusive<f64> = 0.2..=0.5;
pub const RESPONSE_TIME_BOUNDS: RangeInclusive<Micros> = 250 * MILLISECOND..=30 * SECOND;

const TIMES_NORMAL: u64 = 4;
const BATCH_ANSWERS: u32 = 100;
/// A batch lasts this long for each one learned: the first come quickly, and a full memory spans hours.
const BATCH_TIME: Micros = 10 * SECOND;
const FEWEST_BATCHES: usize = 3;
const MOST_BATCHES: usize = 31;
/// Two to each doubling of latency, up to over an hour.
const LATENCY_CLASSES: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Thresholds {
    pub error_rate: f64,
    pub response_time: Micros,
}

#[derive(Clone, Copy, Debug)]
struct Summary {
    error_rate: f64,
    /// The 99th percentile of the answers that did not fail.
    latency: Micros,
}

#[derive(Debug)]
struct Batch {
    started: Micros,
    answers: u32,
    failures: u32,
    by_latency: [u32; LATENCY_CLASSES],
}

impl Batch {
    const EMPTY: Self = Self { started: 0, answers: 0, failures: 0, by_latency: [0; LATENCY_CLASSES] };

    fn class_of(latency: Micros) -> usize {
        (latency.clamp(1, u32::MAX.into()).pow(2).ilog2()) as usize
    }

    /// Rounded up to the end of its class.
    fn latency_at(&self, quantile: f64) -> Micros {
        let mut left = quantile * f64::from(self.answers - self.failures);
        let class = self.by_latency.iter().position(|&count| {
            left -= f64::from(count);
            left <= 0.0
        });
        2_f64.powf(class.map_or(LATENCY_CLASSES, |class| class + 1) as f64 / 2.0) as Micros
    }
}

#[derive(Debug)]
pub struct AutoThresholds {
    batch: Batch,
    /// The last batch, if it and the one before were sound. It is learned once the next is sound too.
    candidate: Option<Summary>,
    after_trouble: bool,
    learned: Vec<Summary>,
    thresholds: Thresholds,
}

impl Default for AutoThresholds {
    fn default() -> Self {
        let thresholds =
            Thresholds { error_rate: *ERROR_RATE_BOUNDS.end(), response_time: *RESPONSE_TIME_BOUNDS.end() };
        Self { batch: Batch::EMPTY, candidate: None, after_trouble: false, learned: Vec::new(), thresholds }
    }
}

impl AutoThresholds {
    pub fn thresholds(&self) -> Thresholds {
        self.thresholds
    }

    /// Whether the thresholds come from answers yet.
    pub fn is_learned(&self) -> bool {
        self.learned.len() >= FEWEST_BATCHES
    }

    /// Takes one answer, and says whether the thresholds changed. Being slow does not count as `failed` here.
    pub fn record(&mut self, now: Micros, latency: Micros, failed: bool) -> bool {
        let batch = &mut self.batch;
        if batch.answers == 0 {
            batch.started = now;
        }
        batch.answers += 1;
        if failed {
            batch.failures += 1
        } else {
            batch.by_latency[Batch::class_of(latency)] += 1
        }
        let length = BATCH_TIME * self.learned.len().max(1) as u64;
        let is_full = batch.answers >= BATCH_ANSWERS && now.saturating_sub(batch.started) >= length;
        (is_full || batch.answers == u32::MAX) && self.end_batch()
    }

    /// Drops the answers around a trouble that was seen elsewhere, as when the breaker opens.
    pub fn note_outage(&mut self) {
        (self.batch, self.candidate, self.after_trouble) = (Batch::EMPTY, None, true);
    }

    #[cold]
    fn end_batch(&mut self) -> bool {
        let batch = std::mem::replace(&mut self.batch, Batch::EMPTY);
        let error_rate = f64::from(batch.failures) / f64::from(batch.answers);
        if error_rate >= self.thresholds.error_rate / 2.0 || batch.latency_at(0.95) > self.thresholds.response_time {
            self.note_outage();
            return false;
        }
        let summary = Summary { error_rate, latency: batch.latency_at(0.99) };
        let next = (!std::mem::take(&mut self.after_trouble)).then_some(summary);
        std::mem::replace(&mut self.candidate, next).is_some_and(|sound| self.learn(sound))
    }

    fn learn(&mut self, summary: Summary) -> bool {
        if self.learned.len() == MOST_BATCHES {
            self.learned.remove(0);
        }
        self.learned.push(summary);
        if !self.is_learned() {
            return false;
        }
        let error_rate = TIMES_NORMAL as f64 * self.median(|summary| summary.error_rate);
        let response_time = TIMES_NORMAL * self.median(|summary| summary.latency as f64) as Micros;
        let thresholds = Thresholds {
            error_rate: error_rate.clamp(*ERROR_RATE_BOUNDS.start(), *ERROR_RATE_BOUNDS.end()),
            response_time: response_time.clamp(*RESPONSE_TIME_BOUNDS.start(), *RESPONSE_TIME_BOUNDS.end()),
        };
        std::mem::replace(&mut self.thresholds, thresholds) != thresholds
    }

    fn median(&self, measure: impl Fn(&Summary) -> f64) -> f64 {
        let mut values: Vec<f64> = self.learned.iter().map(measure).collect();
        *values.select_nth_unstable_by(self.learned.len() / 2, f64::total_cmp).1
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::RngExt;
    use proptest::test_runner::{RngAlgorithm, TestRng};

    use super::*;
    use crate::policy::{HOUR, MINUTE};

    struct Upstream {
        normal: AutoThresholds,
        now: Micros,
        random: TestRng,
    }

    impl Upstream {
        fn seeded() -> impl Iterator<Item = Self> {
            let random = |seed| TestRng::from_seed(RngAlgorithm::XorShift, &[seed; 16]);
            (1..=5).map(move |seed| Self { normal: AutoThresholds::default(), now: 0, random: random(seed) })
        }

        /// Ten answers a second, with exponential latency: the 99th percentile is 4.6 times the mean.
        fn answers(&mut self, length: Micros, mean_ms: f64, error_rate: f64) -> Thresholds {
            for _ in 0..10 * length / SECOND {
                self.now += SECOND / 10;
                let latency = -self.random.random::<f64>().ln() * mean_ms * MILLISECOND as f64;
                let before = self.normal.thresholds();
                let changed = self.normal.record(self.now, latency as Micros, self.random.random_bool(error_rate));
                assert_eq!(changed, self.normal.thresholds() != before);
            }
            self.normal.thresholds()
        }
    }

    #[track_caller]
    fn assert_fits_100_ms_and_8_percent(thresholds: Thresholds) {
        assert!((0.26..0.38).contains(&thresholds.error_rate), "{thresholds:?}");
        assert!((1_800..3_000).contains(&(thresholds.response_time / MILLISECOND)), "{thresholds:?}");
    }

    #[test]
    fn thresholds_are_four_times_normal_and_follow_a_lasting_change() {
        for mut upstream in Upstream::seeded() {
            assert_eq!(upstream.answers(20 * SECOND, 50.0, 0.03), AutoThresholds::default().thresholds());
            assert!(upstream.answers(MINUTE, 50.0, 0.03).response_time < 2 * SECOND && upstream.normal.is_learned());
            assert_fits_100_ms_and_8_percent(upstream.answers(2 * HOUR, 100.0, 0.08));
        }
    }

    #[test]
    fn thresholds_stop_at_their_bounds() {
        for (mean_ms, error_rate, expected) in [(0.0, 0.0, (0.2, SECOND / 4)), (4_000.0, 0.16, (0.5, 30 * SECOND))] {
            for mut upstream in Upstream::seeded() {
                let thresholds = upstream.answers(HOUR, mean_ms, error_rate);
                assert!(upstream.normal.is_learned());
                assert_eq!((thresholds.error_rate, thresholds.response_time), expected);
            }
        }
    }

    #[test]
    fn hours_of_errors_or_slowness_teach_nothing() {
        for (mean_ms, error_rate) in [(1.0, 1.0), (100.0, 0.25), (2_000.0, 0.0)] {
            for mut upstream in Upstream::seeded() {
                upstream.answers(HOUR, 100.0, 0.08);
                assert_fits_100_ms_and_8_percent(upstream.answers(4 * HOUR, mean_ms, error_rate));
            }
        }
    }

    #[test]
    fn an_outage_at_the_start_teaches_nothing() {
        for (mean_ms, error_rate) in [(1.0, 1.0), (900.0, 0.4), (40_000.0, 0.0)] {
            for mut upstream in Upstream::seeded() {
                assert_eq!(upstream.answers(HOUR, mean_ms, error_rate), AutoThresholds::default().thresholds());
                assert!(!upstream.normal.is_learned());
                assert_fits_100_ms_and_8_percent(upstream.answers(HOUR, 100.0, 0.08));
            }
        }
    }

    #[test]
    fn a_slow_start_is_outvoted() {
        for mut upstream in Upstream::seeded() {
            upstream.answers(2 * MINUTE, 3_000.0, 0.0);
            assert_fits_100_ms_and_8_percent(upstream.answers(HOUR, 100.0, 0.08));
        }
    }

    #[test]
    fn the_spells_between_a_breakers_openings_teach_nothing() {
        for mut upstream in Upstream::seeded() {
            for _ in 0..50 {
                upstream.answers(25 * SECOND, 900.0, 0.1);
                upstream.normal.note_outage();
            }
            assert!(!upstream.normal.is_learned());
        }
    }
}
